#include "sim/engine/ledger.h"

struct Ledger {
    const Plan *plan;
    const SkewSystem *system;
    bool detailed;
    Account account;
};

Ledger *ledger_new(const Plan *plan, const SkewSystem *system, bool detailed) {
    return g_memdup2(&(Ledger){plan, system, .detailed = detailed}, sizeof(Ledger));
}

void ledger_close(Ledger *ledger, Account *account) {
    *account = ledger->account;
    g_free(ledger);
}
