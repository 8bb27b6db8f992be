// `skew compare` and `skew calibrate`, on results that are all synthetic.
#include "models/system/keys.h"
#include "sim/measure/compare.h"
#include "tests/support/support.h"

#include <math.h>
#include <string.h>

#define TRACE SOURCE_DIR "/tests/data/hw/pipeline.jsonl"
#define RESULT SOURCE_DIR "/tests/data/hw/pipeline.synthetic.json"
#define INCIDENT(kind, buffer)                                                                                         \
    "{'outcome':'wrong','incidents':[{'kind':'" kind "','line':9,'buffer':'" buffer "','message':'it was bad'}]}"

// The fixture, with the members of `changes` in place of its own.
static char *changed(const char *changes) {
    g_autofree char *text = NULL, *patch = test_text(changes);
    g_assert_true(g_file_get_contents(RESULT, &text, NULL, NULL));
    g_autoptr(cJSON) json = cJSON_Parse(text), members = cJSON_Parse(patch);
    for (const cJSON *member = members->child; member; member = member->next) {
        cJSON_DeleteItemFromObject(json, member->string);
        cJSON_AddItemToObject(json, member->string, cJSON_Duplicate(member, true));
    }
    char *printed = cJSON_Print(json), *path = test_file("result.json", printed, -1);
    cJSON_free(printed);
    return path;
}

typedef struct {
    SkewTrace *trace;
    SkewMeasurement *measurement;
    SkewComparison *comparison;
    GError *error;
} Compared;

static void compared_clear(Compared *compared) {
    skew_comparison_free(compared->comparison);
    skew_measurement_free(compared->measurement);
    skew_trace_free(compared->trace);
    g_clear_error(&compared->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Compared, compared_clear)

// `trace` is the fixture's if it is NULL.
static Compared compare(const char *trace, const char *changes) {
    g_autofree char *path = changed(changes);
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    Compared compared = {trace ? test_trace(trace) : skew_trace_open(TRACE, NULL, NULL)};
    compared.measurement = skew_measurement_open(path, &compared.error);
    if (compared.measurement)
        compared.comparison = skew_compare(compared.trace, compared.measurement, system, NULL, &compared.error);
    return compared;
}

static void test_errors(void) {
    g_autoptr(cJSON) run = test_skew_json(0, "run " TRACE " --json"),
                     json = test_skew_json(0, "compare " TRACE " " RESULT " --json");
    g_assert_cmpfloat_with_epsilon(test_number(json, "error_pct"), (test_number(run, "time_us") / 2500 - 1) * 100,
                                   1e-6);
    g_assert_cmpstr(cJSON_GetObjectItem(cJSON_GetObjectItem(json, "hardware"), "source")->valuestring, ==, "synthetic");
    const cJSON *ops = cJSON_GetObjectItem(json, "ops"), *op = NULL;
    double sum = 0;
    cJSON_ArrayForEach(op, ops) {
        sum += fabs(test_number(op, "simulated_us") / test_number(op, "hardware_us") - 1);
    }
    assert_near(test_number(json, "op_error_pct"), 100 * sum / 4, 1e-6);
    g_assert_cmpstr(cJSON_GetObjectItem(ops->child, "name")->valuestring, ==, "upload");
    assert_near(test_number(ops->child, "simulated_us"), 67108864 / (63e3 * 0.87), 0.1);
    g_assert_cmpfloat(test_number(cJSON_GetArrayItem(ops, 3), "error_pct"), ==, 0);

    g_auto(Ran) ran = test_skew("compare " TRACE " " RESULT);
    assert_contains(ran.out, "synthetic result: it is from no GPU");
    assert_contains(ran.out, "2.5 ms synthetic: an error of");
    assert_contains(ran.out, "\nagree:");
    g_assert_null(strstr(ran.out, "measured"));
}

static void test_unjudged(void) {
    const struct {
        const char *changes, *why;
        uint32_t judged;
    } cases[] = {
        {"{'devices':['one']}", "ranks shared a device", 2},
        {"{'collectives':'ring'}", "ring stood in", 3},
        {"{'ops':[{'line':9,'work':'device_copy','us':1,'resized':true},{'line':8,'work':'event'}]}", "resized", 0},
        {"{'ops':[{'line':8,'work':'kernel','us':1,'finely_cut':true}]}", "cut so finely", 0},
        {"{'ops':[{'line':4,'work':'kernel','us':1}]}", "did not get there", 0},
        {"{'outcome':'hang','runs':0,'ops':[]}", "no run ended", 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Compared) compared = compare(NULL, cases[i].changes);
        assert_contains(compared.comparison->total_unjudged, cases[i].why);
        g_assert_cmpuint(compared.comparison->judged, ==, cases[i].judged);
    }
    g_autofree char *path = changed("{'devices':['one'],'collectives':'ring','scale':4}");
    g_autoptr(cJSON) json = test_skew_json(0, "compare " TRACE " %s --json", path);
    g_assert_null(cJSON_GetObjectItem(json, "error_pct"));
    g_auto(Ran) ran = test_skew("compare " TRACE " %s", path);
    assert_contains(ran.out, "not judged, since ranks shared a device");
    assert_contains(ran.out, "scaled down by up to 4 times");
}

static void test_outcomes(void) {
#define X "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':8}|{'op':'alloc','buf':'y','bytes':8}|"
#define RACE "{'op':'view','buf':'v','of':'x'}|{'op':'memset','stream':'s','dst':'x'}|{'op':'memset','dst':'x'}|"
#define ON_Y "{'ops':[],'outcome':'wrong','incidents':[{'kind':'final_data','line':3,'buffer':'y','message':'bad'}]}"
#define HANG "{'ops':[],'outcome':'hang','stuck':[{'line':4,'message':'stuck'}]}"
#define ERROR "{'ops':[],'outcome':'error','error':'it failed'}"
    const struct {
        const char *trace, *changes;
        bool agrees;
    } cases[] = {
        {NULL, INCIDENT("wrong_data", "input"), true},
        {NULL, INCIDENT("final_data", "out"), true},
        {NULL, INCIDENT("wrong_data", "grad"), false},
        {NULL, INCIDENT("wrong_data", "batch"), false},
        {NULL, INCIDENT("wrong_data", "unheard of"), false},
        {NULL, INCIDENT("after_free", "input"), false},
        {X RACE "{'op':'all_reduce','src':'v','dst':'y'}", ON_Y, true},
        {X RACE "{'op':'kernel','us':1,'reads':['v'],'writes':['y']}", ON_Y, false},
        {X "{'op':'free','stream':'s','buf':'x'}|{'op':'memset','dst':'x'}", ON_Y, true},
        {X "{'op':'memset','dst':'y'}", ON_Y, false},
        {X "{'op':'wait_signal','flag':'f'}", HANG, true},
        {X "{'op':'memset','dst':'y'}", HANG, false},
        {X "{'op':'capture_begin','stream':'s','graph':'g'}|{'op':'device_sync'}|{'op':'capture_end','stream':'s'}",
         ERROR, true},
        {X "{'op':'memset','dst':'y'}", ERROR, false}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Compared) compared = compare(cases[i].trace, cases[i].changes);
        g_assert_no_error(compared.error);
        if (skew_comparison_agrees(compared.comparison) != cases[i].agrees)
            g_error("case %zu", i);
    }
    g_autofree char *path = changed(INCIDENT("wrong_data", "grad"));
    g_auto(Ran) ran = test_skew("compare " TRACE " %s", path);
    g_assert_cmpint(ran.status, ==, 1);
    assert_contains(ran.out, "disagree: the check did not predict that\n  it was bad");
}

static void test_delays(void) {
    g_auto(Compared) plain = compare(NULL, "{}"),
                     delayed = compare(NULL, "{'stretch':100,'delays':[{'line':8,'at':'end','us':10}]}");
    assert_near(skew_run_time_us(delayed.comparison->run), skew_run_time_us(plain.comparison->run) + 1000, 1e-3);
}

static void test_bad_files(void) {
    const char *const cases[][2] = {
        {"{'source':'virtual'}", "virtual device of `skew record`, where nothing runs, so it is no measurement"},
        {"{'virtual':true}", "no measurement"},
        {"{'skew_hw':2}", "format version 2, and this skew reads version 1"},
        {"{'source':'gpu'}", "`digest` is not a string"},
        {"{'source':'rumour'}", "`source` is not one of gpu, virtual, synthetic"},
        {"{'digest':'other'}", "whose lines differ"},
        {"{'gpus':0}", "`gpus` is not a whole number from 1"},
        {"{'gpus':1}", "`devices` is not"},
        {"{'devices':[7]}", "a list of strings"},
        {"{'time_us':-1}", "`time_us` is not a time"},
        {"{'times_us':['x']}", "`times_us` is not"},
        {"{'wrong_runs':1}", "`outcome` is not what the runs and the incidents say"},
        {"{'outcome':'wrong'}", "`outcome` is not"},
        {"{'ops':[{'line':7,'work':'kernel','us':1},{'line':7,'rank':2}]}", "`rank` of `ops`[1] is not"},
        {"{'ops':[3]}", "`line` of `ops`[0]"},
        {"{'ops':[{'line':99,'work':'kernel','us':1}]}", "it times line 99"},
        {"{'delays':[{'line':8}]}", "a delay needs `at`"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Compared) compared = compare(NULL, cases[i][0]);
        g_assert_null(compared.comparison);
        assert_contains(compared.error->message, cases[i][1]);
    }
    g_auto(Ran) swapped = test_skew("compare " RESULT " " TRACE), lone = test_skew("compare " TRACE);
    g_assert_cmpint(swapped.status + lone.status, ==, 4);
    assert_contains(swapped.err, "this is no result of `skew hw`");
    assert_contains(lone.err, "takes two inputs");
}

// Ops of a machine with known constants, by the formulas that the manual gives. Those that were not alone are slower.
static char *known_machine(const char *devices) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(
        text,
        "{'devices':[%s],'ops':[{'line':1,'work':'kernel','us':9,'call_us':4},{'line':1,'work':'event','call_us':1.2},"
        "{'line':1,'work':'graph_launch','call_us':7}",
        devices);
    for (unsigned power = 12; power <= 30; power += 3) {
        unsigned bytes = 1U << power;
        const struct {
            const char *work;
            double us, call_us;
        } ops[] = {{"memset", 2 + bytes / (3352e3 * 0.7), 1},
                   {"device_copy", 2 + 2.0 * bytes / (3352e3 * 0.7), 1},
                   {"pinned_copy", 6 + bytes / (63e3 * 0.4), 1},
                   {"peer_copy", 6 + bytes / (450e3 * 0.5), 1},
                   {"staged_copy", 1, 4 + bytes / 6e3}};
        for (size_t i = 0; i < 2 * G_N_ELEMENTS(ops); i++)
            g_string_append_printf(text, ",{'line':1,'work':'%s','bytes':%u,'us':%f,'call_us':%f,'alone':%s}",
                                   ops[i / 2].work, bytes, ops[i / 2].us * (i % 2 ? 3 : 1), ops[i / 2].call_us,
                                   i % 2 ? "false" : "true");
    }
    return changed(g_string_append(text, "]}")->str);
}

static void test_calibrate(void) {
    g_autofree char *path = known_machine("'a','b'"), *saved = test_file("fitted.json", "", 0), *text = NULL;
    g_autoptr(cJSON) json = test_skew_json(0, "calibrate %s -o %s --json", path, saved);
    g_assert_cmpfloat(test_number(json, "error_before_pct"), >, 30);
    g_assert_cmpfloat(test_number(json, "error_after_pct"), <, 3);
    g_autoptr(SkewSystem) system = test_system(saved, ""), base = test_system(NULL, "");
    const struct {
        const char *key;
        double value;
    } fitted[] = {{"host.launch_us", 4},         {"host.call_us", 1.2},          {"host.graph_launch_us", 7},
                  {"host.copy_gb_per_s", 6},     {"kernel.least_us", 2},         {"kernel.hbm_efficiency", 0.7},
                  {"pcie.copy_efficiency", 0.4}, {"nvlink.copy_efficiency", 0.5}};
    for (size_t i = 0; i < G_N_ELEMENTS(fitted); i++)
        assert_near(key_get(key_find(fitted[i].key, NULL), system), fitted[i].value, 0.03);
    g_assert_cmpmem(&system->nccl, sizeof system->nccl, &base->nccl, sizeof base->nccl);
    g_assert_cmpmem(&system->measured, sizeof system->measured, &base->measured, sizeof base->measured);
    g_assert_true(g_file_get_contents(saved, &text, NULL, NULL));
    assert_contains(text, "result.json (synthetic)");
}

// The timing kernels' cost is no part of a copy's setup, whether the result has taken it out or not.
static void test_calibrate_copy_setup(void) {
    g_autoptr(SkewSystem) base = test_system(NULL, "");
    for (int measured = 0; measured <= 1; measured++) {
        g_autoptr(GString) text = g_string_new(measured ? "{'handover_us':7,'ops':[" : "{'ops':[");
        for (unsigned power = 12; power <= 28; power += 4)
            g_string_append_printf(text, "%s{'line':1,'work':'pinned_copy','bytes':%u,'us':%f,'alone':true}",
                                   power > 12 ? "," : "", 1U << power, 12.5 + (1U << power) / (63e3 * 0.4));
        g_autofree char *path = changed(g_string_append(text, "]}")->str), *saved = test_file("fitted.json", "", 0);
        g_auto(Ran) ran = test_skew("calibrate %s -o %s", path, saved);
        g_autoptr(SkewSystem) system = test_system(saved, "");
        assert_near(key_get(key_find("pcie.copy_efficiency", NULL), system), 0.4, 0.03);
        if (measured)
            g_assert_cmpfloat(system->comm.copy_setup_us, >, 10);
        else
            assert_near(system->comm.copy_setup_us, base->comm.copy_setup_us, 0.1);
        g_assert_cmpint(strstr(ran.err, "the timing kernels' own cost") == NULL, ==, measured);
    }
}

static void test_calibrate_less(void) {
    g_autofree char *shared = known_machine("'a'");
    g_autoptr(cJSON) json = test_skew_json(0, "calibrate %s --set host.call_us=2 --json", shared);
    const cJSON *fitted = cJSON_GetObjectItem(json, "fitted");
    g_assert_nonnull(cJSON_GetObjectItem(fitted, "pcie.copy_efficiency"));
    g_assert_null(cJSON_GetObjectItem(fitted, "nvlink.copy_efficiency"));
    g_assert_null(cJSON_GetObjectItem(fitted, "host.call_us"));
    g_auto(Ran) named = test_skew("calibrate %s --fit comm.copy_setup_us", shared);
    assert_contains(named.out, "pinned copy");
    assert_contains(named.err, "is synthetic, and no measurement");
    const char *const refused[][2] = {{"{'ops':[]}", "times no launch"}, {"{'source':'virtual'}", "no measurement"}};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        g_autofree char *path = changed(refused[i][0]);
        g_auto(Ran) ran = test_skew("calibrate %s", path);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, refused[i][1]);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/compare/errors", test_errors);
    g_test_add_func("/compare/unjudged", test_unjudged);
    g_test_add_func("/compare/outcomes", test_outcomes);
    g_test_add_func("/compare/delays", test_delays);
    g_test_add_func("/compare/bad-files", test_bad_files);
    g_test_add_func("/compare/calibrate", test_calibrate);
    g_test_add_func("/compare/calibrate-copy-setup", test_calibrate_copy_setup);
    g_test_add_func("/compare/calibrate-less", test_calibrate_less);
    return g_test_run();
}
