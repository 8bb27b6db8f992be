// Takes out the waits that no access needs, the heaviest kinds first, and then tries lighter ones for those that stay:
// it takes one out, and lets the repair put back only the edges that are missing.
//
// The program's end needs waits too. A host wait after a rank's last work stays, and a GPU whose accesses all ended
// before the host did must still do so.
#include "sim/fix/fix.h"

// Trials that simulate are limited, so that a long trace takes about as long as this many ops would.
enum { TRIAL_BUDGET = 1 << 21, LEAST_TRIALS = 16, MOST_TRIALS = 256 };

// A wait that does not hold up a whole GPU is replaced only for a gain of this share of the time.
#define LEAST_GAIN 0.001

static const OpKind HEAVIEST_FIRST[] = {OP_DEVICE_SYNC, OP_BARRIER,     OP_STREAM_SYNC, OP_EVENT_SYNC,
                                        OP_AWAIT,       OP_WAIT_SIGNAL, OP_WAIT};

typedef struct {
    SkewFix *fix;
    const Original *original;
    const Timing *timing;
    uint32_t drained;
    bool *closing; // by line: the host waits here for a GPU, and no work follows
} Pruner;

static bool is_work(OpKind kind) {
    return kind == OP_KERNEL || kind == OP_MEMCPY || kind == OP_MEMSET || kind == OP_GRAPH_LAUNCH || op_is_nccl(kind);
}

// Of several such waits, one that a later device_sync of the same GPU repeats is not the closing one.
static void find_closing(Pruner *pruner, const Plan *plan) {
    const Program *program = plan->program;
    g_autofree bool *settled = g_new0(bool, plan->ranks);
    for (uint32_t i = program->ops->len; i--;) {
        const Op *op = program_op(program, i);
        bool syncs = op->kind >= OP_EVENT_SYNC && op->kind <= OP_DEVICE_SYNC;
        for (uint32_t member = 0; (syncs || is_work(op->kind)) && member < plan_set_size(plan, op->ranks); member++) {
            uint32_t gpu = plan_resolve(plan, op->gpu, plan_set_rank(plan, op->ranks, member));
            pruner->closing[op->line] |= syncs && !settled[gpu];
            settled[gpu] |= !syncs || op->kind == OP_DEVICE_SYNC;
        }
    }
}

// A barrier that is written rank by rank goes as a whole: this is the line after it.
static uint32_t unit_end(const Original *original, uint32_t line) {
    const Op *op = original->ops[line];
    const RankSet *set = original->program->rank_sets->pdata[op->ranks];
    const RankSet *members = original->program->rank_sets->pdata[program_comm(original->program, op->comm)->ranks];
    uint32_t wanted = members ? members->count : original->program->ranks, end = line + 1;
    for (uint32_t come = set ? set->count : wanted; op->kind == OP_BARRIER && come < wanted; end++) {
        const Op *next = end < original->lines->len ? original->ops[end] : NULL;
        if (!next || next->kind != OP_BARRIER || next->comm != op->comm || !next->ranks)
            return line + 1;
        come += ((const RankSet *)original->program->rank_sets->pdata[next->ranks])->count;
    }
    return end;
}

static void mark(Draft *draft, uint32_t line, bool removed) {
    for (uint32_t end = unit_end(draft->original, line); line < end; line++)
        draft->removed[line] = removed;
}

static void set_removed(void *context, uint32_t line, bool removed) {
    mark(((Pruner *)context)->fix->draft, line, removed);
}

static bool still_holds(void *context) {
    const Pruner *pruner = context;
    return repair_holds(pruner->fix->draft, &pruner->fix->goals, pruner->drained);
}

// The lines of the waits that the draft still has.
static GArray *list_waits(const Pruner *pruner, bool closing_too) {
    const Original *original = pruner->original;
    GArray *lines = g_array_new(false, false, sizeof(uint32_t));
    for (size_t k = 0; k < G_N_ELEMENTS(HEAVIEST_FIRST); k++) {
        for (uint32_t line = 1; line < original->lines->len; line++) {
            const Op *op = original->ops[line];
            if (!op || op->kind != HEAVIEST_FIRST[k] || pruner->fix->draft->removed[line])
                continue;
            if (!pruner->closing[line] || (closing_too && op->loop))
                g_array_append_val(lines, line);
            line = unit_end(original, line) - 1;
        }
    }
    return lines;
}

static void drop_waits(Pruner *pruner) {
    g_autoptr(GArray) lines = list_waits(pruner, false);
    minimize(&(Minimizer){set_removed, still_holds, pruner, false}, (const uint32_t *)lines->data, lines->len);
    for (uint32_t i = 0; i < lines->len; i++)
        if (pruner->fix->draft->removed[g_array_index(lines, uint32_t, i)])
            g_array_append_vals(pruner->fix->removals,
                                &(Removal){.op = pruner->original->ops[g_array_index(lines, uint32_t, i)]}, 1);
}

// A closing wait inside a loop need only come once, after it.
static void add_closing_wait(Draft *draft, const Op *op) {
    Insert insert = {.kind = op->kind == OP_STREAM_SYNC ? OP_STREAM_SYNC : OP_DEVICE_SYNC,
                     .gap = gap_after(draft->original, op, 0),
                     .waits = true,
                     .ranks = draft->original->program->rank_sets->pdata[op->ranks],
                     .thread = op->thread,
                     .stream = op->stream,
                     .gpu = op->gpu,
                     .beside = op};
    g_array_append_vals(draft->patches, &(Patch){.inserts = {insert}, .count = 1}, 1);
}

// Tries edges of one style for a wait, and keeps them if they gain something.
static bool replace(Pruner *pruner, const Op *op, Style style, bool *replaced, GError **error) {
    SkewFix *fix = pruner->fix;
    g_autoptr(Draft) draft = draft_copy(fix->draft);
    mark(draft, op->line, true);
    if (pruner->closing[op->line])
        add_closing_wait(draft, op);
    Goals goals = fix->goals;
    if (!repair(draft, &goals, style, NULL))
        return true;
    repair_shed(draft, &goals, fix->draft->patches->len);
    if (!repair_holds(draft, &fix->goals, pruner->drained))
        return true;
    double us = 0;
    if (!draft_time(draft, pruner->timing, &us, error))
        return false;
    bool narrower = op->kind == OP_DEVICE_SYNC && !pruner->closing[op->line];
    if (narrower ? us > fix->after_us : us >= fix->after_us * (1 - LEAST_GAIN))
        return true;
    for (uint32_t i = fix->draft->patches->len; i < draft->patches->len; i++)
        draft_patch(draft, i)->replaces = op->line;
    Removal removal = {.op = op, .replaced = draft->patches->len > fix->draft->patches->len};
    g_array_append_val(fix->removals, removal);
    draft_free(fix->draft);
    fix->draft = g_steal_pointer(&draft);
    fix->after_us = us;
    *replaced = true;
    return true;
}

static bool lighten_waits(Pruner *pruner, uint32_t trials, GError **error) {
    g_autoptr(GArray) lines = list_waits(pruner, true);
    pruner->fix->unexamined = lines->len - MIN(lines->len, trials);
    for (uint32_t i = 0; i < MIN(lines->len, trials); i++) {
        const Op *op = pruner->original->ops[g_array_index(lines, uint32_t, i)];
        bool replaced = false;
        if (!replace(pruner, op, STYLE_PLAIN, &replaced, error) ||
            (!replaced && op->kind == OP_DEVICE_SYNC && !replace(pruner, op, STYLE_HOST, &replaced, error)))
            return false;
    }
    return true;
}

static int compare_costs(const void *a, const void *b) {
    const Removal *left = a, *right = b;
    if (left->has_cost != right->has_cost || left->cost_us == right->cost_us)
        return right->has_cost - left->has_cost;
    return left->cost_us < right->cost_us ? 1 : -1;
}

// Each wait is put back alone, so that two which hide each other's cost both show it.
static bool rank_removals(const Pruner *pruner, uint32_t trials, GError **error) {
    SkewFix *fix = pruner->fix;
    for (uint32_t i = 0; i < MIN(fix->removals->len, trials); i++) {
        Removal *removal = &g_array_index(fix->removals, Removal, i);
        g_autoptr(Draft) draft = draft_copy(fix->draft);
        mark(draft, removal->op->line, false);
        for (uint32_t k = 0; k < draft->patches->len; k++)
            draft_patch(draft, k)->off = draft_patch(draft, k)->replaces == removal->op->line;
        double us = 0;
        if (!draft_time(draft, pruner->timing, &us, error))
            return false;
        removal->cost_us = MAX(us - fix->after_us, 0);
        removal->has_cost = true;
    }
    g_array_sort(fix->removals, compare_costs);
    return true;
}

// Takes out the records, notifies and signals that only the removed waits used. It goes backwards through the trace,
// and a record stays if a wait that is left comes before the next record of the same ranks, or may in a loop.
static void drop_orphans(Pruner *pruner) {
    const Program *program = pruner->original->program;
    const bool *removed = pruner->fix->draft->removed;
    g_autofree struct {
        bool lost, pinned, awaited;
        uint32_t ranks;
    } *names = g_malloc0_n(program->texts->len, sizeof *names);
    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(uint32_t));
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = program->ops->len; i--;) {
            const Op *op = program_op(program, i);
            bool on_event = op->kind == OP_WAIT || op->kind == OP_EVENT_SYNC;
            bool waits = on_event || op->kind == OP_AWAIT || op->kind == OP_WAIT_SIGNAL;
            if (waits && removed[op->line]) {
                names[op->object].lost = true;
            } else if (waits) {
                names[op->object].pinned |= !on_event || op->loop || op->has_from;
                names[op->object].ranks =
                    names[op->object].awaited && names[op->object].ranks != op->ranks ? 0 : op->ranks;
                names[op->object].awaited = pass;
            } else if (pass && (op->kind == OP_RECORD || op->kind == OP_NOTIFY || op->kind == OP_SIGNAL)) {
                if (names[op->object].lost && !names[op->object].pinned && !names[op->object].awaited)
                    g_array_append_val(lines, op->line);
                names[op->object].awaited &= op->ranks && op->ranks != names[op->object].ranks;
            }
        }
    }
    minimize(&(Minimizer){set_removed, still_holds, pruner, true}, (const uint32_t *)lines->data, lines->len);
}

bool fix_prune(SkewFix *fix, const Timing *timing, GError **error) {
    const Plan *plan = fix->before->plan;
    g_autoptr(DraftAnalysis) analysis = analyse_draft(fix->draft, plan->ranks, error);
    if (!analysis)
        return false;
    g_autofree bool *closing = g_new0(bool, fix->original->lines->len);
    Pruner pruner = {fix, fix->original, timing, analysis->drained, closing};
    uint32_t trials =
        CLAMP(TRIAL_BUDGET / (plan->op_count + 8ULL * fix->original->lines->len), LEAST_TRIALS, MOST_TRIALS);
    find_closing(&pruner, plan);
    drop_waits(&pruner);
    if (!draft_time(fix->draft, timing, &fix->after_us, error) || !lighten_waits(&pruner, trials, error) ||
        !rank_removals(&pruner, 4 * trials, error))
        return false;
    drop_orphans(&pruner);
    return draft_time(fix->draft, timing, &fix->after_us, error);
}
