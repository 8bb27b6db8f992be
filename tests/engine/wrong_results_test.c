// When a run is wrong, how close it comes, and the delays that make it so. Hosts here take no time, so each op starts
// when its stream lets it.
#include "tests/support/support.h"

#define HEAD                                                                                                           \
    "{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':64}|{'op':'alloc','buf':'y','bytes':64}|{'op':'alloc','buf'" \
    ":'z','bytes':64}|"
#define PAUSE(stream, us) "{'op':'kernel','stream':'" stream "','us':" #us "}|"
#define DO(stream, mode, region) "{'op':'kernel','stream':'" stream "','us':100,'" mode "':[" region "]}|"
#define SYNC "{'op':'device_sync'}|"

static cJSON *run(const char *command, const char *quoted, const char *flags, int status) {
    g_autofree char *path = test_quoted_file("trace.jsonl", quoted);
    return test_skew_json(status, "%s %s --json --set host.scale=0 %s", command, path, flags);
}

static const cJSON *first_of(const cJSON *json, const char *list) {
    return cJSON_GetArrayItem(cJSON_GetObjectItem(json, list), 0);
}

static const struct {
    const char *trace;
    double margin_us; // of the first finding, if that is a race
    const char *damaged, *says;
} RUNS[] = {
    {HEAD DO("a", "writes", "'x'") PAUSE("b", 130) DO("b", "reads", "'x'"), 30, "", NULL},
    {HEAD DO("a", "writes", "'x'") PAUSE("b", 100) DO("b", "reads", "'x'"), 0, "", NULL},
    {HEAD DO("a", "writes", "'x'") PAUSE("b", 99) DO("b", "reads", "'x'"), -1, "x",
     "while it is written by kernel (line 5"},
    {HEAD PAUSE("a", 200) DO("a", "writes", "'x'") DO("b", "reads", "'x'"), -300, "x",
     "sees its first contents, not the data of kernel (line 6"},
    {HEAD PAUSE("a", 200) DO("a", "reads", "'x'") DO("b", "writes", "'x'"), -300, "x",
     "sees the data of kernel (line 7, rank 0), not its first"},
    // Two writes that swap or overlap matter only if their data lasts.
    {HEAD PAUSE("a", 200) DO("a", "writes", "'x'") DO("b", "writes", "'x'"), -300, "x",
     "ends up with the data of kernel (line 6"},
    {HEAD DO("a", "writes", "'x'") DO("b", "writes", "{'buf':'x','bytes':1}"), -100, "x", "mixed with"},
    {HEAD DO("a", "writes", "'x'") DO("b", "writes", "'x'") SYNC DO("a", "writes", "'x'"), -100, "", NULL},
    {HEAD DO("a", "writes", "'x'") DO("b", "writes", "'x'") "{'op':'free','buf':'x'}", -100, "", NULL},
    {HEAD PAUSE("a", 50) DO("a", "atomics", "'x'") DO("b", "atomics", "'x'") PAUSE("c", 170) DO("c", "reads", "'x'"),
     20, "", NULL},
    // Damage follows reads into writes, and stops where it is overwritten.
    {HEAD DO("a", "writes", "'x'") "{'op':'memcpy','stream':'b','src':'x','dst':'y'}|" SYNC
                                   "{'op':'all_reduce','src':'y','dst':'z'}",
     -100, "x y z", ""},
    {HEAD DO("a", "writes", "'x'") "{'op':'memcpy','stream':'b','src':'x','dst':'y'}|" SYNC
                                   "{'op':'memset','dst':'y'}|{'op':'memcpy','src':'y','dst':'z'}",
     -100, "x y", ""},
    {HEAD DO("a", "reads", "'x'") PAUSE("b", 50) "{'op':'free','stream':'b','buf':'x'}", 0, "x", "after free"},
    {HEAD DO("a", "reads", "'x'") PAUSE("b", 150) "{'op':'free','stream':'b','buf':'x'}", 0, "", NULL},
    {HEAD PAUSE("a", 50) "{'op':'alloc','stream':'a','buf':'t','bytes':8}|" DO("b", "writes", "'t'"), 0, "t",
     "before alloc"},
    // The race needs the wait to see the later flag, and is timed all the same.
    {HEAD DO("a", "writes", "'x'") "{'op':'write_value','stream':'a','flag':'f','value':1}|{'op':'wait_value','stream':"
                                   "'c','flag':'f','value':1}|" PAUSE("c", 7) DO("c", "reads", "'x'")
                                       PAUSE("b", 500) "{'op':'write_value','stream':'b','flag':'f','value':1}",
     7, "", NULL},
    // The least over iterations: the reader gains 10 us in each.
    {HEAD PAUSE("b", 135) "{'op':'repeat','count':3}|" DO("a", "writes", "'x'") PAUSE("a", 400) DO("b", "reads", "'x'")
         PAUSE("b", 390) "{'op':'end'}",
     15, "", NULL},
};

static void try_run(const void *index) {
    size_t i = GPOINTER_TO_SIZE(index);
    g_autoptr(cJSON) json = run("run", RUNS[i].trace, "", RUNS[i].says != NULL);
    g_assert_cmpint(cJSON_IsTrue(cJSON_GetObjectItem(json, "wrong")), ==, RUNS[i].says != NULL);
    if (g_str_equal(test_string(first_of(json, "findings"), "kind"), "race"))
        g_assert_cmpfloat(test_number(first_of(json, "findings"), "margin_us"), ==, RUNS[i].margin_us);
    g_autoptr(GString) damaged = g_string_new(NULL);
    for (const cJSON *item = first_of(json, "damaged"); item; item = item->next)
        g_string_append_printf(damaged, "%s%s", damaged->len ? " " : "", test_string(item, "buffer"));
    g_assert_cmpstr(damaged->str, ==, RUNS[i].damaged);
    if (RUNS[i].says)
        assert_contains(test_string(first_of(json, "incidents"), "message"), RUNS[i].says);
}

static void damage_crosses_a_collective(void) {
    g_autoptr(cJSON) json = run(
        "run",
        HEAD "{'op':'kernel','rank':0,'stream':'a','us':100,'writes':['x']}|{'op':'all_reduce','src':'x','dst':'y'}",
        "--gpus 4", 1);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(first_of(json, "damaged"), "gpus")), ==, 1);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(first_of(json, "damaged")->next, "gpus")), ==, 4);
}

static void a_deadlock_that_is_missed_hides_no_wrong_data(void) {
    g_autoptr(cJSON) json = run(
        "run",
        HEAD "{'op':'write_value','stream':'p','flag':'f','value':1}|{'op':'wait_value','flag':'f','value':1,'cmp':'=='"
             "}|" PAUSE("p", 50) "{'op':'write_value','stream':'p','flag':'f','value':2}|" DO("a", "writes", "'x'")
                 DO("b", "reads", "'x'"),
        "", 1);
    g_assert_cmpstr(test_string(first_of(json, "findings"), "kind"), ==, "deadlock");
    g_assert_true(cJSON_IsTrue(cJSON_GetObjectItem(json, "finished")));
    g_assert_cmpstr(test_string(first_of(json, "damaged"), "buffer"), ==, "x");
}

static char *witness_flag(const char *delays) {
    g_autofree char *quoted = g_strdup_printf("{'skew_witness':1,|'delays':[|%s]}", delays),
                    *path = test_quoted_file("witness.json", quoted);
    return g_strdup_printf("--delays %s", path);
}

static void delays_apply_where_they_say(void) {
    const char *trace = "{'skew':1,'ranks':2}|{'op':'repeat','count':3}|" PAUSE(
        "a", 100) "{'op':'end'}|{'op':'host','us':10}|"
                  "{'op':'capture_begin','stream':'s','graph':'g'}|" PAUSE(
                      "s", 1) "{'op':'capture_end','stream':'s'}|"
                              "{'op':'repeat','count':2}|{'op':'graph_launch','stream':'a','graph':'g'}|{'op':'end'}";
    const struct {
        const char *delays;
        double time_us, compute_us[2];
    } cases[] = {
        {"", 302, {302, 302}},
        {"{'line':3,'rank':1,'iteration':2,'at':'end','us':7}", 309, {302, 309}},
        {"{'line':3,'rank':1,'iteration':1,'at':'start','us':7}", 309, {302, 302}},
        {"{'line':3,'iteration':1,'at':'call','us':7}", 302, {302, 302}}, // the stream is still busy
        {"{'line':3,'iteration':1,'at':'call','us':107}", 309, {302, 302}},
        {"{'line':3,'rank':0,'at':'end','us':1}", 305, {305, 302}},
        {"{'line':7,'rank':0,'launch_line':10,'launch_iteration':1,'at':'end','us':5}", 307, {307, 302}},
        {"{'line':7,'rank':0,'at':'end','us':5}", 312, {312, 302}},
        {"{'line':10,'iteration':0,'at':'end','us':5}", 307, {302, 302}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *flag = witness_flag(cases[i].delays);
        g_autoptr(cJSON) json = run("run", trace, flag, 0);
        g_assert_cmpfloat(test_number(json, "time_us"), ==, cases[i].time_us);
        g_assert_cmpfloat(test_number(first_of(json, "ranks"), "compute_us"), ==, cases[i].compute_us[0]);
        g_assert_cmpfloat(test_number(first_of(json, "ranks")->next, "compute_us"), ==, cases[i].compute_us[1]);
    }
}

static void bad_delays_are_refused(void) {
    const char *const cases[][2] = {
        {"{'line':9,'at':'end','us':1},|{'line':9,'at':'end','su':1}",
         "witness.json:4: a delay has no field `su`; did you mean `us`?"},
        {"{'line':9,'at':'middle','us':1}", "witness.json:3: a delay needs `at`"},
        {"{'line':9,'at':'end','us':-1}", "needs `us`"},
        {"{'line':4,'at':'end','us':1}", "witness.json:3: line 4 of latent-race.jsonl has no op that takes time"},
        {"{'line':9,'name':'step','at':'end','us':1}", "is `reduce`, and not `step`"},
        {"{'line':9,'rank':8,'at':'end','us':1}", "rank 8 does not make the call"},
        {"{'line':9,'iteration':1,'at':'end','us':1}", "no such iteration"},
        {"{'line':9,", "witness.json:3: "},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *flag = witness_flag(cases[i][0]);
        g_auto(Ran) ran = test_skew("run traces/latent-race.jsonl %s", flag);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, cases[i][1]);
    }
}

static const cJSON *witness_of(const cJSON *json) {
    return cJSON_GetObjectItem(first_of(json, "findings"), "witness");
}

static void a_witness_is_just_past_the_margin(void) {
    g_autoptr(cJSON) json = run("explore", RUNS[0].trace, "--runs 20 --jitter 0.05", 1);
    g_assert_true(cJSON_IsTrue(cJSON_GetObjectItem(json, "witness")));
    g_assert_cmpfloat(test_number(json, "wrong_runs"), ==, 0);
    // Wilson's interval for 0 of n is z^2 / (n + z^2).
    assert_near(first_of(json, "wrong_share_95")->next->valuedouble, 3.8415 / 23.8415, 1e-4);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(witness_of(json), "delays")), ==, 1);
    g_assert_cmpfloat(test_number(first_of(witness_of(json), "delays"), "us"), ==, 31);
}

static void a_tie_goes_wrong_half_the_time(void) {
    g_autoptr(cJSON) json = run("explore", RUNS[1].trace, "--runs 200", 1);
    assert_near(test_number(json, "wrong_runs"), 100, 0.25);
}

static void a_missing_witness_is_explained(void) {
    g_autoptr(cJSON) unseen = run("explore", RUNS[7].trace, "--runs 0", 0);
    g_assert_cmpstr(test_string(witness_of(unseen), "status"), ==, "unseen");
    // A send this large waits for its recv, though no access may rely on that.
    g_autoptr(cJSON) held = run(
        "explore",
        HEAD "{'op':'kernel','rank':1,'us':9,'writes':['x']}|{'op':'recv','rank':1,'peer':0,'bytes':1e9}|"
             "{'op':'send','rank':0,'peer':1,'bytes':1e9}|{'op':'memcpy','rank':0,'src':{'buf':'x','gpu':1},'dst':'y'}",
        "--runs 0 --gpus 2", 0);
    g_assert_cmpstr(test_string(witness_of(held), "status"), ==, "unreachable");
    g_assert_true(cJSON_IsFalse(cJSON_GetObjectItem(held, "witness")));
}

static const char *witness_status(const cJSON *json, int finding) {
    const cJSON *findings = cJSON_GetObjectItem(json, "findings");
    return test_string(cJSON_GetObjectItem(cJSON_GetArrayItem(findings, finding), "witness"), "status");
}

// Three steps that lack the same wait, and then another race.
static void a_long_trace_gets_a_witness_for_each_cause(void) {
#define AT(stream, mode, region, line)                                                                                 \
    "{'op':'kernel','stream':'" stream "','us':9,'" mode "':['" region "'],'at':'a.py:" #line "'}|"
#define STEP AT("a", "writes", "x", 1) AT("b", "reads", "x", 2) SYNC
    const char *trace = HEAD STEP STEP STEP AT("a", "writes", "y", 3)
        AT("b", "reads", "y", 4) "{'op':'repeat','count':70000}|{'op':'view','buf':'v','of':'z'}|{'op':'end'}";
    g_autoptr(cJSON) json = run("explore", trace, "--runs 0 --pick 3", 1);
    static const char *const expected[] = {"found", "not-sought", "found", "found"};
    for (int i = 0; i < 4; i++)
        g_assert_cmpstr(witness_status(json, i), ==, expected[i]);
}

static void a_full_launch_queue_is_reported(void) {
    g_autofree char *path =
        test_quoted_file("queue.jsonl", HEAD "{'op':'wait_signal','flag':'f'}|{'op':'repeat','count':3000}|" PAUSE(
                                            "default", 1) "{'op':'end'}|{'op':'signal','stream':'s','flag':'f'}");
    g_autoptr(cJSON) json = test_skew_json(0, "run %s --json --set host.scale=0", path);
    assert_near(test_number(json, "time_us"), 3000, 0.01);
    g_auto(Ran) full = test_skew("run %s", path), roomy = test_skew("run %s --set host.queue_depth=4000", path);
    assert_contains(full.err,
                    "queue.jsonl:7: rank 0 would hang in this call of kernel: its GPU's launch queue is full");
    g_assert_cmpstr(roomy.err, ==, "");
    g_autoptr(cJSON) hung = run("run", HEAD "{'op':'wait_signal','flag':'f'}|" PAUSE("s", 5), "", 1);
    g_assert_true(cJSON_IsFalse(cJSON_GetObjectItem(hung, "finished")));
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(RUNS); i++) {
        g_autofree char *name = g_strdup_printf("/wrong/run/%zu", i);
        g_test_add_data_func(name, GSIZE_TO_POINTER(i), try_run);
    }
    g_test_add_func("/wrong/damage", damage_crosses_a_collective);
    g_test_add_func("/wrong/missed-deadlock", a_deadlock_that_is_missed_hides_no_wrong_data);
    g_test_add_func("/wrong/delays", delays_apply_where_they_say);
    g_test_add_func("/wrong/bad-delays", bad_delays_are_refused);
    g_test_add_func("/wrong/witness", a_witness_is_just_past_the_margin);
    g_test_add_func("/wrong/share", a_tie_goes_wrong_half_the_time);
    g_test_add_func("/wrong/no-witness", a_missing_witness_is_explained);
    g_test_add_func("/wrong/causes", a_long_trace_gets_a_witness_for_each_cause);
    g_test_add_func("/wrong/queue", a_full_launch_queue_is_reported);
    return g_test_run();
}
