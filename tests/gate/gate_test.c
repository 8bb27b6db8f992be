// `skew check` as a pull-request gate: many traces, suppressions and SARIF.
#include "tests/support/support.h"

#include <glib/gstdio.h>
#include <string.h>

#define HEAD "{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':8}|{'op':'alloc','buf':'y','bytes':8}|"
#define WRITE(name, at) "{'op':'kernel','stream':'a','name':'" name "','writes':['x'],'at':" at "}|"
#define READ(name, at) READ_ON("b", name, at)
#define READ_ON(stream, name, at) "{'op':'kernel','stream':'" stream "','name':'" name "','reads':['x'],'at':" at "}|"
#define MAKE WRITE("make", "'model.py:7 in forward'")
#define USE READ("use", "'train.py:20 in step'")
#define VERSION "{'skew_suppressions':1}|"
#define KEY                                                                                                            \
    "'kind':'race','hazard':'RAW','first':{'name':'make','file':'model.py','function':'forward'},'second':{'name':'"   \
    "use','file':'train.py','function':'step'}"
#define KNOWN VERSION "{" KEY ",'reason':'benign'}"

// Tests run in a folder that stands for the user's repository.
static void put(const char *path, const char *quoted) {
    g_autofree char *text = test_text(quoted), *folder = g_path_get_dirname(path);
    g_assert_cmpint(g_mkdir_with_parents(folder, 0777), ==, 0);
    remove(path);
    g_assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

static void expect(const char *arguments, int status, const char *out, const char *err) {
    g_auto(Ran) ran = test_skew("check %s", arguments);
    g_test_message("skew check %s\n%s%s", arguments, ran.out, ran.err);
    g_assert_cmpint(ran.status, ==, status);
    assert_contains(ran.out, out);
    assert_contains(ran.err, err);
    g_assert_true(*err || !*ran.err);
}

static void expect_suppressed(const char *trace, const char *known, int status, const char *out, const char *err) {
    put("t.jsonl", trace);
    put("known.jsonl", known);
    expect("t.jsonl --suppress known.jsonl", status, out, err);
}

// Follows a path such as "runs/0/results".
static const cJSON *dig(const cJSON *json, const char *path) {
    g_auto(GStrv) steps = g_strsplit(path, "/", -1);
    for (char **step = steps; *step; step++)
        json = cJSON_IsArray(json) ? cJSON_GetArrayItem(json, (int)g_ascii_strtoll(*step, NULL, 10))
                                   : cJSON_GetObjectItemCaseSensitive(json, *step);
    return json;
}

static const char *text_at(const cJSON *json, const char *path) {
    return cJSON_GetStringValue(dig(json, path));
}

static void many_traces(void) {
    put("clean.jsonl", HEAD MAKE);
    put("racy.jsonl", HEAD MAKE USE);
    put("cut.jsonl", "{'skew':1,'ranks':1,'complete':false}");
    put("bad.jsonl", HEAD "nonsense");
    expect("clean.jsonl clean.jsonl", 0, "clean: of 2 traces, 2 are clean\n", "");
    expect("cut.jsonl clean.jsonl", 3, "unknown: of 2 traces, 1 is unknown, 1 is clean\n", "missing");
    expect("racy.jsonl cut.jsonl", 1, "faulty: of 2 traces, 1 is faulty, 1 is unknown\n", "missing");
    expect("bad.jsonl racy.jsonl", 2, "== racy.jsonl\nrace: ", "bad.jsonl:4: ");
    expect("clean.jsonl bad.jsonl", 2, "unknown: of 2 traces, 1 is clean, 1 could not be checked\n", "bad.jsonl:4: ");
    g_autoptr(cJSON) all = test_skew_json(2, "check bad.jsonl racy.jsonl --json"),
                     one = test_skew_json(1, "check racy.jsonl --json");
    g_assert_cmpstr(text_at(all, "verdict"), ==, "faulty");
    assert_contains(text_at(all, "traces/0/error"), "bad.jsonl:4");
    g_assert_cmpstr(text_at(all, "traces/1/file"), ==, "racy.jsonl");
    g_assert_true(cJSON_Compare(dig(all, "traces/1/findings"), dig(one, "findings"), true));
    g_assert_true(dig(one, "findings/0") && !dig(one, "traces") && !dig(one, "accepted"));
    expect("clean.jsonl racy.jsonl --html page.html", 2, "", "--html shows one trace");
    expect("- --suppress -", 2, "", "once only");
    expect("racy.jsonl --reason why", 2, "", "--write-suppressions");
    expect("racy.jsonl --root racy.jsonl", 2, "", "no folder");
}

static void known_races_are_accepted(void) {
    expect_suppressed(HEAD MAKE USE, KNOWN, 0,
                      "clean: no other fault under any timing in 4 ops on 1 GPU; 1 race was accepted\n", "");
    g_autoptr(cJSON) json = test_skew_json(0, "check t.jsonl --suppress known.jsonl --json --html page.html");
    g_assert_cmpstr(text_at(json, "accepted/0/reason"), ==, "benign");
    g_assert_null(dig(json, "findings/0"));
    expect("t.jsonl t.jsonl --suppress known.jsonl", 0, "2 are clean; 2 races were accepted\n", "");
    // Neither lines, nor the checkout, nor iterations are in the key.
    expect_suppressed(HEAD "#|#|" WRITE("make", "'/ci/src/model.py:99 in forward'") READ("use", "'train.py:1 in step'"),
                      KNOWN, 0, "reason: benign", "");
    expect_suppressed(HEAD MAKE USE USE USE, KNOWN, 0, "3 races were accepted", "");
    expect_suppressed(
        HEAD MAKE "{'op':'free','stream':'b','buf':'x'}",
        VERSION "{'kind':'use-after-free','buffer':'x','first':{'name':'make','file':'model.py','function':'forward'},'"
                "second':{'name':'free'},'reason':'\\u001b[2J'}",
        0, "reason: \\x1b[2J\n\nclean: no other fault under any timing in 4 ops on 1 GPU; 1 finding was accepted", "");
}

static void no_other_race_is_hidden(void) {
    expect_suppressed(HEAD MAKE USE READ("log", "'train.py:21 in step'"), KNOWN, 1,
                      "faulty: 1 finding in 5 ops on 1 GPU; 1 race was accepted", "");
    expect_suppressed(HEAD MAKE USE READ("use", "'train.py:40 in evaluate'"), KNOWN, 1, "faulty: 1 finding", "");
    expect_suppressed(HEAD MAKE USE MAKE, KNOWN, 1, "race: write after read", "");
    expect_suppressed(HEAD MAKE USE READ("use", "'train.py:21 in step'"), KNOWN, 1, "The same cause gives 1 more",
                      "known.jsonl:2: this accepts 1, and t.jsonl has 2");
    expect_suppressed(HEAD MAKE USE READ("use", "'train.py:21 in step'"), VERSION "{" KEY ",'count':2,'reason':'r'}", 0,
                      "2 races were accepted", "");
    // A plain check lets the later write stand in for the earlier, and keeps few of a stream's reads.
    expect_suppressed(HEAD WRITE("clear", "'model.py:6 in forward'") MAKE USE, KNOWN, 1, "clear", "");
    expect("t.jsonl", 1, "faulty: 1 finding", "");
    put("t.jsonl", HEAD WRITE("make", "[]") READ("use", "[]"));
    expect("t.jsonl --write-suppressions bare.jsonl", 1, "faulty: 1 finding", "");
    put("t.jsonl", HEAD WRITE("make", "[]") WRITE("make", "[]") READ("use", "[]"));
    expect("t.jsonl --suppress bare.jsonl", 1, "faulty: 2 findings", "this accepts 1");
    g_autoptr(GString) trace = g_string_new(HEAD READ("log", "'train.py:19 in step'"));
    for (int i = 0; i < 2000; i++)
        g_string_append(trace, USE);
    g_string_append(trace, MAKE);
    expect_suppressed(trace->str,
                      VERSION "{'kind':'race','hazard':'WAR','first':{'name':'use','file':'train.py','function':'step'}"
                              ",'second':{'name':'make','file':'model.py','function':'forward'},'reason':'r'}",
                      1, " log ", "");
    expect_suppressed(
        HEAD "{'op':'memset','dst':'y'}|{'op':'memset','stream':'b','dst':'y'}",
        VERSION
        "{'kind':'race','hazard':'WAW','buffer':'x','first':{'name':'memset'},'second':{'name':'memset'},'reason':'r'}",
        1, "faulty", "stale");
}

// The naive twin: on two streams with no waits, every conflicting pair across them is a race.
static void every_pair_is_written_and_needed(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(9);
    for (int round = 0; round < 40; round++) {
        g_autoptr(GString) trace = g_string_new(HEAD);
        int ops = g_rand_int_range(random, 2, 50), counts[2][2] = {{0}};
        for (int i = 0; i < ops; i++) {
            int stream = g_rand_boolean(random), writes = g_rand_int_range(random, 0, 4) == 0;
            counts[stream][writes]++;
            g_string_append_printf(trace, "{'op':'kernel','name':'k%d','stream':'s%d','%s':['x']%s}|", i, stream,
                                   writes ? "writes" : "reads", round % 2 ? ",'at':'a.py:1'" : "");
        }
        put("t.jsonl", trace->str);
        g_autoptr(SkewGate) gate = skew_gate_new(&(SkewGateOptions){.for_suppressions = true}, NULL);
        const SkewCheck *check = skew_gate_check(gate, "t.jsonl", NULL);
        size_t pairs = (size_t)counts[0][1] * (counts[1][0] + counts[1][1]) + (size_t)counts[0][0] * counts[1][1];
        g_assert_true(!skew_check_finding(check, pairs) && (!pairs || skew_check_finding(check, pairs - 1)));
        FILE *out = fopen("all.jsonl", "w");
        skew_gate_write_suppressions(gate, NULL, out);
        fclose(out);
        g_autoptr(SkewGate) again = skew_gate_new(&(SkewGateOptions){.suppress = "all.jsonl"}, NULL);
        g_assert_nonnull(skew_gate_check(again, "t.jsonl", NULL));
        g_assert_cmpint(skew_gate_verdict(again), ==, SKEW_CLEAN);
    }
}

static void unknown_stays_unknown(void) {
    expect_suppressed("{'skew':1,'ranks':1,'complete':false}|{'op':'alloc','buf':'x','bytes':8}|" MAKE USE, KNOWN, 3,
                      "unknown: no fault is certain", "Not certain");
    expect_suppressed(
        HEAD MAKE USE "{'op':'memset','dst':{'buf':'y','offset':6}}|{'op':'kernel','stream':'b','reads':[{'buf':'y','"
                      "offset':4,'guessed':true}]}",
        KNOWN, 3, "unknown: no other fault is certain, and none is ruled out, in 6 ops on 1 GPU; 1 race was accepted",
        "guessed");
    // A deadlock hides races, so nothing is known to be stale.
    expect_suppressed(HEAD MAKE "{'op':'await','flag':'f'}", KNOWN, 1, "deadlock", "");
}

static void stale_entries_are_told(void) {
    expect_suppressed(HEAD MAKE, KNOWN, 0, "clean: no fault", "warning: known.jsonl:2: this is stale");
    g_autoptr(cJSON) json = test_skew_json(0, "check t.jsonl --suppress known.jsonl --json");
    g_assert_cmpstr(text_at(json, "warnings/0/kind"), ==, "suppression");
    put("racy.jsonl", HEAD MAKE USE);
    expect("t.jsonl racy.jsonl --suppress known.jsonl", 0, "1 race was accepted", "");
    g_auto(Ran) ran = test_skew("check t.jsonl missing.jsonl --suppress known.jsonl --write-suppressions new.jsonl");
    g_autofree char *written = test_contents("new.jsonl");
    g_assert_null(strstr(ran.err, "stale"));
    assert_contains(written, "benign");
    expect_suppressed(HEAD MAKE USE, VERSION "{" KEY ",'count':3,'reason':'r'}", 0, "accepted", "partly stale");
}

static void findings_are_written(void) {
    expect_suppressed(
        HEAD MAKE USE READ("log", "'a.py:1'") READ("log", "'a.py:2'"),
        KNOWN "|{'kind':'use-before-alloc','buffer':'b','first':{'name':'p'},'second':{'name':'q'},'reason':'gone'}", 1,
        "The same cause gives 1 more", "stale");
    expect("t.jsonl --suppress known.jsonl --write-suppressions new.jsonl --reason 'a \"ticket\"'", 1, "faulty",
           "stale");
    g_autofree char *written = test_contents("new.jsonl");
    assert_contains(written, "\"reason\":\"benign\"");
    assert_contains(written, "\"count\":2,\"reason\":\"a \\\"ticket\\\"\"");
    g_assert_null(strstr(written, "gone"));
    expect("t.jsonl --suppress new.jsonl", 0, "3 races were accepted", "");
    expect("t.jsonl --suppress new.jsonl --write-suppressions new.jsonl", 2, "", "this is the input");
}

static void bad_files_are_refused(void) {
    const char *const cases[][2] = {
        {"{'skew':1}", ":1: this is no suppression file"},
        {"{'skew_suppressions':2}", "upgrade skew"},
        {"{'skew_suppressions':1,'entries':[]}", "no field `entries`"},
        {VERSION "#||{" KEY "}", ":4: the entry needs a `reason`"},
        {VERSION "{" KEY ",'reason':' '}", "needs a `reason`"},
        {VERSION "{" KEY ",'reason':7}", "is no string"},
        {VERSION "{" KEY ",'raeson':'r'}", "did you mean `reason`?"},
        {VERSION "{" KEY ",'reason':'r','reason':'s'}", "twice"},
        {VERSION "{" KEY ",'reason':'r','count':0.5}", "whole number"},
        {VERSION "{" KEY ",'reason':'r','buffer':'x'}", "leave out `buffer`"},
        {KNOWN "|{" KEY ",'reason':'r'}", ":3: line 2 has the same entry"},
        {VERSION "{'kind':'deadlock'}", "cannot be accepted"},
        {VERSION "{'kind':'rase'}", "did you mean `race`?"},
        {VERSION "{'kind':'race'}", "needs `hazard`"},
        {VERSION "{'kind':'use-after-free','hazard':'RAW'}", "only a race"},
        {VERSION "{'kind':'use-after-free','first':'make'}", "`first` is no JSON object"},
        {VERSION "{'kind':'use-after-free','first':{}}", "needs `name`"},
        {VERSION "{'kind':'use-after-free','first':{'name':'a'},'second':{'name':'b'}}", "needs `buffer`"},
        {VERSION "[1]", "is no JSON object"},
        {VERSION "{'kind'", ":2: not valid JSON"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        put("known.jsonl", cases[i][0]);
        g_autoptr(GError) error = NULL;
        g_assert_null(skew_gate_new(&(SkewGateOptions){.suppress = "known.jsonl"}, &error));
        assert_contains(error->message, cases[i][1]);
    }
    expect("t.jsonl --suppress missing.jsonl", 2, "", "cannot open");
}

static cJSON *sarif_of(const char *arguments) {
    g_auto(Ran) ran = test_skew("check %s --sarif -", arguments);
    cJSON *log = cJSON_Parse(ran.out);
    g_assert_cmpstr(text_at(log, "version"), ==, "2.1.0");
    return log;
}

static void assert_at(const cJSON *log, const char *path, const char *expected) {
    const cJSON *place = dig(dig(dig(log, "runs/0/results"), path), "physicalLocation");
    g_autofree char *found = g_strdup_printf("%s:%g", text_at(place, "artifactLocation/uri"),
                                             test_number(dig(place, "region"), "startLine"));
    g_assert_cmpstr(found, ==, expected);
}

static void sarif_lands_on_the_users_line(void) {
    put("src/train.py", "");
    put("src/my model.py", "");
    put("utils.py", "");
    put("src/twice.py", "");
    put("lib/twice.py", "");
    put(".venv/lib/python3.12/site-packages/torch/optim.py", "");
    // @ stands for the repository. The last is the function of the key.
    const char *const cases[][3] = {
        {"['@/.venv/lib/python3.12/site-packages/torch/optim.py:5 in go','@/src/train.py:20 in step','@/utils.py:3']",
         "src/train.py:20", "step"},
        {"['/opt/megatron/utils.py:5 (go)','/workspace/job/src/train.py:20 (step)']", "src/train.py:20", "step"},
        {"['<frozen runpy>:1','ddp.py:88','./src/../src/train.py:20:4: step']", "src/train.py:20", "step"},
        {"'src/my model.py:3 Net.forward'", "src/my%20model.py:3", "Net.forward"},
        {"'step (src/train.py:20)'", "src/train.py:20", "step"},
        {"'src/train.py(20): step'", "src/train.py:20", "step"},
        {"'File \\'src/train.py\\', line 20, in <module>'", "src/train.py:20", NULL},
        {"'solver.cu:12 in run(int, float*)'", "solver.cu:12", "run(int, float*)"},
        {"'src/train.py'", "src/train.py:1", NULL},
        {"['torch/nn/parallel/distributed.py:9','accelerate/hooks.py:2','train.py:20']", "src/train.py:20", NULL},
        {"['torch/nn/parallel/distributed.py:9','gone.py:20']", "gone.py:20", NULL},
        {"'twice.py:2'", "twice.py:2", NULL},
        {"'/usr/lib/python3/dist-packages/x.py:1 in go'", "t.jsonl:5", "go"},
        {"['/elsewhere/x.py:1','../x.py:1','no place']", "t.jsonl:5", NULL},
        {"['','']", "t.jsonl:5", NULL},
    };
    g_autofree char *root = g_get_current_dir();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) trace = g_string_new(NULL);
        g_string_printf(trace, HEAD WRITE("make", "[]") READ("use", "%s"), cases[i][0]);
        g_string_replace(trace, "@", root, 0);
        put("t.jsonl", trace->str);
        g_autoptr(cJSON) log = sarif_of("t.jsonl --write-suppressions new.jsonl");
        assert_at(log, "0/locations/0", cases[i][1]);
        assert_at(log, "0/relatedLocations/0", "t.jsonl:4");
        g_autofree char *written = test_contents("new.jsonl"),
                        *function = g_strdup_printf("\"function\":\"%s\"}", cases[i][2] ? cases[i][2] : "");
        g_assert_true(cases[i][2] ? strstr(written, function) != NULL : !strstr(written, "\"function\""));
    }
    put("t.jsonl", HEAD WRITE("make", "'train.py:2'") READ("use", "[]"));
    g_assert_cmpint(g_chdir("src"), ==, 0);
    g_autoptr(cJSON) below = sarif_of("../t.jsonl"), rooted = sarif_of("../t.jsonl --root .");
    g_assert_cmpint(g_chdir(".."), ==, 0);
    assert_at(below, "0/locations/0", "src/train.py:2");
    assert_at(rooted, "0/locations/0", "train.py:2");
    g_assert_true(g_str_has_prefix(
        text_at(rooted, "runs/0/results/0/relatedLocations/0/physicalLocation/artifactLocation/uri"), "file:///"));
}

// A trace of the first release names no functions, though the entries that were written for it do.
static void entries_match_a_trace_without_functions(void) {
    const char *unnamed = HEAD WRITE("make", "'model.py:7'") READ("use", "'train.py:20'");
    expect_suppressed(unnamed, KNOWN, 0, "1 race was accepted", "");
    expect_suppressed(HEAD WRITE("make", "'model.py:7 in <module>'") USE, KNOWN, 1, "faulty", "stale");
    expect_suppressed(HEAD WRITE("make", "'other.py:7'") USE, KNOWN, 1, "faulty", "stale");
}

static void sarif_results_are_stable(void) {
    const char *print = "partialFingerprints/primaryLocationLineHash";
    put("t.jsonl", HEAD MAKE USE READ("use", "'train.py:23 in step'") READ_ON("c", "use", "'train.py:21 in step'")
                       READ_ON("d", "[{log}]", "'train.py:22 in step'"));
    put("moved.jsonl", HEAD "#|" WRITE("make", "'model.py:17 in forward'") READ("use", "'train.py:30 in step'"));
    put("known.jsonl", KNOWN);
    g_autoptr(cJSON) log = sarif_of("t.jsonl"), moved = sarif_of("moved.jsonl"),
                     accepted = sarif_of("moved.jsonl --suppress known.jsonl");
    const cJSON *results = dig(log, "runs/0/results"), *first = dig(results, "0");
    g_assert_cmpint(cJSON_GetArraySize(results), ==, 3);
    g_assert_cmpfloat(test_number(first, "occurrenceCount"), ==, 2);
    g_assert_cmpstr(text_at(first, print), ==, text_at(dig(moved, "runs/0/results/0"), print));
    g_assert_cmpstr(text_at(first, print), !=, text_at(dig(results, "1"), print));
    g_assert_cmpstr(text_at(dig(results, "1"), print), !=, text_at(dig(results, "2"), print));
    assert_at(log, "0/relatedLocations/0", "model.py:7");
    assert_at(log, "0/relatedLocations/1", "t.jsonl:5");
    assert_contains(text_at(first, "message/text"), "[make](1)");
    assert_contains(text_at(results, "2/message/text"), "\\[{{log}}\\]");
    const cJSON *rules = dig(log, "runs/0/tool/driver/rules");
    g_assert_cmpstr(text_at(cJSON_GetArrayItem(rules, (int)test_number(first, "ruleIndex")), "id"), ==, "race");
    for (const cJSON *rule = rules->child; rule; rule = rule->next)
        g_assert_true(text_at(rule, "shortDescription/text") && text_at(rule, "fullDescription/text") &&
                      text_at(rule, "help/text"));
    g_assert_true(cJSON_IsArray(dig(accepted, "runs/0/results")) && !dig(accepted, "runs/0/results/0"));
}

static void sarif_tells_what_is_not_known(void) {
    put("cut.jsonl", "{'skew':1,'ranks':1,'complete':false}");
    put("stuck.jsonl", HEAD "{'op':'await','flag':'f','at':'stuck.py:4'}");
    g_autoptr(cJSON) log =
        sarif_of("cut.jsonl missing.jsonl stuck.jsonl gen:collective-matmul --set work.protocol=memcpy");
    g_assert_cmpstr(text_at(log, "runs/0/results/0/level"), ==, "warning");
    assert_at(log, "0/locations/0", "cut.jsonl:1");
    g_assert_cmpstr(text_at(log, "runs/0/results/1/ruleId"), ==, "deadlock");
    assert_at(log, "1/locations/0", "stuck.py:4");
    assert_at(log, "2/locations/0", "gen%3Acollective-matmul:1");
    g_assert_true(cJSON_IsFalse(dig(log, "runs/0/invocations/0/executionSuccessful")));
    assert_contains(text_at(log, "runs/0/invocations/0/toolExecutionNotifications/0/message/text"), "missing.jsonl");
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_autofree char *mark = test_file(".git", "", -1), *root = g_path_get_dirname(mark);
    g_assert_cmpint(g_chdir(root), ==, 0);
    g_test_add_func("/gate/many", many_traces);
    g_test_add_func("/gate/accepted", known_races_are_accepted);
    g_test_add_func("/gate/none-hidden", no_other_race_is_hidden);
    g_test_add_func("/gate/twin", every_pair_is_written_and_needed);
    g_test_add_func("/gate/unknown", unknown_stays_unknown);
    g_test_add_func("/gate/stale", stale_entries_are_told);
    g_test_add_func("/gate/written", findings_are_written);
    g_test_add_func("/gate/bad-files", bad_files_are_refused);
    g_test_add_func("/gate/functions", entries_match_a_trace_without_functions);
    g_test_add_func("/gate/sarif/lines", sarif_lands_on_the_users_line);
    g_test_add_func("/gate/sarif/stable", sarif_results_are_stable);
    g_test_add_func("/gate/sarif/not-known", sarif_tells_what_is_not_known);
    return g_test_run();
}
