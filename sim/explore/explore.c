#include "sim/explore/explore.h"

#include "sim/check/causes.h"

#include <math.h>

// A search makes a few whole runs. The causes that a report prints are always searched, until one of their findings has
// a witness or so many have been tried. Other findings are searched only while that is cheap: while the searches times
// the ops and races of the trace stay within a budget.
enum { CAUSES_ALWAYS_SEARCHED = 40, TRIES_PER_CAUSE = 4, SEARCH_BUDGET = 1 << 16 };

void wrong_share_interval(uint32_t wrong, uint32_t runs, double *low, double *high) {
    const double z = 1.959963984540054;
    double n = runs, middle = (wrong + z * z / 2) / (n + z * z);
    double reach = runs ? z * sqrt(wrong * (n - wrong) / n + z * z / 4) / (n + z * z) : 1;
    *low = wrong ? middle - reach : 0;
    *high = wrong < runs ? middle + reach : 1;
}

bool explore_at_random(SkewExplore *explore, GError **error) {
    Simulation simulation = explore->run->simulation;
    simulation.jitter = explore->jitter;
    bool ran = true;
    Meter meter = meter_begin(simulation.check->plan->program->progress, "exploring", "runs", explore->runs);
    for (uint32_t i = 0; i < explore->runs && ran; i++) {
        simulation.seed = explore->seed + i;
        Outcome outcome;
        outcome_init(&outcome);
        ran = simulate(&simulation, &outcome, error);
        if (outcome_is_wrong(&outcome, simulation.check) && !explore->wrong_runs++)
            explore->first_wrong_seed = simulation.seed;
        g_array_append_val(explore->times, outcome.summary.time);
        meter_count(&meter);
        outcome_clear(&outcome);
    }
    g_array_sort(explore->times, picos_compare);
    return ran;
}

static void witness_clear(void *data) {
    Witness *witness = data;
    skew_delays_free(witness->delays);
    outcome_clear(&witness->outcome);
}

typedef struct {
    SkewExplore *explore;
    const SkewDelays *given;
    uint32_t searches;
    Meter meter;
} Seeker;

static Witness *witness_of(const Seeker *seeker, uint32_t finding) {
    return &g_array_index(seeker->explore->witnesses, Witness, finding);
}

static bool seek(Seeker *seeker, uint32_t finding, GError **error) {
    if (witness_of(seeker, finding)->status != WITNESS_NOT_SOUGHT)
        return true;
    seeker->searches++;
    meter_count(&seeker->meter);
    return witness_search(seeker->explore->run, finding, seeker->given, witness_of(seeker, finding), error);
}

// The findings that reports show come first: the leader of each cause.
static bool seek_witnesses(SkewExplore *explore, const SkewExploreOptions *options, GError **error) {
    const SkewCheck *check = explore->run->check;
    uint32_t count = check->findings->len;
    for (uint32_t i = 0; i < count; i++) {
        g_array_append_vals(explore->witnesses, &(Witness){.status = WITNESS_NOT_SOUGHT}, 1);
        outcome_init(&g_array_index(explore->witnesses, Witness, i).outcome);
    }
    g_auto(Causes) causes = causes_find(check, check->findings);
    uint64_t cheap = MIN(SEARCH_BUDGET / (check->plan->op_count + check->all->instances + 1), MOST_FINDINGS_SEARCHED);
    uint32_t leaders = MIN(causes.all->len, MAX(cheap, CAUSES_ALWAYS_SEARCHED));
    Seeker seeker = {
        explore, options->run.delays, 0,
        meter_begin(check->plan->program->progress, "seeking witnesses", "findings", CLAMP(cheap, leaders, count))};
    g_autofree uint32_t *tries_left = g_new0(uint32_t, causes.all->len);
    for (uint32_t i = 0; i < leaders; i++) {
        if (!seek(&seeker, causes_at(&causes, i)->leader, error))
            return false;
        tries_left[i] = witness_of(&seeker, causes_at(&causes, i)->leader)->delays ? 0 : TRIES_PER_CAUSE - 1;
    }
    for (uint32_t i = 0; i < count && seeker.searches < MOST_FINDINGS_SEARCHED; i++) {
        uint32_t *left = &tries_left[causes.of[i]];
        if (witness_of(&seeker, i)->status != WITNESS_NOT_SOUGHT || (!*left && seeker.searches >= cheap))
            continue;
        if (!seek(&seeker, i, error))
            return false;
        *left = *left && !witness_of(&seeker, i)->delays ? *left - 1 : 0;
    }
    return !options->pick || options->pick > count || seek(&seeker, options->pick - 1, error);
}

SkewExplore *skew_explore(const SkewTrace *trace, const SkewSystem *system, const SkewExploreOptions *options,
                          GError **error) {
    const SkewExploreOptions defaults = {0};
    options = options ? options : &defaults;
    g_autoptr(SkewExplore) explore = g_new(SkewExplore, 1);
    *explore = (SkewExplore){.run = run_prepare(trace, system, &options->run, error),
                             .jitter = options->run.jitter,
                             .seed = options->run.seed,
                             .runs = options->runs,
                             .times = g_array_new(false, false, sizeof(Picos)),
                             .witnesses = g_array_new(false, false, sizeof(Witness))};
    g_array_set_clear_func(explore->witnesses, witness_clear);
    if (!explore->run)
        return NULL;
    explore->run->simulation.jitter = 0;
    if (!run_simulate(explore->run, error) || !explore_at_random(explore, error) ||
        !seek_witnesses(explore, options, error))
        return NULL;
    return g_steal_pointer(&explore);
}

void skew_explore_free(SkewExplore *explore) {
    if (!explore)
        return;
    g_array_unref(explore->witnesses);
    g_array_unref(explore->times);
    skew_run_free(explore->run);
    g_free(explore);
}

const SkewCheck *skew_explore_check(const SkewExplore *explore) {
    return explore->run->check;
}

uint32_t skew_explore_wrong_runs(const SkewExplore *explore) {
    return explore->wrong_runs;
}

const SkewDelays *skew_explore_witness(const SkewExplore *explore, size_t finding) {
    return finding < explore->witnesses->len ? g_array_index(explore->witnesses, Witness, finding).delays : NULL;
}

const SkewDelays *skew_explore_best_witness(const SkewExplore *explore) {
    const SkewDelays *best = NULL;
    for (uint32_t i = 0; i < explore->witnesses->len; i++) {
        const SkewDelays *delays = skew_explore_witness(explore, i);
        if (delays && (!best || delays_total_us(delays) < delays_total_us(best)))
            best = delays;
    }
    return best;
}
