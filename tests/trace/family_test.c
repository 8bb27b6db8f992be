// A line on a family of communicators means what the lines for each of its communicators do.
#include "tests/support/support.h"

#define HEAD "{'skew':1,'ranks':6}|{'op':'alloc','buf':'x','bytes':1048576}|{'op':'alloc','buf':'y','bytes':1048576}|"
#define FAMILY HEAD "{'op':'comm','comm':'f','ranks':[0,2,4,5,3,1],'size':3}|{'op':'comm','comm':'c','ranks':[0,5]}|"
#define PLAIN HEAD "{'op':'comm','comm':'a','ranks':[0,2,4]}|{'op':'comm','comm':'b','ranks':[5,3,1]}|"

static double clean_time_us(const char *text) {
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewTrace) trace = test_trace(text);
    g_autoptr(SkewSystem) system = test_system(NULL, "node.gpus=4");
    g_autoptr(SkewCheck) check = skew_check(trace, 0, &error);
    g_autoptr(SkewRun) run = check ? skew_run(trace, system, NULL, &error) : NULL;
    g_assert_no_error(error);
    g_autofree char *found = test_findings(check);
    g_assert_cmpstr(found, ==, "clean");
    return skew_run_time_us(run);
}

static void test_same_as_plain(void) {
    static const char *const twins[][2] = {
        {FAMILY "{'op':'broadcast','comm':'f','root':0,'src':'x','dst':'x'}",
         PLAIN "{'op':'broadcast','comm':'a','root':0,'src':'x','dst':'x'}|"
               "{'op':'broadcast','comm':'b','root':5,'src':'x','dst':'x'}"},
        {FAMILY "{'op':'kernel','class':'c','us':70}|{'op':'all_reduce','comm':'f','src':'x','dst':'y'}",
         PLAIN "{'op':'kernel','rank':[0,5],'us':70}|{'op':'all_reduce','comm':'a','src':'x','dst':'y'}|"
               "{'op':'all_reduce','comm':'b','src':'x','dst':'y'}"},
        {FAMILY "{'op':'send','class':'c','comm':'f','peer':'-1','pair':true,'src':'x'}|"
                "{'op':'recv','rank':[1,4],'comm':'f','peer':0,'pair':true,'dst':'x'}",
         HEAD
         "{'op':'comm','comm':'a','ranks':[0,4]}|{'op':'comm','comm':'b','ranks':[5,1]}|"
         "{'op':'send','rank':0,'comm':'a','peer':4,'src':'x'}|{'op':'send','rank':5,'comm':'b','peer':1,'src':'x'}|"
         "{'op':'recv','rank':4,'comm':'a','peer':0,'dst':'x'}|{'op':'recv','rank':1,'comm':'b','peer':5,'dst':'x'}"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(twins); i++)
        g_assert_cmpfloat(clean_time_us(twins[i][0]), ==, clean_time_us(twins[i][1]));
    g_assert_cmpfloat(clean_time_us(FAMILY "{'op':'group_start'}|{'op':'send','comm':'f','peer':'+1','src':'x'}|"
                                           "{'op':'recv','comm':'f','peer':'+2','dst':'y'}|{'op':'group_end'}"),
                      >, 0);
}

static void test_one_finding_and_its_repair(void) {
    g_autofree char *path =
        test_quoted_file("family.jsonl", FAMILY "{'op':'all_reduce','comm':'f','stream':'s','src':'x',"
                                                "'dst':'x'}|{'op':'kernel','us':1,'reads':['x']}");
    g_autoptr(cJSON) report = test_skew_json(1, "check --json %s", path);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(report, "findings")), ==, 1);
    g_auto(Ran) words = test_skew("check %s", path);
    assert_contains(words.out, "all 6 ranks");
    g_autofree char *fixed = test_file("fixed.jsonl", "", -1);
    g_auto(Ran) repair = test_skew("fix %s -o %s", path, fixed), again = test_skew("check %s", fixed);
    g_assert_cmpint(repair.status, ==, 0);
    g_assert_cmpint(again.status, ==, 0);
}

static void test_refusals(void) {
    static const char *const cases[][2] = {
        {HEAD "{'op':'comm','comm':'f','ranks':[0,1,2],'size':2}", "whole communicators of 2"},
        {FAMILY "{'op':'comm','comm':'f','ranks':[0,1,2,3,4,5],'size':2}", "a family is declared once"},
        {FAMILY "{'op':'send','comm':'f','peer':3,'src':'x'}", "no place 3"},
        {FAMILY "{'op':'send','comm':'c','peer':5,'pair':true,'src':'x'}", "`pair` is for a family"},
        {FAMILY "{'op':'barrier','comm':'f','gpu':1}", "leave out `gpu`"},
        {FAMILY "{'op':'kernel','rank':0,'class':'c'}", "both say who"},
        {FAMILY "{'op':'kernel','class':'d'}", "unknown communicator `d`"},
        {HEAD "{'op':'comm','comm':'f','ranks':[0,1],'size':1}|{'op':'barrier','comm':'f','rank':2}",
         "rank 2 is in no communicator of `f`"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = test_quoted_file("bad.jsonl", cases[i][0]);
        g_autoptr(GError) error = NULL;
        g_assert_null(skew_trace_open(path, NULL, &error));
        assert_contains(error->message, cases[i][1]);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/family/same-as-plain", test_same_as_plain);
    g_test_add_func("/family/one-finding-and-its-repair", test_one_finding_and_its_repair);
    g_test_add_func("/family/refusals", test_refusals);
    return g_test_run();
}
