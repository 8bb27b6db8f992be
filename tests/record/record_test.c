// `skew record`, on the programs in tests/programs. The PyTorch ones are for torch_suite.sh there.
#include "tests/support/support.h"
#include "tools/record/skew_record.h"

#include <string.h>

#define SUBJECT PROGRAMS "/record_subject"

// A scenario's outcome when it is broken and when it is fixed: the kind of its findings, or else its verdict.
typedef struct {
    const char *name, *broken, *fixed;
    const char *in_trace; // of the broken form, with ' for "
} Scenario;

static const Scenario SCENARIOS[] = {
    {"event", "race", "clean",
     "'stream':'urgent','name':'odd "
     "\\'name\\'\\t\xef\xbf\xbd','us':12.5,'reads':[{'buf':'x','bytes':4096}],'at':['inner.c:1','outer.c:2']"},
    {"legacy_stream", "race", "clean", NULL},
    {"query", "race", "clean", "'op':'stream_sync','rank':0,'stream':'stream2','name':'query'"},
    {"word", "race", "clean", "'op':'write_value'"},
    {"word_of_the_host", "unknown", "deadlock", "no stream memory operation writes"},
    {"unregistered_word", "clean", NULL, "'op':'write_value'"},
    {"host_function", "race", "clean", NULL},
    {"host_function_signals", "race", "clean", NULL},
    {"pinning", "clean", NULL, NULL},
    {"misuse", "unknown", NULL, "bits, which a trace cannot say"},
    {"second_context", "unknown", "clean", "a second context"},
    {"primary_context_later", "unknown", "clean", "a second context"},
    {"context_stack", "clean", "clean", "'rank':1"},
    {"access_to_a_mapping", "unknown", "clean", NULL},
    {"access_to_a_pool", "unknown", "clean", NULL},
    {"library_on_destroyed_stream", "unknown", "clean", "that is destroyed"},
    {"flag_on_destroyed_stream", "unknown", "clean", "that is destroyed"},
    {"gather_on_destroyed_comm", "unknown", "clean", "a communicator that is destroyed"},
    {"longer_write_over_a_flag", "unknown", NULL, "`publish` may write a flag that is waited for"},
    {"more_questions", "clean", NULL, NULL},
    {"capture", "race", "clean", NULL},
    {"capture_not_joined", "capture", "clean", NULL},
    {"graph_nodes", "race", "clean", NULL},
    {"pause", "race", "clean", NULL},
    {"ordered_free", "use-after-free", "clean", NULL},
    {"late_use", "use-after-free", "clean", NULL},
    {"columns", "race", "clean", "'bytes':100,'count':8,'stride':512"},
    {"upload", "race", "clean", "'space':'pinned'"},
    {"peer_copy", "race", "clean", NULL},
    {"huge", "race", "clean", "'bytes':75161927680"},
    {"mapped", "race", "clean", NULL},
    {"analysed", "race", "clean", NULL},
    {"guessed", "unknown", "clean", "'guessed':true"},
    {"unanalysable", "unknown", "clean", "Kernel chase may touch any memory"},
    {"variable", "race", "clean", "'buf':'counter'"},
    {"dependent_launch", "race", "clean", "early_reads"},
    {"atomics", "race", "clean", "'flops':1000000000,'sms':4,'dtype':'bf16'"},
    {"overrun", "unknown", "clean", "runs past the end"},
    {"blas", "race", "clean", "'name':'cublasSgemm_v2','shape':{'kind':'matmul','m':8,'n':4,'k':16,'batch':1}"},
    {"blas_lt", "race", "clean", "'flops':65536"},
    {"library_call", "unknown", "clean", "cublasSspr_v2"},
    {"questions", "clean", NULL, "'op':'kernel','rank':3"},
    {"unimplemented", "unknown", "clean", "does not implement cudaMallocArray"},
    {"watchdog", "race", "clean", NULL},
    {"unknown_thread_waits", "clean", NULL, "A thread that Python does not know waited for the GPU"},
    {"thread_join", "race", "clean", NULL},
    {"thread_condition", "race", "clean", NULL},
    {"thread_barrier", "race", "clean", NULL},
    {"thread_atomic", "race", "clean", NULL},
#ifdef HAS_OPENMP
    {"openmp", "race", "clean", NULL},
#endif
    {"declared_ranks", "race", "clean", "'op':'wait','rank':1,'event':'event1','from':0"},
    {"declared_before_fork", "race", "clean", "'rank':1,'thread':'worker'"},
    {"all_reduce", "race", "clean", NULL},
    {"sizes", "mismatch", "clean", "'tag':'gradients'"},
    {"receive_first", "deadlock", "clean", NULL},
    {"absent_rank", "deadlock", "clean", NULL},
    {"one_gpu_for_two", "unknown", "clean", "two ranks on one GPU"},
    {"integers", "clean", NULL, "'ranks':[1,0]"},
    {"one_thread_two_gpus", "race", "clean", "'op':'send','rank':0,'gpu':1"},
    {"sharing", "race", "clean", "'reads':[{'buf':'x','gpu':0"},
    {"undeclared_sharing", "race", "clean", "Processes order each other by pipes"},
    {"guest", "race", "clean", "'stream':'rank1.default'"},
    {"free_on_shared_gpu", "race", "clean", NULL},
    {"scope", "race", "clean",
     "'name':'add','flops':1000000,'mem_bytes':64,'dtype':'fp32','writes':[{'buf':'weights','bytes':16,'count':4,'"
     "stride':64}],'at':['train.py:41','train.py:7']"},
};

// Records a command that must succeed, requires its outcome, and returns its trace. One that is clean must run too.
static char *record(const char *command, const char *expected) {
    g_autofree char *path = test_file("recorded.jsonl", "", -1);
    g_auto(Ran) ran = test_skew("record -o %s %s", path, command);
    if (ran.status)
        g_error("%s exited with %d:\n%s", command, ran.status, ran.err);
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, &error);
    g_autoptr(SkewCheck) check = trace ? skew_check(trace, 0, &error) : NULL;
    g_assert_no_error(error);
    g_autofree char *found = test_findings(check);
    char *text = test_contents(path);
    if (!g_str_has_prefix(found, expected))
        g_error("%s gives `%s`, not `%s`:\n%s", command, found, expected, text);
    if (strcmp(expected, "clean") == 0) {
        g_autoptr(SkewSystem) system = test_system(NULL, NULL);
        g_autoptr(SkewRun) run = skew_run(trace, system, NULL, &error);
        g_assert_no_error(error);
    }
    return text;
}

static char *record_scenario(const char *name, const char *form, const char *expected) {
    g_autofree char *command = g_strdup_printf("-- %s %s %s", SUBJECT, name, form);
    return record(command, expected);
}

static void test_scenario(const void *data) {
    const Scenario *scenario = data;
    g_autofree char *trace = record_scenario(scenario->name, "broken", scenario->broken);
    g_autofree char *part = test_text(scenario->in_trace ? scenario->in_trace : "'fixed_ranks':true");
    if (!strstr(trace, part)) // which is how a part of a region is found
        assert_has_record(trace, part);
    if (scenario->fixed)
        g_free(record_scenario(scenario->name, "fixed", scenario->fixed));
}

static void test_lock_step(void) {
    g_autofree char *trace = record_scenario("all_reduce", "fixed", "clean");
    const char *first = strstr(trace, "{\"op\":\"all_reduce\",\"rank\":0");
    g_assert_true(first && g_str_has_prefix(strchr(first, '\n') + 1, "{\"op\":\"all_reduce\",\"rank\":1"));
    g_autofree char *again = record_scenario("all_reduce", "fixed", "clean");
    g_assert_cmpstr(again, ==, trace);
    g_autofree char *addr2line = g_find_program_in_path("addr2line");
    if (addr2line)
        assert_contains(first, "\"at\":[\"ranks.c:");
}

static void test_one_fault_is_shown_once(void) {
    g_autofree char *path = test_quoted_file(
        "twice.jsonl",
        "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':8}|"
        "{'op':'memset','rank':0,'dst':'x','at':'a.py:1'}|{'op':'memset','rank':1,'dst':'x','at':'a.py:1'}|"
        "{'op':'host','writes':['x'],'at':'a.py:2'}");
    g_auto(Ran) ran = test_skew("check %s", path);
    assert_contains(ran.out, "The same cause gives 1 more, on 2 ranks; --json lists them all.");
    g_assert_null(strstr(ran.out, "rank 1"));
}

static void test_check_and_summary(void) {
    g_autofree char *path = test_file("checked.jsonl", "", -1);
    g_auto(Ran) ran = test_skew("record -o %s --check -- " SUBJECT " unanalysable broken", path);
    g_assert_cmpint(ran.status, ==, 3);
    assert_contains(ran.err, "1 of 2 kernel launches have exact accesses; 0 have guessed extents, and 1 could not");
    g_autoptr(cJSON) report =
        test_skew_json(1, "record -o %s --check --json -- sh -c 'echo noise; " SUBJECT " event broken'", path);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(report, "findings")), ==, 1);
    g_auto(Ran) piped = test_skew("record -o - -- sh -c 'echo noise; " SUBJECT " event fixed'");
    g_assert_true(piped.status == 0 && g_str_has_prefix(piped.out, "{\"skew\":1"));
}

static void test_cut_short(void) {
    static const struct {
        const char *arguments;
        int status;
        const char *why;
    } runs[] = {{"-- " SUBJECT " crash broken", 137, "ended by signal 9"},
                {"--check -- " SUBJECT " crash fixed", 7, "exited with status 7"},
                {"-- " SUBJECT " interrupt broken", 143, "interrupted"},
                {"-- sh -c '" SUBJECT " crash broken; true'", 0, "failed, or was killed"}};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        g_autofree char *path = test_file("short.jsonl", "", -1);
        g_auto(Ran) ran = test_skew("record -o %s %s", path, runs[i].arguments);
        g_assert_cmpint(ran.status, ==, runs[i].status);
        assert_contains(ran.err, runs[i].why);
        g_autofree char *trace = test_contents(path);
        assert_contains(trace, "\"complete\":false");
        assert_contains(trace, "\"name\":\"writer\"");
    }
}

// None of these may touch the file that is there.
static void test_refusals(void) {
    static const char *const runs[][2] = {
        {"", "no program to record"},
        {"--gpus 0 -- true", "--gpus cannot be"},
        {"--gpus 2000 -- true", "at most 1024"},
        {"--json -- true", "--json is for"},
        {"--check -o - -- true", "give -o a file"},
        {"--annotations /no/such.json -- true", "/no/such.json"},
        {"-- /no/such/program", "cannot run `/no/such/program`"},
        {"-- true", "nvcc -cudart shared"},
        {"-- " SUBJECT " static_runtime broken", "linked statically into"},
        {"-- sh -c 'echo {} oops >$SKEW_RECORD_FOLDER/1.log'", "1.log:1"},
        {"-- sh -c 'echo \\{\\\"op\\\":\\\"process\\\",\\\"version\\\":2} >$SKEW_RECORD_FOLDER/1.log'",
         "another version"},
    };
    g_autofree char *path = test_file("kept.jsonl", "kept", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        g_auto(Ran) ran = test_skew("record -o %s %s", path, runs[i][0]);
        assert_contains(ran.err, runs[i][1]);
        g_assert_cmpint(ran.status, ==, 2);
        g_autofree char *text = test_contents(path);
        g_assert_cmpstr(text, ==, "kept");
    }
    g_auto(Ran) ran = test_skew("record -- true");
    assert_contains(ran.err, "add -o FILE");
}

// This program has the header, and no device.
static void test_not_recorded(void) {
    skew_record_kernel(NULL);
    skew_record_barrier(NULL, NULL, 1);
    g_assert_false(skew_record_active());
}

static void test_python(void) {
    g_autofree char *python = g_find_program_in_path("python3");
#ifdef __SANITIZE_ADDRESS__
    g_clear_pointer(&python, g_free);
#endif
    if (!python) {
        g_test_skip("the Python package needs python3, and a build without sanitizers");
        return;
    }
    g_free(record("-- python3 -B tests/programs/python/units.py", "clean"));
    const char *const ways[] = {"join", "queue", "lock", "future", "declared"};
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(ways); i++) {
        g_autofree char *command = g_strdup_printf("-- python3 -B tests/programs/python/threads.py %s %s", ways[i / 2],
                                                   i % 2 ? "fixed" : "broken");
        g_free(record(command, i % 2 ? "clean" : "race"));
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(SCENARIOS); i++) {
        g_autofree char *path = g_strconcat("/record/scenario/", SCENARIOS[i].name, NULL);
        g_test_add_data_func(path, &SCENARIOS[i], test_scenario);
    }
    g_test_add_func("/record/lock-step", test_lock_step);
    g_test_add_func("/record/check-and-summary", test_check_and_summary);
    g_test_add_func("/record/shown-once", test_one_fault_is_shown_once);
    g_test_add_func("/record/cut-short", test_cut_short);
    g_test_add_func("/record/refusals", test_refusals);
    g_test_add_func("/record/not-recorded", test_not_recorded);
    g_test_add_func("/record/python", test_python);
    return g_test_run();
}
