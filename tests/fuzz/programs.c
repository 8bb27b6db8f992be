// The targets whose input becomes a program, or acts on one. What reads well is checked and run if it is small, since a
// large valid program may rightly take hours.
#include "sim/trace/plan.h"
#include "sim/trace/trace.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { MOST_RANKS = 70, MOST_CHECKED_OPS = 3000, MOST_RUN_OPS = 400, RUN_ONE_IN = 24 };

static bool is_small(const SkewTrace *trace, uint64_t most_ops) {
    if (trace->program->ranks > MOST_RANKS)
        return false;
    GError *error = NULL;
    g_autoptr(Plan) plan = plan_new(trace->program, 0, &error);
    return fuzz_judge(plan, &error) && plan->op_count <= most_ops;
}

static bool check(const SkewTrace *trace) {
    if (!is_small(trace, MOST_CHECKED_OPS))
        return false;
    GError *error = NULL;
    g_autoptr(SkewCheck) checked = skew_check(trace, 0, &error);
    if (!fuzz_judge(checked, &error))
        return false;
    FUZZ_REPORT(skew_check_write, checked)
    FUZZ_TEXT(skew_check_write_warnings, checked)
    return true;
}

static bool run(const SkewTrace *trace, const SkewSystem *system, const SkewRunOptions *options) {
    GError *error = NULL;
    g_autoptr(SkewRun) ran = skew_run(trace, system, options, &error);
    if (!fuzz_judge(ran, &error))
        return false;
    g_assert_cmpfloat(skew_run_time_us(ran), >=, 0);
    FUZZ_REPORT(skew_run_write, ran)
    FUZZ_TEXT(skew_run_write_warnings, ran)
    if (options->timeline) {
        FUZZ_TEXT(skew_run_write_html, ran)
        Page page;
        skew_run_write_timeline(ran, page_open(&page));
        page_close(&page, SKEW_FORMAT_JSON);
    }
    return true;
}

// The options follow from the input, so that it alone repeats a fault.
static SkewRunOptions options_for(const GString *input) {
    uint32_t bits = g_string_hash(input) >> 3;
    return (SkewRunOptions){.nodes = bits & 1 ? 2 : 0,
                            .one_thread = (bits & 6) == 6,
                            .by_step = (bits & 24) == 24,
                            .critical_path = bits & 32,
                            .timeline = (bits & 192) == 192};
}

bool fuzz_trace(const GString *input) {
    g_autofree char *path = fuzz_write_file("trace.jsonl", input);
    GError *error = NULL;
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, &error);
    return fuzz_judge(trace, &error) && check(trace);
}

static void explore_and_fix(const SkewTrace *trace, const char *path, const SkewSystem *system, bool prune) {
    GError *error = NULL;
    g_autoptr(SkewExplore) explored = skew_explore(trace, system, &(SkewExploreOptions){{.jitter = 0.1}, 1}, &error);
    if (fuzz_judge(explored, &error))
        FUZZ_REPORT(skew_explore_write, explored)
    g_autoptr(SkewFix) fix = skew_fix(path, system, &(SkewFixOptions){.prune = prune}, &error);
    if (!fuzz_judge(fix, &error))
        return;
    FUZZ_REPORT(skew_fix_write, fix)
    g_autoptr(SkewTrace) repaired = skew_fix_trace(fix) ? skew_trace_parse("fixed", skew_fix_trace(fix), &error) : NULL;
    g_autoptr(SkewCheck) checked = repaired ? skew_check(repaired, 0, &error) : NULL;
    g_assert_no_error(error);
    g_assert_true(!checked || skew_check_verdict(checked) == skew_fix_verdict(fix));
}

bool fuzz_run(const GString *input) {
    g_autofree char *path = fuzz_write_file("run.jsonl", input);
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, NULL);
    if (!trace || !is_small(trace, MOST_RUN_OPS))
        return false;
    g_autoptr(SkewSystem) system = skew_system_for(trace, NULL, NULL, NULL);
    SkewRunOptions options = options_for(input);
    bool ran = run(trace, system, &options);
    if (ran && g_string_hash(input) % RUN_ONE_IN == 0)
        explore_and_fix(trace, path, system, options.timeline);
    return ran;
}

// What an importer writes must be a trace.
static bool import(const GString *input, const char *path, SkewInputOptions options) {
    Page warnings;
    options.warnings = page_open(&warnings);
    g_autofree char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    GError *error = NULL;
    bool imported = fuzz_judge(skew_import(path, &options, out, &error), &error);
    fclose(out);
    page_close(&warnings, SKEW_FORMAT_TEXT);
    g_autoptr(SkewTrace) trace = imported ? skew_trace_parse("imported", text, &error) : NULL;
    g_assert_no_error(error);
    if (trace && check(trace) && g_string_hash(input) % RUN_ONE_IN == 0 && is_small(trace, MOST_RUN_OPS)) {
        g_autoptr(SkewSystem) system = skew_system_for(trace, NULL, NULL, NULL);
        SkewRunOptions how = options_for(input);
        run(trace, system, &how);
    }
    return imported;
}

bool fuzz_profile(const GString *input) {
    g_autofree char *folder = fuzz_write_files("profile", input, (const char *const[]){"a.json", "b.json", NULL});
    return import(input, folder, (SkewInputOptions){0});
}

bool fuzz_xla(const GString *input) {
#define MODULE "module_0001.jit_f.sm_9.0_gpu_after_optimizations"
    const char *const names[] = {MODULE ".txt", MODULE "-buffer-assignment.txt", MODULE "-buffer-assignment-values.txt",
                                 NULL};
    const char *const permutes[] = {"nccl", "memcpy", "memcpy-ready", "memcpy-ready-done"};
    g_autofree char *folder = fuzz_write_files("xla", input, names);
    return import(input, folder, (SkewInputOptions){.xla_permute = permutes[input->len % G_N_ELEMENTS(permutes)]});
}

bool fuzz_chakra(const GString *input) {
    const char *const names[] = {"job.json", "network.yml", "job.0.et", "job.1.et", "job.2.et", NULL};
    g_autofree char *folder = fuzz_write_files("chakra", input, names);
    return import(input, folder, (SkewInputOptions){0});
}

// The input is a workload's name, its GPUs and its settings, a line each, and then perhaps a config.json.
bool fuzz_workload(const GString *input) {
    g_auto(GStrv) parts = g_strsplit(input->str, FUZZ_BREAK, 2);
    g_auto(GStrv) lines = g_strsplit(parts[0] ? parts[0] : "", "\n", -1);
    if (g_strv_length(lines) < 2)
        return false;
    g_autofree char *name = g_strconcat("gen:", lines[0], NULL),
                    *config = test_file("config.json", parts[1] ? parts[1] : "", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *model = g_strconcat("work.model=", config, NULL);
    if (parts[1])
        g_strv_builder_add(builder, model);
    for (char **line = lines + 2; *line; line++)
        if (!strchr(*line, '/')) // it would name a file that is no part of the input
            g_strv_builder_add(builder, *line);
    g_auto(GStrv) settings = g_strv_builder_end(builder);
    uint32_t gpus = g_ascii_strtoull(lines[1], NULL, 10) % MOST_RANKS;
    return import(input, name, (SkewInputOptions){.gpus = gpus, .settings = (const char *const *)settings});
}

#define SMALL_RACE                                                                                                     \
    "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':64}|{'op':'repeat','count':3}|{'op':'kernel','name':'fill'," \
    "'us':9,'writes':['x']}|"                                                                                          \
    "{'op':'all_reduce','stream':'comm','src':'x','dst':'x'}|{'op':'end'}|{'op':'device_sync'}"

bool fuzz_witness(const GString *input) {
    g_autofree char *path = fuzz_write_file("witness.json", input);
    GError *error = NULL;
    g_autoptr(SkewDelays) delays = skew_delays_open(path, &error);
    if (!fuzz_judge(delays, &error))
        return false;
    Page page;
    skew_delays_write(delays, page_open(&page));
    g_autofree char *text = page_take(&page, SKEW_FORMAT_JSON), *copy = test_file("copy.json", text, -1);
    g_autoptr(SkewDelays) again = skew_delays_open(copy, &error);
    g_assert_no_error(error);
    g_autoptr(SkewTrace) trace = test_trace(SMALL_RACE);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    return run(trace, system, &(SkewRunOptions){.delays = again, .critical_path = true});
}

bool fuzz_measurement(const GString *input) {
    g_autofree char *path = fuzz_write_file("measured.json", input);
    GError *error = NULL;
    g_autoptr(SkewMeasurement) measurement = skew_measurement_open(path, &error);
    if (!fuzz_judge(measurement, &error) || skew_measurement_gpus(measurement) > MOST_RANKS)
        return false;
    g_autoptr(SkewTrace) trace = test_trace(SMALL_RACE);
    g_autoptr(SkewSystem) system = test_system(skew_measurement_system(measurement), NULL);
    g_autoptr(SkewComparison) comparison = skew_compare(trace, measurement, system, NULL, &error);
    if (fuzz_judge(comparison, &error)) {
        FUZZ_REPORT(skew_comparison_write, comparison)
        FUZZ_TEXT(skew_comparison_write_warnings, comparison)
    }
    return true;
}

// The input is a suppression file, and then perhaps the trace that it is for.
bool fuzz_suppressions(const GString *input) {
    g_autofree char *folder = fuzz_write_files("gate", input, (const char *const[]){"known", "trace", NULL});
    g_autofree char *known = g_build_filename(folder, "known", NULL), *path = g_build_filename(folder, "trace", NULL);
    GError *error = NULL;
    SkewGateOptions options = {
        .suppress = known, .root = folder, .for_json = true, .for_sarif = true, .for_suppressions = true};
    g_autoptr(SkewGate) gate = skew_gate_new(&options, &error);
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, NULL);
    if (!fuzz_judge(gate, &error) || (trace && !is_small(trace, MOST_RUN_OPS)))
        return false;
    const SkewCheck *checked = skew_gate_check(gate, path, &error);
    if (fuzz_judge(checked, &error)) {
        FUZZ_REPORT(skew_check_write, checked)
        FUZZ_REPORT(skew_gate_write, gate)
    }
    FUZZ_TEXT(skew_gate_write_warnings, gate)
    Page page;
    skew_gate_write_sarif(gate, page_open(&page));
    page_close(&page, SKEW_FORMAT_JSON);
    skew_gate_write_suppressions(gate, NULL, page_open(&page));
    g_autofree char *text = page_take(&page, SKEW_FORMAT_TEXT), *written = test_file("written", text, -1);
    options.suppress = written;
    g_autoptr(SkewGate) again = skew_gate_new(&options, &error);
    g_assert_no_error(error);
    return checked;
}
