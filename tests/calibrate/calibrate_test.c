// `skew calibrate`, and the built-in systems against real measurements.
#include "models/system/keys.h"
#include "sim/calibrate/calibrate.h"
#include "tests/support/support.h"

#define REAL_DATA SOURCE_DIR "/../shared/data/nccl"

static const char *const NO_KEYS[] = {NULL};

static SkewCalibration *calibrated(const char *path, const char *base, const char *const *keys, GError **error) {
    g_autoptr(SkewSystem) system = test_system(base, NULL);
    return skew_calibrate((const char *const[]){path, NULL}, system, &(SkewCalibrateOptions){.keys = keys}, error);
}

// The tables of `skew collective`, one after another.
static char *synthetic_log(const char *settings, const uint32_t *gpus) {
    g_autoptr(SkewSystem) system = test_system("a100-sxm", settings);
    char *path = test_file("synthetic.log", "", 0);
    FILE *out = fopen(path, "we");
    for (; *gpus; gpus++) {
        for (Collective collective = 0; collective <= NCCL_ALL_TO_ALL; collective++) {
            g_autoptr(SkewCollective) result =
                skew_collective(COLLECTIVE_NAMES[collective], "8..8G", system, &(SkewRunOptions){.gpus = *gpus}, NULL);
            skew_collective_write(result, SKEW_FORMAT_TEXT, out);
        }
    }
    fclose(out);
    return path;
}

static void test_recovers(void) {
    const char *const cases[] = {
        "nvlink.gb_per_s=170 nvlink.latency_us=1.5",
        "net.gb_per_s=12.5 net.latency_us=12",
        "nccl.ll.step_us=0.9 nccl.p2p.base_us=20 nccl.simple.fill_us=200 net.ll_gb_per_s=1.5",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = synthetic_log(cases[i], (const uint32_t[]){2, 8, 16, 32, 0});
        g_autoptr(SkewCalibration) fit = calibrated(path, "a100-sxm", NULL, NULL);
        g_autoptr(SkewSystem) truth = test_system("a100-sxm", cases[i]);
        g_assert_cmpfloat(fit->error_before, >, 0.1);
        g_assert_cmpfloat(fit->error_after, <, 0.002);
        for (size_t key = 0; key_at(key); key++)
            if (key_at(key)->fit && key_get(key_at(key), truth) > 0)
                assert_near(key_get(key_at(key), fit->system), key_get(key_at(key), truth), 0.05);
    }
}

static void test_saved_system_predicts(void) {
    const char *settings = "net.gb_per_s=12.5 net.latency_us=9";
    g_autofree char *log = synthetic_log(settings, (const uint32_t[]){16, 32, 0}), *out = test_file("ours.json", "", 0);
    g_autoptr(cJSON) report = test_skew_json(0, "calibrate '%s' --system a100-sxm -o '%s' --json", log, out);
    g_assert_cmpfloat(test_number(report, "points"), ==, 2 * 4 * 31);
    g_assert_cmpfloat(test_number(report, "error_after_pct"), <, test_number(report, "error_before_pct") / 100);
    g_autofree char *larger = synthetic_log(settings, (const uint32_t[]){128, 0});
    g_autoptr(SkewCalibration) judged = calibrated(larger, out, NO_KEYS, NULL);
    g_assert_cmpfloat(judged->error_before, <, 0.005);
    g_assert_nonnull(system_why_extrapolated(judged->base, 128, 16, 1e6));
    g_assert_null(system_why_extrapolated(judged->base, 32, 4, 1e6));
}

// Each curve as "collective gpus nodes launch: times", and then the notes.
static char *read_as(const char *path) {
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewCalibration) read = calibrated(path, NULL, NO_KEYS, &error);
    if (!read)
        return g_strdup(error->message);
    GString *text = g_string_new(NULL);
    for (uint32_t i = 0; i < read->curves->len; i++) {
        const Curve *curve = read->curves->pdata[i];
        g_string_append_printf(text, "%s %u %u%s%s:", COLLECTIVE_NAMES[curve->setup.collective], curve->setup.gpus,
                               curve->setup.nodes, curve->setup.one_thread ? " one-thread" : "",
                               curve->algo == ALGO_RING + 1 ? " ring" : "");
        for (uint32_t point = 0; point < curve->samples->len; point++)
            g_string_append_printf(text, " %g", g_array_index(curve->samples, Sample, point).us);
        g_string_append(text, "; ");
    }
    for (uint32_t i = 0; i < read->notes->len; i++)
        g_string_append(text, read->notes->pdata[i]);
    return g_string_free(text, false);
}

static void test_several_tests(void) {
    g_autofree char *read = read_as(SOURCE_DIR "/tests/data/nccl/two-tests.log");
    assert_contains(read, "all_reduce 4 2 ring: 20 80 17000; broadcast 2 1 one-thread ring: 9 16; ");
    assert_contains(read, "two-tests.log:15: skipped gather: skew has no model of it");
}

static void test_layouts(void) {
#define ROW "1073741824 268435456 float sum -1 5000.0 214.75 402.65 0 5001.0 214.71 402.57 0"
    const char *const cases[][3] = {
        {"bare", " 3: " ROW, "all_reduce 16 2: 5000; "},
        {"bare", ROW, "assumed all_reduce, 16 GPUs (from the columns); 2 nodes, --launch process (by default)"},
        {"bare", ROW "|1024 8 half sum -1 9.0 0.11 0.1 0|1073741824 1 half sum -1 5000.0 214.75 187.91 0",
         "all_reduce 16 2: 5000; reduce_scatter 8 1: 9 5000; "},
        {"allreduce_16gpu_4nodes.txt", "2026-01-02T03:04:05Z " ROW, "all_reduce 16 4: 5000; "},
        {"allreduce-8gpu.log", ROW, "the bus bandwidth is not that of all_reduce on 8 GPUs"},
        {"old_bcast_4gpus", "10000000 10000000 char 0 0.500 20.00 20.00 0e+00", "broadcast 4 1: 500; "},
        {"cut", ROW "|2147483648 536870912 float sum -1 99", "cut:2: skipped a row"},
        {"a.csv", "Our runs|Time_us;bytes;gpus;collective|12,5;1024;4;AllGather|;;;", "all_gather 4 1: 12.5; "},
        {"bare", "1024 256 float sum -1 9.0 0.11 0.20 0", "bare:1: nothing says how many GPUs ran this; give --gpus"},
        {"a.csv", "bytes,time_us,gpus|1024,5,2", "a.csv:2: nothing says which collective this is"},
        {"a.csv", "bytes,time_us|1024,fast", "a.csv:2: `time_us` cannot be `fast`"},
        {"a.csv", "collective,gpus,nodes,bytes,time_us|reduce,64,2,8,9", "a.csv:2: 64 GPUs do not spread evenly"},
        {"a.csv", "collective,bytes,time_us|'all|reduce',8,9", "a.csv:2: a quote is not closed"},
        {"empty", "", "empty:1: there are no results here"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = test_text(cases[i][1]), *path = test_file(cases[i][0], text, -1), *read = read_as(path);
        assert_contains(read, cases[i][2]);
    }
}

static void test_flags(void) {
    g_autofree char *path = test_file("bare", "1024 256 float sum -1 9.0 0.11 0.20 0", -1);
    g_autoptr(cJSON) report = test_skew_json(
        0, "calibrate '%s' --collective reduce --gpus 4 --nodes 2 --launch one-thread --fit net.latency_us --json",
        path);
    const cJSON *curve = cJSON_GetObjectItem(report, "curves")->child;
    g_assert_cmpfloat(test_number(curve, "nodes"), ==, 2);
    g_assert_cmpstr(cJSON_GetObjectItem(curve, "launch")->valuestring, ==, "one-thread");
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(report, "fitted")), ==, 1);
    g_auto(Ran) over = test_skew("calibrate '%s' -o '%s'", path, path);
    g_assert_cmpint(over.status, ==, 2);
    assert_contains(over.err, "this is the input");
}

static bool has_real_data(void) {
    if (!g_file_test(REAL_DATA, G_FILE_TEST_IS_DIR))
        g_test_skip("../shared/data/nccl is absent");
    return g_file_test(REAL_DATA, G_FILE_TEST_IS_DIR);
}

static void test_real_logs(void) {
    const char *const cases[][2] = {
        {REAL_DATA "/logs/a100-8gpu-all_gather.log", "all_gather 8 1 one-thread: "},
        {REAL_DATA "/logs/a100-8gpu-broadcast.log", "broadcast 8 1 one-thread: "},
        {REAL_DATA "/logs/a100-p4de-16gpu-all_reduce.log", "all_reduce 16 2: "},
        {REAL_DATA "/logs/h100-p5-16gpu-all_reduce.log", "all_reduce 16 2: "},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases) && has_real_data(); i++) {
        g_autofree char *read = read_as(cases[i][0]);
        assert_contains(read, cases[i][1]);
        g_autoptr(SkewCalibration) fit = calibrated(cases[i][0], i < 3 ? "a100-sxm" : "h100-sxm", NULL, NULL);
        g_assert_cmpfloat(fit->error_after, <, MIN(fit->error_before, 0.08));
    }
}

static void test_accuracy(void) {
    const struct {
        const char *system, *curves;
        double most;
    } cases[] = {
        {"h100-sxm", "", 0.06},
        {"h200-sxm", "", 0.06},
        {"a100-sxm", "", 0.06},
        {"b200-sxm", "", 0.06},
        {"rtxpro6000-pcie", "", 0.10},
        {"l40s-pcie", "", 0.20},
        {"a100-sxm", ".one-thread", 0.15},
        {"a100-sxm", ".infiniband", 0.15},
        {"a100-p4de", ".efa", 0.15},
        {"h100-p5", ".efa", 0.15},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases) && has_real_data(); i++) {
        g_autofree char *path = g_strconcat(REAL_DATA "/curves/", cases[i].system, cases[i].curves, ".csv", NULL);
        g_autoptr(SkewCalibration) judged = calibrated(path, cases[i].system, NO_KEYS, NULL);
        g_assert_cmpfloat(judged->error_before, <=, cases[i].most);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/calibrate/recovers", test_recovers);
    g_test_add_func("/calibrate/saved-system-predicts", test_saved_system_predicts);
    g_test_add_func("/calibrate/several-tests", test_several_tests);
    g_test_add_func("/calibrate/layouts", test_layouts);
    g_test_add_func("/calibrate/flags", test_flags);
    g_test_add_func("/calibrate/real-logs", test_real_logs);
    g_test_add_func("/calibrate/accuracy", test_accuracy);
    return g_test_run();
}
