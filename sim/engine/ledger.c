#include "sim/engine/ledger.h"

// A longer trace, with its loops unrolled, would need too much memory for its entries.
enum { MOST_LINES_WITH_STEPS = 20000000 };

typedef struct {
    const Op *op; // the last that had this shape, or NULL
    KernelCost cost;
} KnownKernel;

struct Ledger {
    const Program *program;
    const SkewSystem *system;
    double slowest_chip;
    Account account;
    KnownKernel *known;     // by Op.shape
    GHashTable *unmodelled; // a Name, to its KernelSum
    GArray *entries;        // StepEntry of the rank `account.step.rank`, or NULL
};

// The lowest rank that marks its steps, or else the lowest that launches kernels. NO_RANK if the trace marks no steps
// and is no recording.
static uint32_t rank_with_steps(const Program *program) {
    uint32_t marking = NO_RANK, launching = NO_RANK;
    bool recorded = program->command->len;
    for (uint32_t i = 0; (recorded || program->origins->len) && i < program->ops->len; i++) {
        const Op *op = program_op(program, i);
        uint32_t rank = program_first_rank(program, op);
        recorded |= program_origin(program, op)->host_calls[HOST_OPS] > 0;
        marking = program_origin(program, op)->step ? MIN(marking, rank) : marking;
        launching = op->kind == OP_KERNEL ? MIN(launching, rank) : launching;
    }
    return marking != NO_RANK || !recorded ? marking : launching;
}

Ledger *ledger_new(const Plan *plan, const SkewSystem *system, bool detailed) {
    const Program *program = plan->program;
    Ledger ledger = {program, system, slowest_chip(system, plan->ranks),
                     .known = g_new0(KnownKernel, program->shapes->len + 1), .unmodelled = kernel_sums_new()};
    uint32_t rank =
        detailed && program_loop(program, 0)->length <= MOST_LINES_WITH_STEPS ? rank_with_steps(program) : NO_RANK;
    if (rank != NO_RANK) {
        ledger.account.step.rank = rank;
        ledger.entries = g_array_new(false, false, sizeof(StepEntry));
    }
    return g_memdup2(&ledger, sizeof ledger);
}

void ledger_close(Ledger *ledger, Account *account) {
    *account = ledger->account;
    account->unmodelled_count = kernel_sums_longest(ledger->unmodelled, account->unmodelled_names, MOST_UNMODELLED);
    if (ledger->entries)
        steady_step_find(ledger->program, ledger->entries, &account->step);
    g_clear_pointer(&ledger->entries, g_array_unref);
    g_hash_table_unref(ledger->unmodelled);
    g_free(ledger->known);
    g_free(ledger);
}

static bool costs_the_same(const Program *program, const Op *a, const Op *b) {
    return a == b || (a->shape && !a->has_us && !b->has_us && a->dtype == b->dtype && a->sms == b->sms &&
                      program_origin(program, a)->launches == program_origin(program, b)->launches);
}

const KernelCost *ledger_kernel(Ledger *ledger, const Op *op) {
    KnownKernel *known = &ledger->known[op->shape];
    if (!known->op || !costs_the_same(ledger->program, known->op, op)) {
        KernelWork work = program_kernel(ledger->program, op);
        *known = (KnownKernel){op, {kernel_demand(ledger->system, &work), kernel_flops(&work)}};
        known->cost.demand.us *= op->shape && !op->has_us ? ledger->slowest_chip : 1;
    }
    return &known->cost;
}

void ledger_add_kernel(Ledger *ledger, const Site *site, double us, uint32_t gpus) {
    const Op *op = site->op;
    const KernelCost *cost = ledger_kernel(ledger, op);
    Account *account = &ledger->account;
    account->throttled_us += (us - cost->demand.us) * gpus;
    if (op->has_us) {
        account->timed_us += us * gpus;
    } else if (op->shape) {
        account->family_us[shape_family(ledger->program->shapes->pdata[op->shape - 1])] += us * gpus;
    } else {
        account->roofline_us += us * gpus;
        if (program_origin(ledger->program, op)->host_calls[HOST_OPS]) {
            kernel_sums_add(ledger->unmodelled, (KernelSum){op->name, gpus, us * gpus, cost->flops * gpus});
            account->unmodelled.count += gpus;
            account->unmodelled.us += us * gpus;
        }
    }
    if (ledger->entries && site->rank == ledger->account.step.rank)
        g_array_append_vals(ledger->entries,
                            &(StepEntry){op, site->position, ENTRY_KERNEL, .flops = cost->flops, .us = us}, 1);
}

void ledger_note(Ledger *ledger, const Site *site, EntryKind kind, Picos time, double us) {
    if (ledger->entries && site->rank == ledger->account.step.rank)
        g_array_append_vals(ledger->entries, &(StepEntry){site->op, site->position, kind, .time = time, .us = us}, 1);
}
