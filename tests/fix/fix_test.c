#include "sim/base/text.h"
#include "sim/check/check.h"
#include "sim/check/reference.h"
#include "sim/trace/trace.h"
#include "tests/support/support.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"
#include "tests/twin/twin.h"

#include <string.h>

#define CASES "tests/data/cases/"
#define ONE "{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':8}|{'op':'alloc','buf':'y','bytes':8}|"
#define TWO "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':8}|{'op':'alloc','buf':'y','bytes':8}|"
#define MAKE "{'op':'kernel','stream':'a','name':'make','us':100,'writes':['x'],'at':'model.py:7'}|"
#define USE "{'op':'kernel','stream':'b','name':'use','us':100,'reads':['x'],'at':'model.py:9'}|"
#define OTHER "{'op':'kernel','stream':'c','us':300,'writes':['y']}|"
#define SYNC "{'op':'device_sync'}|"

static SkewFix *fix_text(const char *text, bool prune) {
    g_autofree char *path = test_file("input.jsonl", text, -1);
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    g_autoptr(GError) error = NULL;
    SkewFix *fix = skew_fix(path, system, &(SkewFixOptions){.prune = prune}, &error);
    if (!fix)
        g_error("%s\n%s", error->message, text);
    return fix;
}

static char *write_trace(const char *quoted) {
    g_autofree char *text = test_text(quoted);
    return test_file("input.jsonl", text, -1);
}

static SkewVerdict verdict_at(const char *text, uint32_t gpus) {
    g_autoptr(SkewTrace) trace = skew_trace_parse("trace", text, NULL);
    g_assert_nonnull(trace);
    g_autoptr(SkewCheck) check = skew_check(trace, gpus, NULL);
    g_assert_nonnull(check);
    return skew_check_verdict(check);
}

// Every line of the original is still there, in order, and what is new only synchronises.
static void assert_only_adds(const char *original, const char *repaired) {
    static const char *const allowed[] = {"record",        "wait",      "event_sync",  "stream_sync",
                                          "notify",        "await",     "signal",      "wait_signal",
                                          "record_stream", "group_end", "group_start", NULL};
    g_auto(GStrv) before = g_strsplit(original, "\n", -1), after = g_strsplit(repaired, "\n", -1);
    char **next = before;
    for (char **line = after; *line; line++) {
        if (*next && g_str_equal(*line, *next)) {
            next++;
        } else if (**line) {
            g_autoptr(cJSON) added = cJSON_Parse(*line);
            g_assert_true(g_strv_contains(allowed, cJSON_GetObjectItem(added, "op")->valuestring));
        }
    }
    g_assert_null(*next);
}

// A second way to follow data: for each byte of a small buffer, the names of the writes that it holds.
typedef struct {
    const Program *program;
    GHashTable *runs;  // an op's name to how often it has run
    GHashTable *bytes; // a byte's name to a number for its writes
    GPtrArray *seen;   // char *
} Flow;

// Ops are numbered among those that touch or allocate memory, which a repair neither adds nor removes.
static uint32_t ordinal(const Program *program, const Op *op) {
    uint32_t count = 0;
    for (const Op *other = program_op(program, 0); other < op; other++)
        count += other->region_count || other->kind == OP_ALLOC;
    return count;
}

static void flow_access(Flow *flow, const Access *access, const char *who) {
    const Site *alloc = &access->buffer->alloc;
    g_autofree char *buffer =
        g_strdup_printf("%u/%u/%" G_GUINT64_FORMAT, ordinal(flow->program, alloc->op), (unsigned)alloc->rank,
                        iteration_at(flow->program, alloc->op, alloc->position));
    for (uint64_t row = 0; row < span_rows(&access->span); row++) {
        Span run = span_row(&access->span, row);
        for (uint64_t at = run.begin; at < run.end; at++) {
            char *byte = g_strdup_printf("%s+%u", buffer, (unsigned)at);
            guint held = GPOINTER_TO_UINT(g_hash_table_lookup(flow->bytes, byte));
            if (access->mode == MODE_READ)
                g_ptr_array_add(flow->seen, g_strdup_printf("%s reads %u at %s", who, held, byte));
            else
                held = g_str_hash(who) + (access->mode == MODE_ATOMIC ? held : 0);
            g_hash_table_replace(flow->bytes, byte, GUINT_TO_POINTER(held));
        }
    }
}

static char *data_flow(const char *text, bool final_too) {
    g_autoptr(SkewTrace) trace = skew_trace_parse("trace", text, NULL);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    g_autoptr(Findings) findings = findings_new(trace->program, check->plan->ranks);
    StepperOptions options = {.footprints = true, .clocks = true, .exact_homes = check->exact_homes};
    g_autoptr(Reference) reference = reference_new(check->plan, &options, findings, NULL);
    g_autoptr(GHashTable) runs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) bytes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) seen = g_ptr_array_new_with_free_func(g_free);
    Flow flow = {trace->program, runs, bytes, seen};
    for (const Node *node = NULL; reference_next(reference, &node, NULL) && node;) {
        const Site *site = &node->site;
        char *op = g_strdup_printf("%u/%u/%d%d", ordinal(trace->program, site->op), (unsigned)site->rank,
                                   (int)site->on_host, (int)site->early);
        guint run = GPOINTER_TO_UINT(g_hash_table_lookup(runs, op));
        g_autofree char *who = g_strdup_printf("%s#%u", op, run);
        g_hash_table_replace(runs, op, GUINT_TO_POINTER(run + (node->footprint != NULL)));
        for (uint32_t i = 0; node->footprint && i < node->footprint->count; i++)
            flow_access(&flow, &node->footprint->accesses[i], who);
    }
    GHashTableIter all;
    g_hash_table_iter_init(&all, bytes);
    for (void *byte = NULL, *held = NULL; final_too && g_hash_table_iter_next(&all, &byte, &held);)
        g_ptr_array_add(seen, g_strdup_printf("%s holds %u", (char *)byte, GPOINTER_TO_UINT(held)));
    g_ptr_array_sort(seen, compare_texts);
    g_ptr_array_add(seen, NULL);
    return g_strjoinv("\n", (char **)seen->pdata);
}

static void assert_same_data(const char *original, const char *changed) {
    bool final_too = !strstr(original, "\"free\"");
    g_autofree char *meant = data_flow(original, final_too), *got = data_flow(changed, final_too);
    if (!g_str_equal(meant, got))
        g_error("the data differ:\n%s", changed);
}

static void assert_twin_agrees(const char *text) {
    g_autoptr(Twin) twin = twin_new(text, RULE_NONE);
    if (!twin->gave_up && twin_verdict(twin) == SKEW_FAULTY)
        g_error("the twin finds a fault in:\n%s", text);
}

static void test_data_flow_can_differ(void) {
    g_autofree char *one = test_text(ONE MAKE USE),
                    *other = test_text(ONE "{'op':'wait_signal','stream':'a','flag':'f'}|" MAKE USE
                                           "{'op':'signal','stream':'b','flag':'f'}");
    g_autofree char *meant = data_flow(one, true), *got = data_flow(other, true);
    g_assert_cmpstr(meant, !=, got);
}

static void test_cases(void) {
    static const char *const folders[] = {"founding", "reports", "rules"};
    uint32_t repaired = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *folder = g_strconcat(CASES, folders[i], NULL);
        g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
        for (const char *name = NULL; (name = g_dir_read_name(dir));) {
            g_autofree char *path = g_build_filename(folder, name, NULL), *text = test_contents(path);
            g_autoptr(SkewFix) fix = fix_text(text, false);
            if (strstr(text, "# expect: clean"))
                g_assert_cmpstr(skew_fix_trace(fix), ==, text);
            if (strstr(text, "# expect: race") && !skew_fix_trace(fix))
                g_error("%s has no repair", name);
            if (!skew_fix_trace(fix))
                continue;
            repaired += strstr(text, "# expect: race") != NULL;
            assert_only_adds(text, skew_fix_trace(fix));
            g_assert_cmpint(verdict_at(skew_fix_trace(fix), 0), ==, SKEW_CLEAN);
        }
    }
    g_assert_cmpuint(repaired, >=, 28);
}

static void test_founding_repair(void) {
    g_autofree char *out = test_file("out.jsonl", "", -1);
    g_autoptr(cJSON) fix = test_skew_json(0, "fix " CASES "founding/xla-19555.no-sync.jsonl -o %s --json", out);
    g_autoptr(cJSON) upstream = test_skew_json(0, "run " CASES "founding/xla-19555.events-both.jsonl --json");
    g_autoptr(cJSON) run = test_skew_json(0, "run %s --json", out);
    g_assert_cmpfloat(test_number(run, "time_us"), <=, 1.01 * test_number(upstream, "time_us"));
    g_assert_cmpfloat(test_number(run, "time_us"), ==, test_number(fix, "time_us_after"));
    g_autofree char *text = test_contents(out);
    g_assert_null(strstr(text, "\"rank\""));
    for (uint32_t gpus = 1; gpus <= 16; gpus++)
        g_assert_cmpint(verdict_at(text, gpus), ==, SKEW_CLEAN);
}

static void test_xla_dump(void) {
    g_auto(Ran) ran = test_skew("fix tests/data/xla/jax-0.10.2/cm_loop --xla-permute memcpy -o -");
    g_assert_cmpint(ran.status, ==, 0);
    assert_contains(ran.out, "\"repeat\"");
    assert_contains(ran.err, "dump.py:");
    g_assert_cmpint(verdict_at(ran.out, 0), ==, SKEW_CLEAN);
}

static void test_two_gpus_stand_for_any(void) {
    g_autofree char *text = test_text(TWO "{'op':'repeat','count':3}|" MAKE
                                          "{'op':'memcpy','src':{'buf':'x','gpu':'-1'},'dst':'y'}|{'op':'end'}|");
    g_autoptr(SkewFix) fix = fix_text(text, false);
    assert_same_data(text, skew_fix_trace(fix));
    for (uint32_t gpus = 2; gpus <= 9; gpus++)
        g_assert_cmpint(verdict_at(skew_fix_trace(fix), gpus), ==, SKEW_CLEAN);
}

// The write is held up, so the later read comes first in reference order, and must go on seeing no write.
static void test_against_line_order(void) {
    g_autofree char *text = test_text(ONE "{'op':'wait_signal','stream':'a','flag':'go'}|" MAKE USE
                                          "{'op':'signal','stream':'c','flag':'go'}|");
    g_autoptr(SkewFix) fix = fix_text(text, false);
    g_assert_cmpint(skew_fix_verdict(fix), ==, SKEW_CLEAN);
    assert_same_data(text, skew_fix_trace(fix));
}

static void test_text_is_kept(void) {
    g_autofree char *text =
        test_text("# a comment|{'skew':1, 'ranks':1}||{'op':'alloc','buf':'x','bytes':8,'x_id':1e0}|"
                  "{'op':'record','event':'fix1'}|" MAKE "  # another|" USE);
    g_autoptr(SkewFix) fix = fix_text(text, false);
    assert_only_adds(text, skew_fix_trace(fix));
    assert_contains(skew_fix_trace(fix), "\"event\":\"fix_1\"");
}

static void test_report(void) {
    g_autofree char *path = write_trace(ONE MAKE USE USE SYNC);
    g_auto(Ran) ran = test_skew("fix %s", path);
    g_assert_cmpint(ran.status, ==, 0);
    static const char *const parts[] = {"after input.jsonl:4 make (model.py:7)", "cudaEventRecord(fix1, a)",
                                        "before input.jsonl:5 use (model.py:9)", "cudaStreamWaitEvent(b, fix1)",
                                        "b.wait_stream(a)"};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        assert_contains(ran.out, parts[i]);
    g_autoptr(cJSON) json = test_skew_json(0, "fix %s --json", path);
    g_assert_cmpfloat(test_number(json, "added"), ==, 2);
    g_assert_cmpfloat(test_number(json, "removed"), ==, 0);
    assert_near(test_number(json, "time_us_after") - test_number(json, "time_us_before"), 100, 0.1);
}

static void test_no_repair(void) {
    static const char *const cases[][2] = {
        {ONE "{'op':'free','buf':'x'}|" USE, "Move the `free`"},
        {TWO "{'op':'kernel','us':1,'writes':['x'],'reads':[{'buf':'x','gpu':'+1'}]}", "Change the kernel"},
        {TWO "{'op':'group_start'}|{'op':'send','src':'x','peer':'+1'}|{'op':'recv','dst':'x','peer':'-1'}|{'op':'"
             "group_end'}",
         "Give them separate buffers"},
        {ONE "{'op':'wait_signal','flag':'f'}", "deadlock"},
        {TWO "{'op':'all_reduce','rank':0,'bytes':8}|{'op':'all_reduce','rank':1,'bytes':16}", "mismatch"},
        {ONE "{'op':'capture_begin','stream':'a','graph':'g'}|" SYNC "{'op':'capture_end','stream':'a'}",
         "capture fault"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = write_trace(cases[i][0]), *out = g_strconcat(path, ".out", NULL);
        g_auto(Ran) ran = test_skew("fix %s -o %s", path, out);
        g_assert_cmpint(ran.status, ==, 1);
        assert_contains(ran.out, cases[i][1]);
        g_assert_false(g_file_test(out, G_FILE_TEST_EXISTS));
        g_autoptr(cJSON) json = test_skew_json(1, "fix %s --json", path);
        g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(json, "unrepaired")), >, 0);
    }
}

static void test_incomplete_and_guessed(void) {
    g_autofree char *path =
        write_trace("{'skew':1,'ranks':1,'complete':false}|{'op':'alloc','buf':'x','bytes':8}|" MAKE USE);
    g_auto(Ran) repaired = test_skew("fix %s -o -", path), pruned = test_skew("fix %s --prune", path);
    g_assert_cmpint(repaired.status, ==, 3);
    assert_contains(repaired.out, "\"complete\":false");
    g_assert_cmpint(pruned.status, ==, 2);
    assert_contains(pruned.err, "incomplete");

    // Only the guess makes this wait needed.
    g_autofree char *text =
        test_text(ONE "{'op':'kernel','stream':'a','us':9,'writes':[{'buf':'x','guessed':true}]}|"
                      "{'op':'record','stream':'a','event':'e'}|{'op':'wait','stream':'b','event':'e'}|"
                      "{'op':'kernel','stream':'b','us':9,'reads':[{'buf':'x','offset':4}]}|" SYNC);
    g_autoptr(SkewFix) fix = fix_text(text, true);
    g_assert_cmpstr(skew_fix_trace(fix), ==, text);
}

static void assert_pruned(const char *quoted, const char *expected) {
    g_autofree char *text = test_text(quoted), *wanted = test_text(expected);
    g_autoptr(SkewFix) fix = fix_text(text, true);
    g_assert_cmpstr(skew_fix_trace(fix), ==, wanted);
}

#define JOIN "{'op':'record','stream':'c','event':'e'}|{'op':'wait','stream':'a','event':'e'}|"
#define FINISH "{'op':'stream_sync','stream':'a'}|"

static void test_prune(void) {
    assert_pruned(ONE MAKE SYNC MAKE SYNC, ONE MAKE MAKE SYNC);
    assert_pruned(ONE OTHER JOIN MAKE SYNC, ONE OTHER MAKE SYNC);
    assert_pruned(ONE MAKE FINISH SYNC, ONE MAKE SYNC);
    assert_pruned(ONE OTHER MAKE JOIN FINISH, ONE OTHER MAKE JOIN FINISH);
    assert_pruned(ONE "{'op':'kernel','us':9}|" SYNC, ONE "{'op':'kernel','us':9}|" SYNC);
    assert_pruned(ONE "{'op':'repeat','count':9}|" MAKE SYNC "{'op':'end'}|",
                  ONE "{'op':'repeat','count':9}|" MAKE "{'op':'end'}|" SYNC);
    assert_pruned(TWO MAKE "{'op':'barrier','rank':0}|{'op':'barrier','rank':1}|" MAKE SYNC, TWO MAKE MAKE SYNC);
    assert_pruned(ONE OTHER MAKE SYNC USE SYNC, ONE OTHER MAKE
                  "{'op':'record','stream':'a','event':'fix1'}|{'op':'wait','stream':'b','event':'fix1'}|" USE SYNC);
}

static void test_prune_ranks_by_cost(void) {
    g_autofree char *path = write_trace(ONE MAKE FINISH MAKE OTHER SYNC "{'op':'host','us':1000}|" SYNC);
    g_autoptr(cJSON) json = test_skew_json(0, "fix %s --prune --json", path);
    g_assert_cmpfloat(test_number(json, "removed"), ==, 2);
    const cJSON *first = cJSON_GetObjectItem(json, "changes")->child;
    g_assert_cmpfloat(test_number(first, "line"), ==, 8);
    assert_near(test_number(first, "cost_us"), 300, 0.1);
    assert_near(test_number(first->next, "cost_us"), 100, 0.15);
    g_auto(Ran) ran = test_skew("fix %s --prune", path);
    assert_contains(ran.out, "recorded path only");
}

static void test_many_findings(void) {
    g_autoptr(GString) text = g_string_new("{\"skew\":1,\"ranks\":2}\n");
    for (int i = 0; i < 300; i++)
        g_string_append_printf(text,
                               "{\"op\":\"alloc\",\"buf\":\"g%d\",\"bytes\":1024}\n"
                               "{\"op\":\"kernel\",\"us\":50,\"writes\":[\"g%d\"]}\n"
                               "{\"op\":\"all_reduce\",\"stream\":\"comm\",\"src\":\"g%d\",\"dst\":\"g%d\"}\n",
                               i, i, i, i);
    g_autofree char *path = test_file("flat.jsonl", text->str, -1);
    g_autoptr(cJSON) json = test_skew_json(0, "fix %s --json", path);
    g_assert_cmpfloat(test_number(json, "added"), ==, 600);
}

static bool is_racy(const char *text) {
    g_autoptr(SkewTrace) trace = skew_trace_parse("trace", text, NULL);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    bool racy = false;
    for (size_t i = 0; skew_check_finding(check, i); i++)
        racy |= skew_check_finding(check, i)->hazard != NULL;
    return racy;
}

static void test_random_repairs(void) {
    uint32_t racy = 0, repaired = 0;
    for (uint64_t seed = 0; racy < (g_test_thorough() ? 1000 : seeds_count(60)); seed++) {
        g_autofree char *text =
            random_trace(seed, RANDOM_ALL & ~(RANDOM_FAULTS | RANDOM_GUESSES | RANDOM_VALUES | RANDOM_WIDE));
        if (!is_racy(text))
            continue;
        racy++;
        g_autoptr(SkewFix) fix = fix_text(text, false);
        if (!skew_fix_trace(fix)) {
            g_test_message("seed %" G_GUINT64_FORMAT " has no repair", seed);
            continue;
        }
        repaired++;
        g_assert_cmpint(verdict_at(skew_fix_trace(fix), 0), ==, SKEW_CLEAN);
        assert_twin_agrees(skew_fix_trace(fix));
        assert_only_adds(text, skew_fix_trace(fix));
        assert_same_data(text, skew_fix_trace(fix));
    }
    g_test_message("repaired %u of %u", repaired, racy);
    g_assert_cmpuint(repaired, >=, racy * 9 / 10);
}

static void test_random_prunes(void) {
    uint32_t shortened = 0, seeds = g_test_thorough() ? 200 : 9;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        g_autofree char *text = random_trace(seed, RANDOM_CAREFUL | RANDOM_ABSOLUTE | RANDOM_THREADS |
                                                       RANDOM_LIFETIMES | RANDOM_GRAPHS | RANDOM_EARLY_READS);
        if (verdict_at(text, 0) != SKEW_CLEAN)
            continue;
        g_autoptr(SkewFix) fix = fix_text(text, true);
        shortened += strlen(skew_fix_trace(fix)) < strlen(text);
        g_assert_cmpint(verdict_at(skew_fix_trace(fix), 0), ==, SKEW_CLEAN);
        assert_twin_agrees(skew_fix_trace(fix));
        assert_same_data(text, skew_fix_trace(fix));
    }
    g_assert_cmpuint(shortened, >=, seeds / 3);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/fix/data-flow-can-differ", test_data_flow_can_differ);
    g_test_add_func("/fix/cases", test_cases);
    g_test_add_func("/fix/founding-repair", test_founding_repair);
    g_test_add_func("/fix/xla-dump", test_xla_dump);
    g_test_add_func("/fix/two-gpus-stand-for-any", test_two_gpus_stand_for_any);
    g_test_add_func("/fix/against-line-order", test_against_line_order);
    g_test_add_func("/fix/text-is-kept", test_text_is_kept);
    g_test_add_func("/fix/report", test_report);
    g_test_add_func("/fix/no-repair", test_no_repair);
    g_test_add_func("/fix/incomplete-and-guessed", test_incomplete_and_guessed);
    g_test_add_func("/fix/prune", test_prune);
    g_test_add_func("/fix/prune-ranks-by-cost", test_prune_ranks_by_cost);
    g_test_add_func("/fix/many-findings", test_many_findings);
    g_test_add_func("/fix/random-repairs", test_random_repairs);
    g_test_add_func("/fix/random-prunes", test_random_prunes);
    return g_test_run();
}
