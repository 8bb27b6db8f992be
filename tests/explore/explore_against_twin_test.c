// On random traces: a race can be made to happen, and no delay makes a clean trace go wrong.
#include "sim/explore/explore.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"

#define FEATURES (RANDOM_ALL & ~RANDOM_FAULTS & ~RANDOM_GUESSES & ~RANDOM_WIDE)

static void races_have_witnesses(void) {
    g_autoptr(SkewSystem) system = skew_system_open(NULL, NULL);
    uint64_t racy = 0, shown = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 100); seed++) {
        g_autofree char *text = random_trace(seed, FEATURES);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewExplore) explore = skew_explore(trace, system, NULL, NULL);
        const SkewFinding *finding = NULL;
        for (size_t i = 0; (finding = skew_check_finding(explore->run->check, i)) && finding->buffer; i++) {
            const Witness *witness = &g_array_index(explore->witnesses, Witness, i);
            if (finding->hazard && !g_array_index(explore->run->check->findings, Reported, i).finding->has_margin)
                seeds_fail(seed, text, "a race has no margin");
            racy += witness->status != WITNESS_UNSEEN && witness->status != WITNESS_NOT_SOUGHT;
            shown += witness->status == WITNESS_FOUND;
            if (witness->status == WITNESS_UNREACHABLE)
                g_test_message("seed %" G_GUINT64_FORMAT " has no witness of %s", (guint64)seed, finding->message);
            g_autoptr(SkewRun) run = witness->delays && i < 2
                                         ? skew_run(trace, system, &(SkewRunOptions){.delays = witness->delays}, NULL)
                                         : NULL;
            if (run && !skew_run_wrong(run))
                seeds_fail(seed, text, "a witness replays right");
        }
    }
    // The timing model keeps a few pairs in order that the format does not.
    g_test_message("%" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT " findings have a witness", (guint64)shown,
                   (guint64)racy);
    g_assert_cmpuint(racy, >, seeds_count(50));
    g_assert_cmpfloat((double)shown, >=, 0.97 * (double)racy);
}

// Lines that take no time cannot be delayed, and are dropped.
static SkewDelays *random_delays(uint64_t seed, const Plan *plan) {
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)seed);
    SkewDelays *delays = delays_new();
    for (int i = 0; i < 12; i++) {
        const Op *op = program_op(plan->program, g_rand_int_range(random, 0, (gint32)plan->program->ops->len));
        Delay delay = {.line = op->line,
                       .rank = g_rand_int_range(random, 0, (gint32)plan->ranks),
                       .iteration = g_rand_boolean(random) ? 0 : EVERY,
                       .at = g_rand_int_range(random, 0, PHASE_COUNT),
                       .us = g_rand_double_range(random, 0, 5000)};
        g_array_append_val(delays->delays, delay);
        g_autoptr(Delays) bound = delays_bind(delays, plan, NULL, NULL);
        g_array_set_size(delays->delays, delays->delays->len - !bound);
    }
    return delays;
}

static void no_delay_harms_a_clean_trace(void) {
    g_autoptr(SkewSystem) system = skew_system_open(NULL, NULL);
    uint64_t clean = 0, harmed = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 200); seed++) {
        g_autofree char *text = random_trace(seed, FEATURES & ~RANDOM_VALUES);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
        g_autoptr(SkewDelays) delays = random_delays(seed, check->plan);
        g_autoptr(SkewRun) run = run_prepare(trace, system, &(SkewRunOptions){.delays = delays}, NULL);
        run->simulation.watch_all = true;
        g_assert_true(run_simulate(run, NULL));
        clean += check->verdict == SKEW_CLEAN;
        harmed += skew_run_wrong(run);
        if (check->verdict == SKEW_CLEAN && skew_run_wrong(run))
            seeds_fail(seed, text, "delays make a clean trace run wrong");
    }
    g_assert_cmpuint(MIN(clean, harmed), >, seeds_count(30));
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/twin-explore/witnesses", races_have_witnesses);
    g_test_add_func("/twin-explore/delays", no_delay_harms_a_clean_trace);
    return g_test_run();
}
