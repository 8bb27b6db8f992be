// Follows the kernels and the host calls of one simulation, and sums them up as an Account. It also remembers what
// each shape of kernel costs.
#pragma once

#include "sim/engine/steady_step.h"
#include "sim/trace/plan.h"

typedef struct Ledger Ledger;

typedef struct {
    Demand demand; // at the full clock
    double flops;
} KernelCost;

// Only one that is `detailed` looks for steps.
Ledger *ledger_new(const Plan *plan, const SkewSystem *system, bool detailed);
// Fills in the account, and frees the ledger.
void ledger_close(Ledger *ledger, Account *account);

// It is valid until the next call.
const KernelCost *ledger_kernel(Ledger *ledger, const Op *op);
// A kernel starts that takes `us` at the present clock, on each of so many alike GPUs.
void ledger_add_kernel(Ledger *ledger, const Site *site, double us, uint32_t gpus);
// The arguments are those of a StepEntry.
void ledger_note(Ledger *ledger, const Site *site, EntryKind kind, Picos time, double us);
