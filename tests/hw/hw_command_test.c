// `skew hw` and the suite as a user meets them, with the stand-in as their backend.
#include "tests/support/support.h"

#include <glib/gstdio.h>
#include <sys/wait.h>

#define CASES SOURCE_DIR "/tests/data/cases/"
#define PULL CASES "rules/host-barrier.synced.jsonl"

static char *result_path(void) {
    char *path = test_file("result.json", "", 0);
    g_unlink(path);
    return path;
}

static void use_machine(const char *devices, const char *flaw) {
    g_setenv("STAND_IN_DEVICES", devices, true);
    g_setenv("STAND_IN_FLAW", flaw, true);
}

static void test_result(void) {
    use_machine("1", "small");
    g_autofree char *path = result_path();
    g_autoptr(cJSON) json =
        test_skew_json(0, "hw " CASES "founding/pytorch-113895.fixed.jsonl --runs 2 --json -o %s", path);
    g_assert_cmpstr(test_string(json, "source"), ==, "synthetic");
    g_assert_cmpstr(test_string(json, "outcome"), ==, "right");
    g_assert_cmpstr(test_string(json, "collectives"), ==, "ring");
    g_assert_true(cJSON_IsTrue(cJSON_GetObjectItem(json, "shared")));
    g_assert_cmpfloat(test_number(json, "scale"), ==, 64);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(json, "times_us")), ==, 2);
    const cJSON *block = cJSON_GetObjectItem(json, "ops")->child;
    while (test_number(block, "line") != 19)
        block = block->next;
    g_assert_cmpstr(test_string(block, "work"), ==, "kernel");
    g_assert_cmpfloat(test_number(block, "count"), ==, 64);
    g_autoptr(cJSON) compared =
        test_skew_json(0, "compare " CASES "founding/pytorch-113895.fixed.jsonl %s --json", path);
    g_assert_cmpstr(test_string(compared, "unjudged"), ==, "ranks shared a device");
    g_auto(Ran) other = test_skew("compare " CASES "founding/pytorch-113895.broken.jsonl %s", path);
    g_assert_cmpint(other.status, ==, 2);
}

// A stream's ops follow each other on the clock, and the total holds them.
static void test_durations(void) {
    use_machine("2", "");
    g_autofree char *trace = test_quoted_file(
        "two.jsonl", "{'skew':1,'ranks':2}|{'op':'kernel','us':3000,'sms':132}|{'op':'kernel','us':1000}");
    g_autoptr(cJSON) json = test_skew_json(0, "hw %s --runs 1 -o -", trace);
    const cJSON *ops = cJSON_GetObjectItem(json, "ops");
    g_assert_false(cJSON_IsTrue(cJSON_GetObjectItem(json, "shared")));
    g_assert_cmpfloat(test_number(cJSON_GetArrayItem(ops, 2), "start_us"), >=,
                      test_number(ops->child, "start_us") + test_number(ops->child, "us") - 0.01);
    g_assert_cmpfloat(test_number(json, "time_us"), >=, test_number(ops->child, "us"));
}

static void test_witness(void) {
    use_machine("1", "");
    g_autofree char *witness = test_file("witness.json", "", 0), *path = result_path();
    g_auto(Ran) explored =
        test_skew("explore " CASES "rules/legacy-stream.non-blocking.jsonl --runs 1 --witness %s", witness);
    g_auto(Ran) ran =
        test_skew("hw " CASES "rules/legacy-stream.non-blocking.jsonl --delays %s --runs 2 -o %s", witness, path);
    g_assert_cmpint(ran.status, ==, 1);
    assert_contains(ran.out, "use (line 9, rank 0) reads 'x' of GPU 0 and sees the");
    assert_contains(ran.out, "are stretched");
    g_auto(Ran) compared = test_skew("compare " CASES "rules/legacy-stream.non-blocking.jsonl %s", path);
    g_assert_cmpint(compared.status, ==, 0);
    assert_contains(compared.out, "simulation: wrong\nhardware: wrong");
}

// A machine that ignores waits corrupts a clean trace.
static void test_unpredicted(void) {
    use_machine("1", "deaf");
    g_autofree char
        *trace = test_quoted_file(
            "waits.jsonl",
            "{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':64}|{'op':'kernel','us':200000,'writes':['x']}|"
            "{'op':'record','event':'e'}|{'op':'wait','stream':'s','event':'e'}|{'op':'kernel','stream':'s','us':1,'"
            "reads':['x']}"),
        *path = result_path();
    g_auto(Ran) ran = test_skew("hw %s --runs 1 -o %s", trace, path),
                compared = test_skew("compare %s %s", trace, path);
    g_assert_cmpint(ran.status, ==, 1);
    g_assert_cmpint(compared.status, ==, 1);
    assert_contains(compared.out, "disagree");
}

static void test_watchdog(void) {
    use_machine("1", "");
    g_autofree char *
        text =
           test_text("{'skew':1,'ranks':2}|{'op':'wait_signal','rank':1,'stream':'s','flag':'f'}|{'op':'device_sync'}"),
       *trace = test_file("hangs.jsonl", text, -1), *path = result_path();
    g_auto(Ran) refused = test_skew("hw %s -o %s", trace, path);
    g_assert_cmpint(refused.status, ==, 2);
    assert_contains(refused.err, "give --force");
    g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
    g_auto(Ran) ran = test_skew("hw %s -o %s --force --timeout 1", trace, path),
                compared = test_skew("compare %s %s", trace, path);
    g_assert_cmpint(ran.status, ==, 1);
    assert_contains(
        ran.out,
        "hang: the watchdog ended a run\n  wait_signal (line 2, rank 1) on stream s has begun, and does not end\n"
        "  device_sync (line 3, rank 1) on thread main does not return\n");
    g_assert_cmpint(compared.status, ==, 0);
}

static void test_failures(void) {
    const struct {
        const char *devices, *flaw, *arguments, *said;
        int status;
    } cases[] = {{"1", "refuses", PULL, "host-barrier.synced.jsonl:9: pull of rank", 1},
                 {"1", "", CASES "reports/same-peer-messages-crossed.broken.jsonl --force", "unobserved:", 1},
                 {"0", "", PULL, "no CUDA device", 3},
                 {"2", "apart", SOURCE_DIR "/tools/hw/traces/calls.jsonl --runs 1", "right:", 0},
                 {"1", "small", CASES "founding/latent-race.jsonl --scale 2", "raise --scale", 2},
                 {"1", "", PULL " --timeout 0", "--timeout cannot be", 2},
                 {"1", "", PULL " --runs 999999", "--runs cannot be", 2},
                 {"1", "", PULL " --stretch 2", "give --delays", 2}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        use_machine(cases[i].devices, cases[i].flaw);
        g_autofree char *path = result_path();
        g_auto(Ran) ran = test_skew("hw %s -o %s", cases[i].arguments, path);
        assert_contains(cases[i].status > 1 ? ran.err : ran.out, cases[i].said);
        g_assert_cmpint(ran.status, ==, cases[i].status);
        g_assert_null(strstr(ran.out, "does not return"));
        g_assert_true(g_file_test(path, G_FILE_TEST_EXISTS) == (cases[i].status < 2));
    }
}

static void test_suite(void) {
    const struct {
        const char *devices, *flaw, *said;
        int status;
    } cases[] = {{"1", "", "2 ran in", 0}, {"1", "refuses", "DISAGREE", 1}, {"0", "", NULL, 3}};
    g_setenv("SKEW", SKEW_PROGRAM, true);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        use_machine(cases[i].devices, cases[i].flaw);
        g_autofree char *path = result_path(), *report = NULL;
        char *argv[] = {
            SOURCE_DIR "/tools/hw/suite.sh",           path, PULL, i ? NULL : CASES "rules/wait-before-record.jsonl",
            CASES "rules/rank-skips-collective.jsonl", NULL};
        int status = 0;
        g_assert_true(g_spawn_sync(NULL, argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL, NULL,
                                   NULL, NULL, NULL, &status, NULL));
        g_assert_cmpint(WEXITSTATUS(status), ==, cases[i].status);
        g_assert_true(g_file_get_contents(path, &report, NULL, NULL) == (cases[i].said != NULL));
        if (!report)
            continue;
        assert_contains(report, cases[i].said);
        assert_contains(report, "\nsynthetic result");
        assert_contains(report, i ? "1 disagreed" : "are stretched");
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_setenv("SKEW_HW_BACKEND", STAND_IN, true);
    g_test_add_func("/hw/result", test_result);
    g_test_add_func("/hw/durations", test_durations);
    g_test_add_func("/hw/witness", test_witness);
    g_test_add_func("/hw/unpredicted", test_unpredicted);
    g_test_add_func("/hw/watchdog", test_watchdog);
    g_test_add_func("/hw/failures", test_failures);
    g_test_add_func("/hw/suite", test_suite);
    return g_test_run();
}
