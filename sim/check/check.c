// Checks a program in as few passes as it needs, which is one for most, and sorts what they find into a verdict.
#include "sim/check/check.h"

#include "sim/base/text.h"
#include "sim/check/detector.h"
#include "sim/check/fast_pass.h"
#include "sim/check/folded_findings.h"
#include "sim/check/host_order.h"
#include "sim/check/interleavings.h"
#include "sim/check/known_races.h"
#include "sim/check/reference.h"
#include "sim/trace/roll.h"
#include "sim/trace/trace.h"

#include <string.h>

// Beyond FEW_RANKS, exact clocks settle only the doubts that decide whether a finding stands, and not on how many
// ranks; a few instances are tried first, since one is enough if it holds.
enum { FIRST_DOUBTS_SETTLED = 4 };

// The ops that one interleaving counts as, at least.
enum { LEAST_INTERLEAVING_COST = 200 };

typedef struct {
    bool rendezvous;
    uint8_t *doubted_by_waits, *doubted_by_accesses; // by home
    uint64_t interleavings;                          // stepped
    bool exhausted;                                  // there are more
    Ordering open_calls;                             // the first two calls that can go either way, if there are any
} Pass;

static bool step_once(SkewCheck *check, const Pass *pass, Interleavings *interleavings, GError **error) {
    StepperOptions options = {.rendezvous = pass->rendezvous,
                              .footprints = true,
                              .clocks = true,
                              .exact_homes = check->exact_homes,
                              .doubted_homes = pass->doubted_by_waits,
                              .orderings = interleavings->orderings,
                              .choices = check->plan->has_value_waits ? &interleavings->choices : NULL,
                              .call_choices = &interleavings->choices,
                              .checked = orders_calls(interleavings->orderings),
                              .doing = "checking",
                              .retire = shadow_retire};
    g_autoptr(Reference) reference = reference_new(check->plan, &options, check->all, error);
    Detector detector = {.findings = check->all,
                         .thorough = check->thorough,
                         .doubted_homes = pass->doubted_by_accesses,
                         .most_doubts = check->exact_homes ? UINT64_MAX : FIRST_DOUBTS_SETTLED};
    check->all->schedule = interleavings->reversed;
    const Node *node = NULL;
    bool valid = reference != NULL;
    while (valid && (valid = reference_next(reference, &node, error)) && node)
        detector_observe(&detector, node);
    check->all->schedule = NULL;
    detector_clear(&detector);
    return valid;
}

static Ordering first_open_calls(const GArray *pairs) {
    for (uint32_t i = 0; i < pairs->len; i++)
        if (ordering_is_of_calls(&g_array_index(pairs, Ordering, i)))
            return g_array_index(pairs, Ordering, i);
    return (Ordering){0};
}

static bool step_through(SkewCheck *check, Pass *pass, GError **error) {
    findings_free(check->all);
    check->all = findings_new(check->plan->program, check->plan->ranks);
    g_auto(Interleavings) interleavings;
    interleavings_init(&interleavings);
    for (check->spent = 0; !pass->exhausted;) {
        // Calls that are valid in line order may be none in another, which then cannot be judged.
        bool reordered = orders_calls(interleavings.orderings);
        if (!step_once(check, pass, &interleavings, reordered ? NULL : error)) {
            if (!reordered)
                return false;
            interleavings.choices.lost = true;
        }
        if (!pass->interleavings++)
            pass->open_calls = first_open_calls(interleavings.choices.pairs);
        uint64_t pairs = interleavings.choices.pairs->len;
        if (findings_gravest(check->all, false) < FINDING_RACE || !interleavings_next(&interleavings))
            break;
        // Each flag op looks through the orderings, and the pairs are kept until they have been tried.
        check->spent += MAX(check->plan->op_count + check->plan->ranks, LEAST_INTERLEAVING_COST) *
                            (1 + interleavings.orderings->len / 64) +
                        4 * pairs;
        pass->exhausted = check->spent > check->budget;
    }
    pass->exhausted |= interleavings.choices.lost;
    return true;
}

static void warn_of_unexplored(SkewCheck *check, const Pass *pass) {
    if (!pass->exhausted && (!check->interleaves || !check->plan->has_one_way_nccl))
        return;
    Ordering calls = pass->open_calls;
    calls.first.on_host = calls.then.on_host = true;
    Finding *warning =
        pass->exhausted && calls.first.op
            ? findings_note(check->all, WARNING_UNEXPLORED, REASON_THREAD_ORDERS_LEFT, &calls.first, &calls.then)
            : findings_note(check->all, WARNING_UNEXPLORED,
                            pass->exhausted ? REASON_OVER_BUDGET : REASON_MIXED_BLOCKING, NULL, NULL);
    warning->search.interleavings = pass->interleavings;
    warning->search.budget = check->budget;
}

// Makes exact the clocks of the homes that the pass left in doubt. Returns whether there are any.
static bool settle_doubts(SkewCheck *check, const Pass *pass) {
    uint32_t ranks = check->plan->ranks;
    bool matters = memchr(pass->doubted_by_waits, true, ranks);
    for (uint32_t i = 0; i < check->all->all->len; i++) {
        const Finding *finding = check->all->all->pdata[i];
        matters |= finding->doubts && (!finding->sure || ranks <= FEW_RANKS);
    }
    if (matters && !check->exact_homes)
        check->exact_homes = g_malloc0(ranks);
    for (uint32_t home = 0; matters && home < ranks; home++)
        check->exact_homes[home] |=
            ranks <= FEW_RANKS || pass->doubted_by_waits[home] || pass->doubted_by_accesses[home];
    return matters;
}

static bool has_faults(const Findings *findings) {
    for (uint32_t i = 0; i < findings->all->len; i++)
        if (kind_is_fault(((const Finding *)findings->all->pdata[i])->kind))
            return true;
    return false;
}

// The first pass lets NCCL block wherever it may, to find deadlocks. Any order of stepping finds the same buffers at
// fault, so that settles a clean program. Which pairs of ops to report depends on the true reference order.
static bool find_faults(SkewCheck *check, GError **error) {
    for (bool rendezvous = check->plan->has_one_way_nccl;;) {
        g_autofree uint8_t *doubts = g_malloc0_n(2, check->plan->ranks);
        Pass pass = {rendezvous, doubts, doubts + check->plan->ranks, .exhausted = false};
        if (!step_through(check, &pass, error))
            return false;
        if (findings_gravest(check->all, false) < FINDING_RACE)
            return true;
        if (!check->leaves_doubts && settle_doubts(check, &pass))
            continue;
        if (!rendezvous || (pass.interleavings == 1 && !has_faults(check->all))) {
            check->interleaves = check->plan->has_value_waits && (pass.interleavings > 1 || pass.exhausted);
            warn_of_unexplored(check, &pass);
            return true;
        }
        rendezvous = false;
    }
}

// Marks the known races as accepted. Returns whether that adds to `buffers`, which is by Name.
static bool accept_known_races(SkewCheck *check, uint8_t *buffers) {
    bool added = false;
    for (uint32_t i = 0; i < check->all->all->len; i++) {
        Finding *finding = check->all->all->pdata[i];
        finding->accepted = known_race_reason(check->plan->program, finding);
        added |= finding->accepted && !buffers[finding->buffer];
        buffers[finding->buffer] |= finding->accepted != NULL;
    }
    return added;
}

// An accepted race must not stand in for another, so its buffer is checked again, thoroughly. So are `thorough`.
static bool find_and_accept(SkewCheck *check, const uint8_t *thorough, GError **error) {
    size_t names = check->plan->program->texts->len;
    g_autofree uint8_t *buffers = thorough ? g_memdup2(thorough, names) : g_malloc0(names);
    check->thorough = thorough;
    bool valid = find_faults(check, error);
    for (check->thorough = buffers; valid && accept_known_races(check, buffers);)
        valid = find_faults(check, error);
    check->thorough = NULL;
    return valid;
}

static SkewSite show_site(const Program *program, const Site *site) {
    const Op *op = site->op;
    if (!op)
        return (SkewSite){0};
    return (SkewSite){op->line, site->rank, op->name ? program_text(program, op->name) : OP_NAMES[op->kind],
                      site->on_host ? NULL : program_text(program, op->stream),
                      op->at ? program_text(program, op->at) : NULL};
}

// From outside a graph, its ops are ordered as its launch is.
static Site as_called(const Program *program, const Site *site) {
    return site->inner ? (Site){.op = op_at(program, site->position),
                                .position = site->position,
                                .rank = site->rank,
                                .gpu = site->gpu}
                       : *site;
}

static void find_missing_edge(Finding *finding, const Program *program) {
    const Site *first = &finding->first, *second = &finding->second;
    bool one_launch =
        first->inner && second->inner && first->position == second->position && first->rank == second->rank;
    Site before = one_launch ? *first : as_called(program, first),
         after = one_launch ? *second : as_called(program, second);
    bool one_stream =
        !before.on_host && !after.on_host && before.gpu == after.gpu && before.op->stream == after.op->stream;
    finding->missing = (MissingEdge){before, after};
    if (after.early && one_stream)
        finding->reason = REASON_EARLY_READ;
    else if (finding->one_group)
        finding->reason = REASON_ONE_GROUP;
    else if (finding->kind == FINDING_USE_AFTER_FREE && site_before(&after, &before))
        finding->reason = REASON_FREED_FIRST;
}

static void report(SkewCheck *check, Finding *finding) {
    static const char *const hazards[] = {
        [HAZARD_RAW] = "RAW", [HAZARD_WAR] = "WAR", [HAZARD_WAW] = "WAW", [HAZARD_NONE] = NULL};
    const Program *program = check->plan->program;
    bool firm = finding_is_firm(check->all, finding), on_buffer = kind_is_about_data(finding->kind);
    if (on_buffer)
        find_missing_edge(finding, program);
    Name buffer = finding->kind == WARNING_UNSAFE_FREE ? finding->views[0] : finding->buffer;
    FindingText *text = finding_text_new(finding, check->plan, firm);
    g_ptr_array_add(check->texts, text);
    Reported reported = {{FINDING_NAMES[finding->kind], hazards[finding->hazard],
                          buffer ? program_text(program, buffer) : NULL, show_site(program, &finding->first),
                          show_site(program, &finding->second), text->message},
                         finding,
                         text};
    if (finding->accepted && !check->accepted)
        check->accepted = g_array_new(false, false, sizeof(Reported));
    g_array_append_val(finding->accepted ? check->accepted : firm ? check->findings : check->warnings, reported);
}

// For a finding that rests on a guess, the one on the same lines that does not, or NULL.
static const Finding *certain_twin(const Findings *findings, const Finding *finding) {
    Finding certain = *finding;
    certain.guessed = false;
    return finding->guessed ? findings_find(findings, &certain) : NULL;
}

static bool is_hidden(const Findings *findings, const Finding *finding, FindingKind gravest) {
    if (gravest < FINDING_RACE && finding->kind > gravest && kind_is_fault(finding->kind))
        return true;
    const Finding *twin = certain_twin(findings, finding);
    return !finding->sure || (twin && twin->sure);
}

static int compare_reported(const void *a, const void *b) {
    const SkewFinding *left = a, *right = b;
    return left->first.line != right->first.line ? compare_numbers(&left->first.line, &right->first.line)
                                                 : compare_numbers(&left->second.line, &right->second.line);
}

static SkewVerdict verdict_of(const Findings *findings) {
    bool unknown = !findings->program->complete || !findings->program->ops->len;
    for (uint32_t i = 0; i < findings->all->len; i++) {
        const Finding *finding = findings->all->pdata[i];
        const Finding *twin = certain_twin(findings, finding);
        if (finding->accepted || (twin && twin->accepted))
            continue;
        if (finding_is_firm(findings, finding))
            return SKEW_FAULTY;
        unknown |= kind_is_fault(finding->kind) || finding->kind == WARNING_UNEXPLORED;
    }
    return unknown ? SKEW_UNKNOWN : SKEW_CLEAN;
}

static void report_all(SkewCheck *check) {
    if (!check->plan->program->complete)
        findings_note(check->all, WARNING_INCOMPLETE, REASON_INCOMPLETE, NULL, NULL);
    else if (!check->plan->program->ops->len)
        findings_note(check->all, WARNING_INCOMPLETE, REASON_NO_OPS, NULL, NULL);
    FindingKind gravest = findings_gravest(check->all, false);
    for (uint32_t i = 0; i < check->all->all->len; i++)
        if (!is_hidden(check->all, check->all->all->pdata[i], gravest))
            report(check, check->all->all->pdata[i]);
    g_array_sort(check->findings, compare_reported);
    g_array_sort(check->warnings, compare_reported);
}

// Sets the check's findings from those of one rank of each class, and returns whether that could be done. For few
// ranks it is not worth it.
static bool find_in_fold(SkewCheck *check) {
    const Plan *plan = check->plan;
    if (plan->ranks <= FEW_RANKS || plan->watchers.count || plan->has_value_waits)
        return false;
    g_autoptr(Fold) fold = fold_by_lines(check->fold);
    if (!fold || !fold->keeps_order || fold->rank_classes > FEW_RANKS)
        return false;
    g_autofree uint8_t *kept = fold_kept_homes(fold);
    SkewCheck inexact = {.plan = fold->plan, .leaves_doubts = true},
              exact = {.plan = fold->plan, .exact_homes = kept, .leaves_doubts = true};
    bool found = find_and_accept(&inexact, NULL, NULL) && !inexact.spent && find_and_accept(&exact, NULL, NULL) &&
                 !exact.spent && folded_findings_hold(inexact.all, exact.all);
    if (found) {
        folded_findings_unfold(check->all = g_steal_pointer(&exact.all), fold);
        check->exact_homes = check->all->instances ? g_steal_pointer(&kept) : NULL;
    }
    check->found_in_fold = found;
    findings_free(inexact.all);
    findings_free(exact.all);
    return found;
}

// A check with no findings yet. Its `plan` is NULL if the program does not fit so many GPUs.
static SkewCheck *check_begin(const Program *program, uint32_t gpus, GError **error) {
    SkewCheck *check = g_new0(SkewCheck, 1);
    check->texts = g_ptr_array_new_with_free_func((GDestroyNotify)finding_text_free);
    check->findings = g_array_new(false, false, sizeof(Reported));
    check->warnings = g_array_new(false, false, sizeof(Reported));
    check->plan = plan_new(program, gpus, error);
    return check;
}

static void try_to_fold(SkewCheck *check) {
    if (!check->fold && fold_may_pay(check->plan))
        check->fold = fold_new(check->plan);
}

void check_unroll(SkewCheck *check) {
    g_clear_pointer(&check->rolled, skew_check_free);
    g_clear_pointer(&check->rolled_program, program_free);
    try_to_fold(check);
}

static bool folds_in_order(const SkewCheck *check) {
    return check->fold && check->fold->keeps_order;
}

// Where there is nothing to report of a fold that keeps the order, there is nothing of the whole program.
static const Plan *smallest_plan(const SkewCheck *check) {
    return folds_in_order(check) ? check->fold->plan : check->plan;
}

// Gives the check no findings if the fast pass over `plan`, which stands for its own, has nothing to report.
static bool find_silence(SkewCheck *check, const Plan *plan, bool may_skip) {
    if (fast_pass_is_silent(plan, may_skip))
        check->all = findings_new(check->plan->program, check->plan->ranks);
    return check->all;
}

static bool try_to_roll_up(SkewCheck *check) {
    if (check->plan->watchers.count || check->plan->has_value_waits || !(check->rolled_program = roll_up(check->plan)))
        return false;
    check->rolled = check_begin(check->rolled_program, check->plan->ranks, NULL);
    if (check->rolled->plan)
        try_to_fold(check->rolled);
    return check->rolled->plan;
}

// Sets the check's findings without the reference order of every rank, and returns whether that could be done.
static bool find_quickly(SkewCheck *check, bool may_fold) {
    if (!may_fold)
        return find_silence(check, check->plan, false);
    bool rolled_up = try_to_roll_up(check);
    if (rolled_up && find_silence(check->rolled, smallest_plan(check->rolled), true)) {
        check->all = findings_new(check->plan->program, check->plan->ranks);
        return true;
    }
    check_unroll(check);
    if (!rolled_up && find_silence(check, smallest_plan(check), true))
        return true;
    return folds_in_order(check) && (find_in_fold(check) || find_silence(check, check->plan, true));
}

static SkewCheck *check_new(const SkewTrace *trace, uint32_t gpus, uint64_t budget, bool fast_pass, bool may_fold,
                            GError **error) {
    g_autoptr(SkewCheck) check = check_begin(trace->program, gpus, error);
    check->budget = budget;
    if (!check->plan || !((fast_pass && find_quickly(check, may_fold)) || find_and_accept(check, NULL, error)))
        return NULL;
    check->verdict = verdict_of(check->all);
    return g_steal_pointer(&check);
}

SkewCheck *check_briefly(const SkewTrace *trace, uint32_t gpus, uint64_t budget, bool fast_pass, GError **error) {
    return check_new(trace, gpus, budget, fast_pass, true, error);
}

SkewCheck *check_every_rank(const SkewTrace *trace, uint32_t gpus, GError **error) {
    SkewCheck *check = check_new(trace, gpus, INTERLEAVING_BUDGET, true, false, error);
    if (check)
        report_all(check);
    return check;
}

SkewCheck *skew_check(const SkewTrace *trace, uint32_t gpus, GError **error) {
    SkewCheck *check = check_briefly(trace, gpus, INTERLEAVING_BUDGET, true, error);
    if (check)
        report_all(check);
    return check;
}

bool check_thoroughly(SkewCheck *check, const uint8_t *buffers, GError **error) {
    g_array_set_size(check->findings, 0);
    g_array_set_size(check->warnings, 0);
    g_clear_pointer(&check->accepted, g_array_unref);
    bool valid = find_and_accept(check, buffers, error);
    check->verdict = verdict_of(check->all);
    if (valid)
        report_all(check);
    return valid;
}

void check_set_aside_accepted(SkewCheck *check) {
    g_autoptr(GArray) all = check->findings;
    check->findings = g_array_new(false, false, sizeof(Reported));
    check->accepted = check->accepted ? check->accepted : g_array_new(false, false, sizeof(Reported));
    for (uint32_t i = 0; i < all->len; i++) {
        const Reported *reported = &g_array_index(all, Reported, i);
        g_array_append_vals(reported->finding->accepted ? check->accepted : check->findings, reported, 1);
    }
    check->verdict = verdict_of(check->all);
}

void skew_check_free(SkewCheck *check) {
    if (!check)
        return;
    g_array_unref(check->findings);
    g_array_unref(check->warnings);
    g_clear_pointer(&check->accepted, g_array_unref);
    g_ptr_array_unref(check->texts);
    findings_free(check->all);
    skew_check_free(check->rolled);
    program_free(check->rolled_program);
    fold_free(check->fold);
    plan_free(check->plan);
    g_free(check->exact_homes);
    g_free(check);
}

SkewVerdict skew_check_verdict(const SkewCheck *check) {
    return check->verdict;
}

const SkewFinding *skew_check_finding(const SkewCheck *check, size_t index) {
    return index < check->findings->len ? &g_array_index(check->findings, Reported, index).shown : NULL;
}

const SkewFinding *skew_check_warning(const SkewCheck *check, size_t index) {
    return index < check->warnings->len ? &g_array_index(check->warnings, Reported, index).shown : NULL;
}
