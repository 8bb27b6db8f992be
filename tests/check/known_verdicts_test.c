// The traces that state their own verdict: each gets it, each race can be made to happen, and no clean one goes wrong.
#include "sim/engine/run.h"
#include "tests/support/support.h"

#include <glob.h>
#include <string.h>

// As a case's `# expect:` and `# allow:` lines have it.
static char *describe(const SkewFinding *found) {
    if (!found->buffer)
        return g_strdup(found->kind);
    return g_strdup_printf("%s%s%s %s %s %s", found->kind, found->hazard ? " " : "", found->hazard ? found->hazard : "",
                           found->buffer, found->first.name, found->second.name);
}

static void compare_verdict(const SkewCheck *check, char **lines) {
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; skew_check_finding(check, i); i++)
        g_hash_table_add(found, describe(skew_check_finding(check, i)));
    if (skew_check_verdict(check) == SKEW_CLEAN)
        g_hash_table_add(found, g_strdup("clean"));
    g_assert_cmpuint(g_hash_table_size(found), >, 0);
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, "# expect: ") && !g_hash_table_remove(found, *line + strlen("# expect: ")))
            g_error("not found: %s", *line);
        if (g_str_has_prefix(*line, "# allow: "))
            g_hash_table_remove(found, *line + strlen("# allow: "));
    }
    g_assert_cmpuint(g_hash_table_size(found), ==, 0);
}

// Through its file, as a user would replay it.
static void replay_witness(const SkewTrace *trace, const SkewSystem *system, const SkewDelays *witness) {
    g_assert_nonnull(witness);
    g_autofree char *path = test_file("witness.json", "", 0);
    FILE *file = fopen(path, "we");
    skew_delays_write(witness, file);
    fclose(file);
    g_autoptr(SkewDelays) delays = skew_delays_open(path, NULL);
    g_assert_nonnull(delays);
    g_autoptr(SkewRun) run = skew_run(trace, system, &(SkewRunOptions){.delays = delays}, NULL);
    g_assert_true(skew_run_wrong(run));
}

static void stays_right(const SkewTrace *trace, const SkewSystem *system) {
    for (uint64_t seed = 0; seed < 3; seed++) {
        g_autoptr(SkewRun) run = run_prepare(trace, system, &(SkewRunOptions){.jitter = 1, .seed = seed}, NULL);
        run->simulation.watch_all = true;
        g_assert_true(run_simulate(run, NULL));
        g_assert_false(skew_run_wrong(run));
    }
}

static void try_case(const void *path) {
    g_autofree char *text = NULL;
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, NULL);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    g_autoptr(SkewExplore) explore = skew_explore(trace, system, NULL, NULL);
    const SkewCheck *check = skew_explore_check(explore);
    compare_verdict(check, lines);
    if (skew_check_verdict(check) == SKEW_CLEAN)
        stays_right(trace, system);
    // NCCL may buffer a send, so not every deadlock can be made to happen. Those of flags can.
    for (size_t i = 0; skew_check_finding(check, i); i++)
        if (skew_check_finding(check, i)->buffer || strstr(path, "/values/"))
            replay_witness(trace, system, skew_explore_witness(explore, i));
}

static void examples_get_their_verdicts(void) {
    const char *const bugs[] = {"xla-19555", "pytorch-113895"};
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(bugs); i++) {
        g_auto(Ran) ran = test_skew("check traces/%s.%s.jsonl --gpus 8", bugs[i / 2], i % 2 ? "broken" : "fixed");
        g_assert_cmpint(ran.status, ==, i % 2);
        g_assert_cmpstr(ran.err, ==, "");
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    glob_t cases;
    g_assert_cmpint(glob(SOURCE_DIR "/tests/data/cases/*/*.jsonl", 0, NULL, &cases), ==, 0);
    for (size_t i = 0; i < cases.gl_pathc; i++)
        g_test_add_data_func(cases.gl_pathv[i] + strlen(SOURCE_DIR "/tests/data"), cases.gl_pathv[i], try_case);
    g_test_add_func("/examples", examples_get_their_verdicts);
    int status = g_test_run();
    globfree(&cases);
    return status;
}
