// The targets for what the recorder reads: kernels, their annotations, and the logs of the virtual device.
#include "sim/import/recording/merge.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/harmless.h"
#include "tools/record/kernel/image.h"

#include <string.h>

enum { HEADER_BYTES = 64, PARAMETER_WORDS = 512 };

// Launches the kernel `k`, and says whether the image has it.
static bool launch(const void *image, const KernelAnnotations *annotations) {
    uint64_t words[PARAMETER_WORDS];
    for (uint64_t i = 0; i < PARAMETER_WORDS; i++)
        words[i] = i % 3 == 2 ? 100 : UINT64_C(0x7f0000000000) + (i << 24);
    KernelModule *module = kernel_module_new(image, true);
    Kernel *kernel = kernel_find(module, "k");
    KernelTouches touches =
        kernel_touches(kernel, &(KernelLaunch){{4, 2, 1}, {32, 1, 1}, words, sizeof words}, annotations);
    for (size_t i = 0; i < touches.count; i++) {
        g_assert_cmpuint(touches.accesses[i].bytes, <=, UINT64_C(1) << 52);
        g_assert_cmpint(ABS(touches.accesses[i].offset), <=, INT64_C(1) << 52);
    }
    assert_harmless(touches.unanalysable ? touches.unanalysable : "", SKEW_FORMAT_TEXT);
    assert_harmless(touches.error ? touches.error : "", SKEW_FORMAT_TEXT);
    kernel_touches_clear(&touches);
    bool known = kernel_layout(kernel).known;
    kernel_module_free(module);
    return known;
}

// An image's outermost header is believed, so one that claims more than there is, or points elsewhere, is left out.
bool fuzz_image(const GString *input) {
    g_autofree char *image = g_malloc0(input->len + HEADER_BYTES);
    memcpy(image, input->str, input->len);
    if (image_unwrap(image) != image || image_bytes(image) > input->len + HEADER_BYTES)
        return false;
    KernelModule *names = kernel_module_new(image, false);
    g_assert_nonnull(kernel_name(kernel_find(names, image)));
    kernel_module_free(names);
    return launch(image, NULL);
}

bool fuzz_annotations(const GString *input) {
    g_autofree char *path = fuzz_write_file("kernels.json", input), *error = NULL;
    KernelAnnotations *annotations = kernel_annotations_read(path, &error);
    g_assert_true(!annotations != !error);
    if (!annotations) {
        assert_harmless(error, SKEW_FORMAT_TEXT);
        return false;
    }
    launch(".entry k(.param .u64 a, .param .u64 b, .param .u32 n, .param .align 8 .b8 s[24]) {"
           "ld.param.u64 %a, [a]; st.u32 [%a], 0; ret; }",
           annotations);
    kernel_annotations_free(annotations);
    return true;
}

bool fuzz_logs(const GString *input) {
    g_autofree char *folder = fuzz_write_files("logs", input, (const char *const[]){"1.log", "2.log", "3.log", NULL});
    g_auto(MergeSummary) summary = {0};
    GError *error = NULL;
    Page page;
    g_autoptr(Emitter) emitter = emitter_new("recorded", page_open(&page), (SkewProgress){0});
    bool merged = fuzz_judge(merge_logs(folder, &(MergeOptions){"title"}, emitter, &summary, &error), &error);
    g_free(page_take(&page, SKEW_FORMAT_TEXT));
    g_autoptr(Program) program = merged ? emitter_finish(emitter, NULL) : NULL;
    return program;
}
