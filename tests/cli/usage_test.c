// What scripts rely on: exit statuses, JSON keys, which stream gets what, and the same bytes each time.
#include "tests/support/support.h"

#include <string.h>

#define LATENT "traces/latent-race.jsonl"

static void statuses_and_messages(void) {
    const struct {
        const char *arguments;
        int status;
        const char *out, *err;
    } cases[] = {
        {"", 2, "", "Usage: skew COMMAND"},
        {"--help", 0, "explore", ""},
        {"--version", 0, "skew " SKEW_VERSION, ""},
        {"run --help", 0, "Examples:", ""},
        {"chek", 2, "", "did you mean `check`?"},
        {"check", 2, "", "takes one input"},
        {"check missing.jsonl", 2, "", "missing.jsonl: cannot open it"},
        {"check docs", 2, "", "the folder holds no"},
        {"check tests/data/xla/jax-0.10.2/cm_unrolled --recorded-on a100-sxm", 2, "", "applies to a PyTorch profile"},
        {"check " LATENT " --gpu 4", 2, "", "did you mean `--gpus`?"},
        {"check " LATENT " --gpus 0", 2, "", "a whole number"},
        {"check " LATENT " --gpus 1000000", 2, "", "limit of 262,144"},
        {"check " LATENT " --gpus 3", 1, "all 3 ranks", ""},
        {"check traces/xla-19555.fixed.jsonl", 0, "clean: ", ""},
        {"run " LATENT, 0, "Hidden on h100-sxm by a margin of", ""},
        {"run " LATENT " --set nvlink.gb_per_s=50", 1, "damaged: 'grad' on all 8 GPUs", ""},
        {"run " LATENT " --set nvlink.gb_per_s=400Gbit", 1, "50 GB/s (400 Gbit/s)", ""},
        {"run " LATENT " --set nvlink.gb_per_sec=50", 2, "", "did you mean `nvlink.gb_per_s`?"},
        {"run " LATENT " --set net.gb_per_s=1", 0, "right: ", "`net.gb_per_s` cannot affect this run"},
        {"run " LATENT " --system h100", 2, "", "h100-sxm"},
        {"run " LATENT " --jitter 2", 2, "", "no fraction"},
        {"sweep " LATENT " --vary nvlink.gb_per_s=50,fast", 2, "", "cannot be `fast`"},
        {"sweep tests/data/cases/rules/one-thread-two-gpus.bare.jsonl --gpus 1,2 --csv", 2, "\n2,", "no GPU 1 among 1"},
        {"import " LATENT " -o " LATENT, 2, "", "this is the input"},
        {"import " LATENT " -o /dev/full", 2, "", "cannot write it"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Ran) ran = test_skew("%s", cases[i].arguments);
        g_test_message("skew %s", cases[i].arguments);
        g_assert_cmpint(ran.status, ==, cases[i].status);
        assert_contains(ran.out, cases[i].out);
        assert_contains(ran.err, cases[i].err);
        g_assert_true((*cases[i].out || !*ran.out) && (*cases[i].err || !*ran.err));
    }
}

static void an_incomplete_trace_cannot_be_told(void) {
    g_autofree char *path = test_file("cut.jsonl", "{\"skew\":1,\"ranks\":1,\"complete\":false}", -1);
    g_autoptr(cJSON) checked = test_skew_json(3, "check %s --json", path),
                     ran = test_skew_json(0, "run %s --json", path);
    g_assert_cmpstr(cJSON_GetStringValue(cJSON_GetObjectItem(checked, "verdict")), ==, "unknown");
    g_assert_cmpstr(cJSON_GetStringValue(cJSON_GetObjectItem(ran, "verdict")), ==, "unknown");
}

static void assert_keys(const cJSON *object, const char *keys) {
    g_auto(GStrv) list = g_strsplit(keys, " ", -1);
    for (char **key = list; *key; key++)
        if (!cJSON_HasObjectItem(object, *key))
            g_error("the JSON lacks `%s`", *key);
}

static void json_has_its_keys(void) {
    g_autoptr(cJSON) json = test_skew_json(0, "run " LATENT " --json");
    assert_keys(json, "skew_result verdict findings warnings time_us gpu_span_us wrong ranks links");
    const cJSON *finding = cJSON_GetObjectItem(json, "findings")->child,
                *rank = cJSON_GetObjectItem(json, "ranks")->child;
    assert_keys(finding, "kind hazard buffer first second message margin_us");
    assert_keys(cJSON_GetObjectItem(finding, "second"), "line name rank stream");
    g_assert_cmpfloat(test_number(cJSON_GetObjectItem(finding, "second"), "line"), ==, 11);
    assert_near(test_number(rank, "compute_us") + test_number(rank, "exposed_comm_us") + test_number(rank, "idle_us"),
                test_number(json, "time_us"), 1e-9);
    g_assert_cmpfloat(test_number(rank, "comm_us"), >, test_number(rank, "exposed_comm_us"));
}

static void the_seed_decides_the_bytes(void) {
    const char *line = "run traces/xla-19555.broken.jsonl --json --jitter 0.2 --seed";
    g_auto(Ran) first = test_skew("%s 7", line), again = test_skew("%s 7", line), other = test_skew("%s 8", line);
    g_assert_cmpstr(first.out, ==, again.out);
    g_assert_cmpstr(first.out, !=, other.out);
}

static void names_stay_text(void) {
    g_autofree char *path = test_quoted_file(
        "names.jsonl",
        "{'skew':1,'ranks':1,'name':'\\u001b[1m'}|{'op':'alloc','buf':'\\u001b[2J','bytes':8}|"
        "{'op':'memset','dst':'\\u001b[2J','name':'a\\nb','at':'\\u0007'}|{'op':'memset','stream':'\\u001b','"
        "dst':'\\u001b[2J'}");
    g_auto(Ran) ran = test_skew("explore %s --runs 1", path);
    assert_contains(ran.out, "'\\x1b[2J'");
    g_assert_null(strpbrk(ran.out, "\x1b\a"));
    g_autoptr(cJSON) json = test_skew_json(1, "check %s --json", path);
    g_assert_cmpstr(cJSON_GetStringValue(cJSON_GetObjectItem(cJSON_GetObjectItem(json, "findings")->child, "buffer")),
                    ==, "\x1b[2J");
}

static void a_failed_import_keeps_the_old_file(void) {
    g_autofree char *bad = test_file("bad.jsonl", "{\"skew\":1,\"ranks\":1}\nnonsense", -1),
                    *out = test_file("out.jsonl", "precious", -1), *kept = NULL;
    g_auto(Ran) ran = test_skew("import %s -o %s", bad, out);
    g_assert_cmpint(ran.status, ==, 2);
    g_assert_true(g_file_get_contents(out, &kept, NULL, NULL));
    g_assert_cmpstr(kept, ==, "precious");
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cli/statuses", statuses_and_messages);
    g_test_add_func("/cli/incomplete", an_incomplete_trace_cannot_be_told);
    g_test_add_func("/cli/json", json_has_its_keys);
    g_test_add_func("/cli/seed", the_seed_decides_the_bytes);
    g_test_add_func("/cli/names", names_stay_text);
    g_test_add_func("/cli/failed-import", a_failed_import_keeps_the_old_file);
    return g_test_run();
}
