// The targets whose input describes a machine, its measurements, or a sweep over machines.

#include "sim/sweep/grid.h"
#include "sim/sweep/store.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

enum { MOST_SWEPT = 4, RUN_ONE_IN = 4 };

#define TRACE                                                                                                          \
    "{'skew':1,'ranks':4}|{'op':'kernel','flops':1e9,'mem_bytes':1e6}|{'op':'all_reduce','bytes':65536}|"              \
    "{'op':'memcpy','bytes':4096,'direction':'host_to_device'}|{'op':'all_to_all','bytes':4096}"

static void run_on(const SkewSystem *system, uint32_t nodes) {
    g_autoptr(SkewTrace) trace = test_trace(TRACE);
    GError *error = NULL;
    g_autoptr(SkewRun) run = skew_run(trace, system, &(SkewRunOptions){.nodes = nodes}, &error);
    if (!fuzz_judge(run, &error))
        return;
    g_assert_true(isfinite(skew_run_time_us(run)) && skew_run_time_us(run) > 0 && !skew_run_wrong(run));
    FUZZ_REPORT(skew_run_write, run)
}

// A system that skew took must be one that it can show, save, read again and run on.
static bool use_system(const SkewSystem *system, const GString *input) {
    FUZZ_REPORT(skew_system_write, system)
    Page page;
    skew_system_save(system, page_open(&page));
    g_autofree char *text = page_take(&page, SKEW_FORMAT_JSON), *path = test_file("saved.json", text, -1);
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewSystem) again = skew_system_open(path, &error);
    g_assert_no_error(error);
    if (g_string_hash(input) % RUN_ONE_IN == 0)
        run_on(again, input->len % 3);
    return true;
}

bool fuzz_curves(const GString *input) {
    g_autofree char *path = fuzz_write_file("measured.log", input);
    g_autoptr(SkewSystem) base = test_system(NULL, NULL);
    GError *error = NULL;
    g_autoptr(SkewCalibration) calibration =
        skew_calibrate((const char *const[]){path, NULL}, base,
                       &(SkewCalibrateOptions){.keys = (const char *const[]){"nvlink.gb_per_s", NULL}}, &error);
    if (!fuzz_judge(calibration, &error))
        return false;
    FUZZ_REPORT(skew_calibration_write, calibration)
    FUZZ_TEXT(skew_calibration_write_warnings, calibration)
    return use_system(skew_calibration_system(calibration), input);
}

bool fuzz_topology(const GString *input) {
    g_autofree char *path = fuzz_write_file("topology.txt", input);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    GError *error = NULL;
    Page notes;
    bool imported = fuzz_judge(skew_system_import(system, path, page_open(&notes), &error), &error);
    page_close(&notes, SKEW_FORMAT_TEXT);
    return imported && use_system(system, input);
}

bool fuzz_system(const GString *input) {
    g_autofree char *path = fuzz_write_file("system.json", input);
    GError *error = NULL;
    g_autoptr(SkewSystem) system = skew_system_open(path, &error);
    return fuzz_judge(system, &error) && use_system(system, input);
}

// A line for each --set.
bool fuzz_settings(const GString *input) {
    g_auto(GStrv) lines = g_strsplit(input->str, "\n", -1);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    GError *error = NULL;
    bool taken = false;
    for (char **line = lines; *line; line++)
        taken |= fuzz_judge(skew_system_assign(system, *line, &error), &error);
    return taken && use_system(system, input);
}

static bool sweep(SkewSweepOptions options) {
    g_autofree char *text = test_text(TRACE), *path = test_file("swept.jsonl", text, -1);
    GError *error = NULL;
    options.jobs = 1;
    g_autoptr(SkewSweep) swept = skew_sweep(path, &options, &error);
    if (!fuzz_judge(swept, &error))
        return false;
    FUZZ_REPORT(skew_sweep_write, swept)
    Page page;
    skew_sweep_write(swept, SKEW_FORMAT_CSV, page_open(&page));
    page_close(&page, SKEW_FORMAT_CSV);
    FUZZ_TEXT(skew_sweep_write_warnings, swept)
    FUZZ_TEXT(skew_sweep_write_html, swept)
    return true;
}

// A line for --gpus, and one for each --vary.
bool fuzz_axes(const GString *input) {
    g_auto(GStrv) lines = g_strsplit(input->str, "\n", -1);
    SkewSweepOptions options = {.gpus = lines[0], .vary = (const char *const *)lines + (lines[0] != NULL)};
    Grid grid;
    GError *error = NULL;
    bool taken = fuzz_judge(grid_init(&grid, &options, NULL, &error), &error),
         small = taken && grid.count <= MOST_SWEPT;
    for (size_t point = 0; small && point < grid.count; point++)
        small = g_ascii_strtod(axis_value(grid_axis(&grid, AXIS_GPUS), point), NULL) <= 64;
    grid_clear(&grid);
    return small ? sweep(options) : taken;
}

// The input is a stored point's result. It goes in as the file, and then with the right checksum.
bool fuzz_point(const GString *input) {
    g_autofree char *folder = fuzz_write_files("points", input, (const char *const[]){"raw.json", NULL});
    g_autoptr(GError) newer = NULL;
    g_assert_null(store_read(folder, "raw", &newer));
    g_autoptr(cJSON) result = cJSON_Parse(input->str);
    if (!result)
        return false;
    SkewSweepOptions options = {.gpus = "2,4", .out = folder};
    bool stored = false;
    for (int attempt = 0; attempt < 2 && !stored; attempt++) {
        g_autoptr(GDir) listing = attempt && !sweep(options) ? NULL : g_dir_open(folder, 0, NULL);
        for (const char *name; !stored && listing && (name = g_dir_read_name(listing));) {
            g_autofree char *key = g_strndup(name, strcspn(name, "."));
            stored = strcmp(key, "raw") != 0 && store_write(folder, key, result, NULL);
        }
    }
    g_assert_true(stored);
    return sweep(options);
}
