// The real backend, with its CUDA and NCCL calls, on the virtual device: what is recorded has the findings of the trace
// that ran.
#include "sim/base/text.h"
#include "tests/support/support.h"

#include <glib/gstdio.h>
#include <glob.h>
#include <string.h>

#define CASES SOURCE_DIR "/tests/data/cases/"

static bool lacks_backend(void) {
    g_autofree char *build = g_path_get_dirname(SKEW_PROGRAM),
                    *backend = g_build_filename(build, "libexec/skew/skew-hw", NULL);
    if (g_file_test(backend, G_FILE_TEST_EXISTS))
        return false;
    g_test_skip("the backend is not built: there is no CUDA toolkit, or this build has sanitizers");
    return true;
}

// The verdict, and each kind, hazard and buffer once. The recorder numbers the buffers of a name that share a device.
static char *kinds_of(const char *path) {
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, NULL);
    g_autoptr(SkewCheck) check = trace ? skew_check(trace, 0, NULL) : NULL;
    g_assert_nonnull(check);
    g_autoptr(GHashTable) kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(kinds, g_strdup_printf("verdict %d", skew_check_verdict(check)));
    const SkewFinding *found = NULL;
    for (size_t i = 0; (found = skew_check_finding(check, i)); i++) {
        const char *buffer = found->buffer ? found->buffer : "";
        g_hash_table_add(kinds, g_strdup_printf("%s %s %.*s", found->kind, found->hazard ? found->hazard : "",
                                                (int)strcspn(buffer, "#"), buffer));
    }
    guint count = 0;
    g_autofree char **texts = (char **)g_hash_table_get_keys_as_array(kinds, &count);
    qsort(texts, count, sizeof *texts, compare_texts);
    return g_strjoinv("; ", texts);
}

static void goes_round(const char *path, int gpus) {
    g_autofree char *recorded = test_file("recorded.jsonl", "", 0);
    g_auto(Ran) ran = test_skew("record -o %s --gpus %d -- " SKEW_PROGRAM " hw %s --force", recorded, gpus, path);
    g_test_message("%s on %d", path, gpus);
    g_assert_cmpint(ran.status, ==, 0);
    g_autofree char *before = kinds_of(path), *after = kinds_of(recorded);
    g_assert_cmpstr(after, ==, before);
}

static void test_cases(void) {
    if (lacks_backend())
        return;
    glob_t found;
    g_assert_cmpint(glob(CASES "*/*.jsonl", 0, NULL, &found), ==, 0);
    for (char **path = found.gl_pathv; *path; path++)
        goes_round(*path, 8);
    globfree(&found);
    goes_round(SOURCE_DIR "/tools/hw/traces/calls.jsonl", 2);
}

// What stands in for each rank's legacy stream, device sync and cudaFree orders no more and no less than they do.
static void test_shared_device(void) {
    if (lacks_backend())
        return;
#define START "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':64}|{'op':'alloc','buf':'y','bytes':64}|"
#define BLOCKING "{'op':'stream','stream':'s','blocking':true}|"
#define WRITE "{'op':'kernel','stream':'s','us':1,'writes':['x']}|"
#define PEEK "|{'op':'barrier'}|{'op':'kernel','us':1,'reads':[{'buf':'x','gpu':'+1'}]}"
    const char *const texts[] = {START BLOCKING WRITE "{'op':'memset','dst':'x'}",
                                 START WRITE "{'op':'memset','dst':'x'}",
                                 START BLOCKING "{'op':'memset','dst':'x'}|{'op':'memset','stream':'s','dst':'x'}",
                                 START BLOCKING WRITE "{'op':'view','buf':'v','of':'x'}" PEEK,
                                 START BLOCKING WRITE "{'op':'stream_sync'}" PEEK,
                                 START WRITE "{'op':'stream_sync'}" PEEK,
                                 START WRITE "{'op':'free','buf':'y'}" PEEK,
                                 START WRITE "{'op':'barrier'}|{'op':'device_sync','rank':0}" PEEK};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *text = test_text(texts[i]), *path = test_file("shared.jsonl", text, -1);
        goes_round(path, 1);
    }
    goes_round(CASES "founding/xla-19555.events-both.jsonl", 1);
}

static void test_virtual_result(void) {
    if (lacks_backend())
        return;
    g_autofree char *recorded = test_file("recorded.jsonl", "", 0), *path = test_file("result.json", "", 0),
                    *text = NULL, *calls = NULL;
    g_auto(Ran) ran = test_skew("record -o %s -- " SKEW_PROGRAM " hw " CASES "rules/views.apart.jsonl --runs 3 -o %s",
                                recorded, path);
    assert_contains(ran.out, "virtual device: nothing ran, and nothing was measured");
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL) && g_file_get_contents(recorded, &calls, NULL, NULL));
    g_autoptr(cJSON) json = cJSON_Parse(text);
    g_assert_cmpstr(cJSON_GetObjectItem(json, "source")->valuestring, ==, "virtual");
    g_assert_null(cJSON_GetObjectItem(json, "time_us"));
    g_auto(GStrv) kernels = g_strsplit(calls, "\"op\":\"kernel\"", -1);
    g_assert_cmpuint(g_strv_length(kernels), ==, 3); // the trace's two, and none of warming or setting up
    g_auto(Ran) compared = test_skew("compare " CASES "rules/views.apart.jsonl %s", path),
                fitted = test_skew("calibrate %s", path);
    g_assert_cmpint(compared.status + fitted.status, ==, 4);
    g_assert_cmpstr(compared.out, ==, "");
}

// This holds with no toolkit too.
static void test_no_device(void) {
    g_autofree char *path = test_file("result.json", "", 0);
    g_unlink(path);
    g_setenv("CUDA_VISIBLE_DEVICES", "", true);
    g_auto(Ran) ran = test_skew("hw " CASES "rules/views.apart.jsonl -o %s", path), bad = test_skew("hw %s", path);
    g_unsetenv("CUDA_VISIBLE_DEVICES");
    g_assert_cmpint(ran.status, ==, 3);
    assert_contains(ran.err, "no CUDA device");
    g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
    g_assert_cmpint(bad.status, ==, 2);
}

// Moved, it finds its own backend, and loads nothing from this machine but glibc.
static void test_pack(void) {
    if (lacks_backend())
        return;
    g_autofree char *build = g_path_get_dirname(SKEW_PROGRAM), *out = NULL;
    char *argv[] = {
        "bash",
        "-ec",
        "export TMPDIR=$(mktemp -d); trap 'rm -r $TMPDIR' EXIT; cd $TMPDIR\n"
        "\"$0\"/tools/hw/pack.sh first \"$1\"; mv first pack; test $(du -sb pack | cut -f1) -lt 40000000\n"
        "CUDA_VISIBLE_DEVICES= LD_DEBUG=libs pack/skew hw pack/traces/calls.jsonl 2>log || test $? = 3\n"
        "grep -q 'initialize program: .*/pack/.*skew-hw' log; grep -q 'calling init: .*/skew-pack-.*/libcudart' log\n"
        "sed -n '/calling init: .*skew-pack-/,$p' log | grep 'calling init' | grep -v "
        "'skew-pack-\\|/ld-\\|/lib\\(c\\|m\\|dl\\|rt\\|pthread\\|cuda\\)\\.so' || echo own\n"
        "tar -tzf pack/libraries.tar.gz | grep nccl || echo no NCCL",
        SOURCE_DIR,
        build,
        NULL};
    g_assert_true(g_spawn_sync(NULL, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &out, NULL, NULL, NULL));
    assert_contains(out, "\nown\nno NCCL\n");
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_unsetenv("SKEW_HW_BACKEND");
    g_test_add_func("/hw/record/cases", test_cases);
    g_test_add_func("/hw/record/shared-device", test_shared_device);
    g_test_add_func("/hw/record/virtual-result", test_virtual_result);
    g_test_add_func("/hw/no-device", test_no_device);
    g_test_add_func("/hw/pack", test_pack);
    return g_test_run();
}
