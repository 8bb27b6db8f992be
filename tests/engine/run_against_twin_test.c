// What holds of every simulated run, on random traces, whatever the timing model says.
#include "sim/engine/run.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"

#include <math.h>
#include <stdlib.h>

#define RUNNABLE ((RANDOM_ALL & ~RANDOM_FAULTS & ~RANDOM_GUESSES) | RANDOM_LARGE)

typedef struct {
    uint64_t seed;
    char *text;
    SkewTrace *trace;
    SkewSystem *system;
} Sample;

static Sample sample_new(uint64_t seed, unsigned features) {
    Sample sample = {seed, random_trace(seed, features), NULL, skew_system_open(NULL, NULL)};
    sample.trace = seeds_parse(seed, sample.text);
    return sample;
}

static void sample_clear(Sample *sample) {
    skew_system_free(sample->system);
    skew_trace_free(sample->trace);
    g_free(sample->text);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sample, sample_clear)

static void expect(const Sample *sample, bool holds, const char *otherwise) {
    if (!holds)
        seeds_fail(sample->seed, sample->text, otherwise);
}

// Of `how`, only the jitter and the two switches count.
static SkewRun *run_sample(const Sample *sample, Simulation how) {
    g_autoptr(GError) error = NULL;
    SkewRunOptions options = {.jitter = how.jitter, .seed = sample->seed};
    SkewRun *run = run_prepare(sample->trace, sample->system, &options, &error);
    if (run) {
        run->simulation.watch_all = how.watch_all;
        run->simulation.always_share = how.always_share;
        run_simulate(run, &error);
    }
    if (error)
        seeds_fail(sample->seed, sample->text, error->message);
    g_assert_null(error);
    return run;
}

static void test_clean_traces_run_right(void) {
    uint64_t clean = 0, faulty = 0, wrong = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 200); seed++) {
        g_auto(Sample) sample = sample_new(seed, RUNNABLE);
        g_autoptr(SkewRun) run = run_sample(&sample, (Simulation){.jitter = 0.9, .watch_all = true});
        if (skew_check_verdict(run->check) != SKEW_CLEAN) {
            faulty++;
            wrong += run->outcome.summary.incident_count > 0;
            continue;
        }
        clean++;
        expect(&sample, run->outcome.summary.finished, "a clean trace hangs");
        // Which write a wait sees can change the data with no race, so the format promises nothing then.
        expect(&sample, !skew_run_wrong(run) || strstr(sample.text, "wait_value"), "a clean trace runs wrong");
    }
    // The same watch does catch traces that are not clean, and there are enough of both.
    g_assert_true(g_test_failed() || (clean > faulty / 2 && wrong > faulty / 5));
}

static void test_watching_all_changes_nothing(void) {
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 80); seed++) {
        g_auto(Sample) sample = sample_new(seed, RUNNABLE & ~RANDOM_VALUES);
        g_autoptr(SkewRun) usual = run_sample(&sample, (Simulation){.jitter = 0.5});
        g_autoptr(SkewRun) watched = run_sample(&sample, (Simulation){.jitter = 0.5, .watch_all = true});
        const Outcome *a = &usual->outcome, *b = &watched->outcome;
        expect(&sample, a->summary.time == b->summary.time, "watch_all changes the time");
        expect(&sample, a->summary.incident_count == b->summary.incident_count, "watch_all changes the incidents");
        expect(&sample, a->damage->len == b->damage->len, "watch_all changes the damage");
    }
}

static void test_sharing_always_changes_nothing(void) {
    // Rounding may move each transfer by a nanosecond, and no chain of them in these traces is this long.
    const double tolerance_us = 0.1;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 60); seed++) {
        g_auto(Sample) sample = sample_new(seed, RUNNABLE);
        g_autoptr(SkewRun) usual = run_sample(&sample, (Simulation){.jitter = 0.5});
        g_autoptr(SkewRun) shared = run_sample(&sample, (Simulation){.jitter = 0.5, .always_share = true});
        double gap_us = skew_run_time_us(shared) - skew_run_time_us(usual);
        g_autofree char *complaint = g_strdup_printf("always_share changes the time by %g us", gap_us);
        expect(&sample, fabs(gap_us) <= tolerance_us, complaint);
        expect(&sample, skew_run_wrong(usual) == skew_run_wrong(shared), "always_share changes whether it is wrong");
    }
}

static void test_a_crowd_is_nearly_exact(void) {
    g_autoptr(GString) text = g_string_new("{\"skew\":1,\"ranks\":20}\n{\"op\":\"group_start\"}\n");
    for (int peer = 1; peer < 20; peer++)
        g_string_append_printf(
            text, "{\"op\":\"send\",\"bytes\":%d,\"peer\":\"+%d\"}\n{\"op\":\"recv\",\"bytes\":%d,\"peer\":\"-%d\"}\n",
            200000 * peer, peer, 200000 * peer, peer);
    g_string_append(text, "{\"op\":\"group_end\"}\n");
    g_auto(Sample) sample = {1, g_strdup(text->str), seeds_parse(1, text->str), skew_system_open(NULL, NULL)};
    g_autoptr(SkewRun) usual = run_sample(&sample, (Simulation){.jitter = 0.1});
    g_autoptr(SkewRun) exact = run_sample(&sample, (Simulation){.jitter = 0.1, .always_share = true});
    g_assert_cmpfloat(skew_run_time_us(usual), !=, skew_run_time_us(exact));
    g_assert_cmpfloat_with_epsilon(skew_run_time_us(usual) / skew_run_time_us(exact), 1, 0.005);
}

static char *report_of(const SkewRun *run) {
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    skew_run_write(run, SKEW_FORMAT_JSON, out);
    skew_run_write(run, SKEW_FORMAT_TEXT, out);
    fclose(out);
    return text;
}

static void test_same_seed_same_bytes(void) {
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 40); seed++) {
        g_auto(Sample) sample = sample_new(seed, RANDOM_ALL | RANDOM_LARGE);
        g_autoptr(SkewRun) first = run_sample(&sample, (Simulation){.jitter = 0.3});
        g_autoptr(SkewRun) second = run_sample(&sample, (Simulation){.jitter = 0.3});
        g_autofree char *one = report_of(first), *other = report_of(second);
        expect(&sample, g_str_equal(one, other), "two runs with one seed differ");
    }
}

static void test_time_adds_up(void) {
    const double tolerance_us = 1e-5;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 100); seed++) {
        g_auto(Sample) sample = sample_new(seed, RANDOM_ALL | RANDOM_LARGE);
        g_autoptr(SkewRun) run = run_sample(&sample, (Simulation){.jitter = seed % 2 ? 0.3 : 0});
        double time_us = skew_run_time_us(run);
        const SkewGpuTime *gpu;
        for (uint32_t i = 0; (gpu = skew_run_gpu(run, i)) && !g_test_failed(); i++) {
            expect(&sample, fabs(gpu->compute_us + gpu->exposed_comm_us + gpu->idle_us - time_us) < tolerance_us,
                   "compute, exposed communication and idleness do not add up to the time");
            expect(&sample, gpu->compute_us >= 0 && gpu->exposed_comm_us >= 0 && gpu->idle_us >= 0,
                   "a part of the time is negative");
            expect(&sample,
                   gpu->exposed_comm_us < gpu->comm_us + tolerance_us &&
                       gpu->comm_us < gpu->exposed_comm_us + gpu->compute_us + tolerance_us,
                   "hidden communication is negative, or longer than the compute that hides it");
        }
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/twin-run/clean-traces-run-right", test_clean_traces_run_right);
    g_test_add_func("/twin-run/watching-all-changes-nothing", test_watching_all_changes_nothing);
    g_test_add_func("/twin-run/sharing-always-changes-nothing", test_sharing_always_changes_nothing);
    g_test_add_func("/twin-run/same-seed-same-bytes", test_same_seed_same_bytes);
    g_test_add_func("/twin-run/time-adds-up", test_time_adds_up);
    g_test_add_func("/twin-run/a-crowd-is-nearly-exact", test_a_crowd_is_nearly_exact);
    return g_test_run();
}
