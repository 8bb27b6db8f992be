// Sweeps in one process: their values, their rows, and what they conclude.
#include "sim/sweep/range.h"
#include "sim/sweep/worker_pool.h"
#include "tests/support/support.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#define LATENT "traces/latent-race.jsonl"

static const cJSON *item_of(const cJSON *sweep, const char *list, int index) {
    const cJSON *item = cJSON_GetArrayItem(cJSON_GetObjectItem(sweep, list), index);
    g_assert_nonnull(item);
    return item;
}

static bool flag_of(const cJSON *object, const char *key) {
    g_assert_true(cJSON_IsBool(cJSON_GetObjectItem(object, key)));
    return cJSON_IsTrue(cJSON_GetObjectItem(object, key));
}

static void ranges_expand(void) {
    const char *const cases[][2] = {
        {"2, 3,2", "2 3"},
        {"8..64", "8 16 32 64"},
        {"3..20,1", "3 6 12 1"},
        {"0..0.3:0.1", "0 0.1 0.2 0.3"},
        {"1..100:x10", "1 10 100"},
        {"100Gbit..400Gbit:150", "100Gbit 250Gbit 400Gbit"},
        {"../a/config.json,7b/../c.json", "../a/config.json 7b/../c.json"},
        {"1,,2", "an empty value"},
        {"", "an empty value"},
        {"1..", "to double"},
        {"1..8:", "to double"},
        {"8..1", "smaller end first"},
        {"0..8", "never gets to its end"},
        {"1..8:x1", "never gets to its end"},
        {"1..8:-1", "never gets to its end"},
        {"512..8K", "the same unit"},
        {"1..1e300:1", "more than 1,000,000 values"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(GPtrArray) values = range_expand("it", cases[i][0], &error);
        if (!values) {
            assert_contains(error->message, cases[i][1]);
            continue;
        }
        g_ptr_array_add(values, NULL);
        g_autofree char *joined = g_strjoinv(" ", (char **)values->pdata);
        g_assert_cmpstr(joined, ==, cases[i][1]);
    }
}

static void bad_usage_is_refused_once(void) {
    const char *const cases[][2] = {
        {LATENT " --gpus 2,0", "--gpus cannot be `0`"},
        {LATENT " --gpus 1..2:0.5", "--gpus cannot be `1.5`"},
        {LATENT " --gpus 8..2", "smaller end"},
        {LATENT " --vary nvlink.gb_per_s", "has no values"},
        {LATENT " --vary nvlink.gb_per_z=1", "did you mean"},
        {LATENT " --vary gpus=1,2", "give its list to --gpus"},
        {LATENT " --vary host.scale=1 --vary host.scale=2", "varied twice"},
        {LATENT " --vary host.scale=1..2000:1 --vary comm.scale=1..2000:1", "the limit is 1,000,000"},
        {"gen:ddp --vary work.layers=2,x", "`work.layers` cannot be `x`"},
        {LATENT " --set host.scale=x", "cannot be `x`"},
        {LATENT " --system h100-sxm,h1", "h1"},
        {LATENT " --jobs 0", "--jobs cannot be"},
        {LATENT " --runs x", "--runs cannot be"},
        {LATENT " --out " LATENT, "cannot keep the points here"},
        {"absent.jsonl --gpus 1..8", "absent.jsonl: cannot open it"},
        {"- --gpus 1..8", "<stdin>"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Ran) ran = test_skew("sweep %s", cases[i][0]);
        g_assert_cmpint(ran.status, ==, 2);
        g_assert_cmpstr(ran.out, ==, "");
        assert_contains(ran.err, cases[i][1]);
        g_assert_cmpstr(strchr(ran.err, '\n'), ==, "\n");
    }
}

static void rows_equal_single_runs(void) {
    const char *noise = "--jitter 0.05 --seed 7 --set kernel.scale=1.1";
    g_autofree char *command = g_strconcat("sweep " LATENT " --system h100-sxm,a100-sxm --gpus 2,16 --runs 3 --csv "
                                           "--vary nvlink.gb_per_s=50,3600Gbit ",
                                           noise, NULL);
    g_auto(Ran) alone = test_skew("%s --jobs 1", command), together = test_skew("%s --jobs 5", command);
    g_assert_cmpint(alone.status, ==, 0);
    g_assert_cmpstr(alone.out, ==, together.out);
    g_auto(GStrv) rows = g_strsplit(g_strchomp(alone.out), "\n", -1);
    g_assert_true(g_str_has_prefix(rows[0], "system,gpus,nvlink.gb_per_s,time_us,wrong,"));
    g_assert_cmpuint(g_strv_length(rows), ==, 9);
    for (char **row = rows + 1; *row; row++) {
        g_auto(GStrv) cells = g_strsplit(*row, ",", -1);
        g_autoptr(cJSON) run = test_skew_json(g_str_equal(cells[4], "true"),
                                              "run " LATENT " --system %s --gpus %s %s --set nvlink.gb_per_s=%s --json",
                                              cells[0], cells[1], noise, cells[2]);
        g_assert_cmpfloat(test_number(run, "time_us"), ==, g_ascii_strtod(cells[3], NULL));
    }
}

static void the_share_of_wrong_runs_is_explores(void) {
    g_autoptr(cJSON) sweep = test_skew_json(0, "sweep " LATENT " --vary nvlink.gb_per_s=170 --seed 3 --json"),
                     explore =
                         test_skew_json(1, "explore " LATENT " --set nvlink.gb_per_s=170 --seed 3 --runs 20 --json"),
                     clean = test_skew_json(0, "sweep traces/xla-19555.fixed.jsonl --json"),
                     quiet = test_skew_json(0, "sweep " LATENT " --runs 0 --json");
    double wrong = test_number(explore, "wrong_runs");
    g_assert_true(wrong > 0 && wrong < 20);
    g_assert_cmpfloat(test_number(item_of(sweep, "points", 0), "wrong_share"), ==, wrong / 20);
    g_assert_cmpfloat(test_number(item_of(clean, "points", 0), "wrong_share"), ==, 0);
    g_assert_cmpfloat(test_number(item_of(clean, "points", 0), "runs"), ==, 0);
    g_assert_false(cJSON_HasObjectItem(item_of(quiet, "points", 0), "wrong_share"));
}

// Sweeps one axis, and runs each end of its one threshold. Returns how far apart they are.
static double threshold_gap(const char *fixed, const char *axis, const char *single) {
    g_autoptr(cJSON) sweep = test_skew_json(0, "sweep " LATENT " %s %s --runs 0 --json", fixed, axis);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(sweep, "thresholds")), ==, 1);
    double right = test_number(item_of(sweep, "thresholds", 0), "right_at"),
           wrong = test_number(item_of(sweep, "thresholds", 0), "wrong_at");
    cJSON_Delete(test_skew_json(0, "run " LATENT " %s %s%g --json", fixed, single, right));
    cJSON_Delete(test_skew_json(1, "run " LATENT " %s %s%g --json", fixed, single, wrong));
    return wrong - right;
}

static void thresholds_are_refined(void) {
    g_assert_cmpfloat(threshold_gap("", "--vary nvlink.gb_per_s=3600Gbit,1,50", "--set nvlink.gb_per_s="), ==, -1);
    g_assert_cmpfloat_with_epsilon(threshold_gap("", "--vary comm.scale=0,100", "--set comm.scale="), 0.01, 1e-9);
    g_assert_cmpfloat(threshold_gap("--set net.gb_per_s=1", "--gpus 2,32", "--gpus "), ==, 1);
    // Not every count can be spread over 4 nodes, so some probes fail.
    double gap = threshold_gap("--nodes 4 --set net.gb_per_s=60", "--gpus 4,32", "--gpus ");
    g_assert_cmpfloat(fabs(gap), ==, 4);
    g_auto(Ran) text = test_skew("sweep " LATENT " --vary nvlink.gb_per_s=50,450 --gpus 2,8 --runs 1");
    assert_contains(text.out, "turns wrong as nvlink.gb_per_s falls to ");
    assert_contains(text.out, ", with gpus=8\n");
    g_auto(Ran) lucky = test_skew("sweep " LATENT " --runs 0");
    assert_contains(lucky.out, "no point is wrong, but the program is faulty");
}

static void efficiency_and_the_fastest_that_fits(void) {
    g_autofree char *path =
        test_quoted_file("step.jsonl", "{'skew':1,'ranks':2,'tokens':4096,'hbm_bytes':3e9}|"
                                       "{'op':'kernel','us':100}|{'op':'all_reduce','bytes':67108864}");
    const char *axes = "--gpus 8,2 --vary gpu.hbm_gib=2,4 --vary nccl.proto=ll,simple";
    g_autoptr(cJSON) sweep = test_skew_json(0, "sweep %s %s --json", path, axes);
    for (int i = 0; i < 8; i++) {
        const cJSON *point = item_of(sweep, "points", i), *base = item_of(sweep, "points", 4 + i % 4);
        assert_near(test_number(point, "efficiency"), test_number(base, "time_us") / test_number(point, "time_us"),
                    1e-9);
        g_assert_cmpint(flag_of(point, "fits"), ==, i % 4 >= 2);
        g_assert_cmpint(flag_of(point, "fastest"), ==, i % 4 == 3);
    }
    g_auto(Ran) text = test_skew("sweep %s %s", path, axes);
    assert_contains(text.out, "fastest that fits with gpus=8, gpu.hbm_gib=2: none");
    assert_contains(text.out, "fastest that fits with gpus=8, gpu.hbm_gib=4: nccl.proto=simple, in ");
}

static void a_workload_is_made_for_each_point(void) {
    const char *small = "gen:llama-3d --set work.layers=2 --set work.seq=512 --set work.pp=2 --set work.tp=8";
    g_autoptr(cJSON) sweep = test_skew_json(2, "sweep %s --gpus 4,8 --vary work.tp=2,4 --json", small);
    assert_contains(test_string(item_of(sweep, "points", 1), "error"), "4");
    for (int i = 2; i < 4; i++) {
        const cJSON *point = item_of(sweep, "points", i);
        g_autoptr(cJSON) run = test_skew_json(0, "run %s --gpus 8 --set work.tp=%s --json", small,
                                              test_string(cJSON_GetObjectItem(point, "set"), "work.tp"));
        for (const char *const *key = (const char *const[]){"time_us", "tokens_per_s", "mfu", "hbm_bytes", NULL}; *key;
             key++)
            g_assert_cmpfloat(test_number(point, *key), ==, test_number(run, *key));
    }
    g_auto(Ran) idle = test_skew("sweep " LATENT " --vary work.tp=1,2 --runs 0");
    assert_contains(idle.err, "warning: `work.tp`");
}

static void a_failed_point_keeps_its_row(void) {
    g_autofree char *path = test_quoted_file("far.jsonl", "{'skew':1,'ranks':32}|{'op':'kernel','us':5,'gpu':19}");
    g_auto(Ran) csv = test_skew("sweep %s --gpus 1..20:1 --csv", path), text = test_skew("sweep %s --gpus 1,20", path);
    g_assert_cmpint(csv.status, ==, 2);
    assert_contains(csv.out, "\n19,,,,failed,");
    assert_contains(csv.out, "no GPU 19 among 19");
    assert_contains(csv.out, ",false,0.000000,clean,0,1,");
    assert_contains(csv.err, "the point with gpus=1 failed: ");
    assert_contains(csv.err, "and 3 more");
    assert_contains(text.out, "failed");
    g_autoptr(cJSON) json = test_skew_json(2, "sweep %s --gpus 1,20 --json", path);
    assert_contains(test_string(item_of(json, "points", 0), "error"), "no GPU 19");
}

static void only_what_every_point_warns_of_is_said(void) {
    g_auto(Ran) one_node = test_skew("sweep " LATENT " --gpus 2,4 --vary net.gb_per_s=50 --runs 0"),
                two_nodes = test_skew("sweep " LATENT " --gpus 2,16 --vary net.gb_per_s=50 --runs 0");
    g_assert_cmpstr(one_node.err, ==, "warning: `net.gb_per_s` cannot affect this run: nothing crosses the network\n");
    g_assert_cmpstr(two_nodes.err, ==, "");
}

static void names_are_no_formulas(void) {
    g_autofree char *system = test_quoted_file("odd.json", "{'skew_system':1,'base':'h100-sxm','name':'=1+2'}");
    g_auto(Ran) ran = test_skew("sweep " LATENT " --system %s,h100-sxm,%s --runs 0 --csv", system, system);
    assert_contains(ran.out, "\n'=1+2,8,");
    assert_contains(ran.out, "odd.json,8,");
}

static void a_pipe_is_read_once(void) {
    g_auto(Ran) file = test_skew("sweep " LATENT " --gpus 2,4,8 --runs 0 --csv");
    for (const char *const *name = (const char *const[]){"-", "/dev/stdin", NULL}; *name; name++) {
        g_autofree char *out = NULL,
                        *line = g_strdup_printf("sh -c 'cat " LATENT
                                                " | \"$0\" sweep %s --gpus 2,4,8 --runs 0 --csv' '" SKEW_PROGRAM "'",
                                                *name);
        g_assert_true(g_spawn_command_line_sync(line, &out, NULL, NULL, NULL));
        g_assert_cmpstr(out, ==, file.out);
    }
}

static char *square_or_die(G_GNUC_UNUSED void *context, const void *request) {
    int number = *(const int *)request;
    if (number % 3 == 0)
        raise(SIGKILL);
    return g_strdup_printf("%*d", 10000, number * number);
}

static void note_square(void *squares, const void *request, const char *answer, const GError *error) {
    if (!answer)
        assert_contains(error->message, "its process died (Killed)");
    ((gint64 *)squares)[*(const int *)request] = answer ? g_ascii_strtoll(answer, NULL, 10) : -1;
}

static void a_dead_worker_loses_one_request(void) {
    gint64 squares[20] = {0};
    g_autoptr(GArray) requests = g_array_new(false, false, sizeof(int));
    for (int i = 0; i < 20; i++)
        g_array_append_val(requests, i);
    g_autoptr(WorkerPool) worker_pool =
        worker_pool_new((WorkerPoolWork){sizeof(int), square_or_die, note_square, squares});
    worker_pool_run(worker_pool, requests, 3);
    for (int i = 0; i < 20; i++)
        g_assert_cmpint(squares[i], ==, i % 3 ? i * i : -1);
}

static void count_progress(void *context, size_t done, size_t total) {
    size_t *last = context;
    g_assert_true(done >= last[0] && done <= total && total >= last[1]);
    last[0] = done;
    last[1] = total;
}

static void progress_reaches_its_total(void) {
    size_t last[2] = {0};
    SkewSweepOptions options = {.vary = (const char *const[]){"nvlink.gb_per_s=50,450", NULL},
                                .progress = {count_progress, last}};
    g_autoptr(SkewSweep) sweep = skew_sweep(LATENT, &options, NULL);
    g_assert_cmpuint(skew_sweep_failures(sweep), ==, 0);
    g_assert_cmpuint(last[0], ==, last[1]);
    g_assert_cmpuint(last[1], >, 2); // the probes count too
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sweep/ranges", ranges_expand);
    g_test_add_func("/sweep/bad-usage", bad_usage_is_refused_once);
    g_test_add_func("/sweep/rows", rows_equal_single_runs);
    g_test_add_func("/sweep/wrong-share", the_share_of_wrong_runs_is_explores);
    g_test_add_func("/sweep/thresholds", thresholds_are_refined);
    g_test_add_func("/sweep/fastest", efficiency_and_the_fastest_that_fits);
    g_test_add_func("/sweep/workload", a_workload_is_made_for_each_point);
    g_test_add_func("/sweep/failed-point", a_failed_point_keeps_its_row);
    g_test_add_func("/sweep/warnings", only_what_every_point_warns_of_is_said);
    g_test_add_func("/sweep/formulas", names_are_no_formulas);
    g_test_add_func("/sweep/pipe", a_pipe_is_read_once);
    g_test_add_func("/sweep/dead-worker", a_dead_worker_loses_one_request);
    g_test_add_func("/sweep/progress", progress_reaches_its_total);
    return g_test_run();
}
