// `skew calibrate` on tables of op times and on profiles, and the built-in constants against an H200's ops.
#include "models/gpu/kernel.h"
#include "tests/support/support.h"

static const char DATA[] = SOURCE_DIR "/../shared/data/h200";

static const cJSON *family_of(const cJSON *result, const char *family) {
    return cJSON_GetObjectItem(cJSON_GetObjectItem(result, "op_families"), family);
}

static double left_out_error(const cJSON *result, const char *family) {
    return test_number(cJSON_GetObjectItem(family_of(result, family), "left_out"), "error_after_pct");
}

// A card of which the base knows nothing is recovered from its matmuls, and its other kernels follow.
static void test_other_card(void) {
    g_autoptr(SkewSystem) card = test_system("h200-sxm", "kernel.compute_efficiency=0.4 kernel.hbm_efficiency=0.5");
    g_autoptr(GString) table = g_string_new("{'skew_op_times':1}|{'op':'eager_op_on_host','us':16}|");
    for (int i = 0; i < 120; i++) {
        KernelShape shape = {SHAPE_MATMUL, .m = 1 << i % 14, 1024 * (1 + i % 9), 2048 * (1 + i % 5)};
        g_string_append_printf(table, "{'op':'mm','dtype':'bf16','m':%.0f,'n':%.0f,'k':%.0f,'us':%.0f}|", shape.m,
                               shape.n, shape.k,
                               kernel_warm_demand(card, &(KernelWork){.shape = &shape, .dtype = DTYPE_BF16}).us);
    }
    g_autofree char *path = test_quoted_file("ops.jsonl", table->str), *out = test_file("card.json", "", -1);
    g_autoptr(cJSON) result = test_skew_json(0, "calibrate %s --system h200-sxm -o %s --json", path, out);
    g_assert_cmpfloat(test_number(family_of(result, "matmul"), "error_before_pct"), >, 30);
    g_assert_cmpfloat(left_out_error(result, "matmul"), <, 3);
    g_autoptr(SkewSystem) fitted = test_system(out, NULL);
    assert_near(fitted->kernel.compute_efficiency, 0.4, 0.03);
    assert_near(fitted->kernel.hbm_efficiency, 0.5, 0.03);
    assert_near(fitted->host.scale, 2, 1e-9);
    g_assert_cmpfloat(fitted->accuracy.families[FAMILY_MATMUL].basis, ==, BASIS_MEASURED);
    g_assert_cmpfloat(fitted->accuracy.families[FAMILY_ATTENTION].basis, ==, BASIS_CARRIED);
}

static void test_profile(void) {
    g_autofree char *path = test_quoted_file(
        "profile.json",
        "{'traceEvents':[{'ph':'X','cat':'cpu_op','name':'aten::mm','pid':1,'tid':1,'ts':0,'dur':9,'args':{'External "
        "id':7,"
        "'Input type':['c10::BFloat16','c10::BFloat16'],'Input Dims':[[4096,8192],[8192,2048]]}},"
        "{'ph':'X','cat':'kernel','name':'gemm','pid':0,'tid':7,'ts':10,'dur':400,'args':{'External id':7}}]}");
    g_autoptr(cJSON) result = test_skew_json(0, "calibrate %s --system h200-sxm --json", path);
    g_assert_cmpfloat(test_number(family_of(result, "matmul"), "error_before_pct"), >, 30);
    g_assert_cmpfloat(test_number(family_of(result, "matmul"), "error_after_pct"), <, 5);
}

static void test_bad_tables(void) {
    static const char *const cases[][2] = {
        {"{'skew_op_times':2}", ":1: this skew reads tables of version 1 only"},
        {"{'skew_op_times':1}|{'op':'mm','m':1,'n':1,'us':1}", ":2: `k` is missing or wrong"},
        {"{'op':'mm','m':1,'n':1,'k':1,'us':-1}", ":1: `us` is missing or wrong"},
        {"m,n,k,time_us|1,1,1,3", ":2: `dtype` is missing or wrong"},
        {"{'op':'fft','us':1}", "no op that skew models"},
        {"op,m,n,k,dtype,us|mm,1,1,1,bf17,3", ":2: `dtype` is missing or wrong"},
        {"{'traceEvents':[{'ph':'X','cat':'kernel','name':'k','pid':0,'tid':7,'ts':1,'dur':4}]}", "record_shapes=True"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = test_quoted_file("bad", cases[i][0]);
        g_auto(Ran) ran = test_skew("calibrate %s", path);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, cases[i][1]);
    }
}

static void test_h200(void) {
    if (!g_file_test(DATA, G_FILE_TEST_IS_DIR)) {
        g_test_skip("needs ../shared/data/h200");
        return;
    }
    g_autoptr(cJSON) result = test_skew_json(0, "calibrate %s/ops.jsonl.gz --system h200-sxm --fit none --json", DATA);
    g_assert_cmpfloat(left_out_error(result, "matmul"), <, 10);
    g_assert_cmpfloat(left_out_error(result, "attention"), <, 15);
    g_assert_cmpfloat(left_out_error(result, "streaming"), <, 15);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/op-times/other-card", test_other_card);
    g_test_add_func("/op-times/profile", test_profile);
    g_test_add_func("/op-times/bad-tables", test_bad_tables);
    g_test_add_func("/op-times/h200", test_h200);
    return g_test_run();
}
