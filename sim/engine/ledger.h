// Follows the kernels and the host calls of one simulation, and sums them up as an Account.
#pragma once

#include "sim/engine/account.h"
#include "sim/trace/plan.h"

typedef struct Ledger Ledger;

// Only one that is `detailed` looks for steps.
Ledger *ledger_new(const Plan *plan, const SkewSystem *system, bool detailed);
// Fills in the account, and frees the ledger.
void ledger_close(Ledger *ledger, Account *account);
