// A program written against the skew.h of release ebe2ba8, which reads the files that this release stored. It stands
// for its users' programs, so it must never be edited to suit a later release.
#include <skew.h>

#include <string.h>

static GError *error;

static void check_and_gate(const SkewTrace *trace) {
    g_autoptr(SkewCheck) check = skew_check(trace, 4, &error);
    g_assert_no_error(error);
    const SkewFinding *race = skew_check_finding(check, 0);
    g_assert_cmpint(skew_check_verdict(check), ==, SKEW_FAULTY);
    g_assert_cmpstr(race->kind, ==, "race");
    g_assert_cmpstr(race->hazard, ==, "RAW");
    g_assert_cmpstr(race->first.name, ==, "reduce");
    g_assert_cmpstr(race->second.stream, ==, "default");
    g_assert_nonnull(strstr(race->message, race->buffer));
    g_assert_null(skew_check_finding(check, 1));

    g_autoptr(SkewGate) gate = skew_gate_new(&(SkewGateOptions){.suppress = "suppressions.jsonl"}, &error);
    g_assert_no_error(error);
    g_assert_nonnull(skew_gate_check(gate, "trace.jsonl", &error));
    g_assert_cmpint(skew_gate_verdict(gate), ==, SKEW_CLEAN);
}

static void simulate(const SkewTrace *trace, const SkewSystem *system) {
    g_autoptr(SkewDelays) witness = skew_delays_open("witness.json", &error);
    g_autoptr(SkewRun) plain = skew_run(trace, system, NULL, &error);
    g_autoptr(SkewRun) late = skew_run(trace, system, &(SkewRunOptions){.delays = witness}, &error);
    g_assert_no_error(error);
    g_assert_false(skew_run_wrong(plain));
    g_assert_true(skew_run_wrong(late));
    g_assert_cmpfloat(skew_run_gpu(plain, 0)->compute_us, >, 0);
    g_assert_cmpfloat(skew_run_time_us(plain), >=, skew_run_gpu(plain, 0)->compute_us);

    g_autoptr(SkewFix) fix = skew_fix("trace.jsonl", system, &(SkewFixOptions){.prune = false}, &error);
    g_assert_no_error(error);
    g_autoptr(SkewTrace) repaired = skew_trace_parse("repaired", skew_fix_trace(fix), &error);
    g_autoptr(SkewCheck) check = skew_check(repaired, 0, &error);
    g_assert_cmpint(skew_check_verdict(check), ==, SKEW_CLEAN);
}

static void open_the_rest(void) {
    const char *const traces[] = {"recording.jsonl", "profile.jsonl", "workload.jsonl", "hw-trace.jsonl", "gen:ddp"};
    for (size_t i = 0; i < G_N_ELEMENTS(traces); i++) {
        g_autoptr(SkewTrace) trace = skew_trace_open(traces[i], &(SkewInputOptions){.gpus = 0}, &error);
        g_assert_no_error(error);
    }
    g_autoptr(SkewSystem) system = skew_system_open("system-in-full.json", &error);
    g_autoptr(SkewMeasurement) measurement = skew_measurement_open("hw-result.json", &error);
    g_assert_no_error(error);
    g_assert_true(skew_system_set(system, "nvlink.gb_per_s", "50", &error));
    g_assert_cmpuint(skew_measurement_gpus(measurement), >, 0);
}

int main(void) {
    g_autoptr(SkewTrace) trace = skew_trace_open("trace.jsonl", NULL, &error);
    g_autoptr(SkewSystem) system = skew_system_open("h100-sxm", &error);
    g_assert_no_error(error);
    check_and_gate(trace);
    simulate(trace, system);
    open_the_rest();
    puts("all is as it was");
    return 0;
}
