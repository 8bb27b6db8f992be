// Puts inputs where skew can read them, and judges its messages and reports.
#include "tests/fuzz/fuzz.h"
#include "tests/support/harmless.h"

#include <string.h>

char *fuzz_write_file(const char *name, const GString *input) {
    return test_file(name, input->str, (gssize)input->len);
}

char *fuzz_write_files(const char *folder, const GString *input, const char *const *names) {
    g_autofree char *beside = test_file("beside", "", 0), *root = g_path_get_dirname(beside);
    char *whole = g_build_filename(root, folder, NULL);
    g_assert_cmpint(g_mkdir_with_parents(whole, 0700), ==, 0);
    for (const char *at = input->str, *end = at + input->len; *names; names++) {
        const char *gap = at && names[1] ? memmem(at, (size_t)(end - at), FUZZ_BREAK, strlen(FUZZ_BREAK)) : NULL;
        g_autofree char *name = g_build_filename(folder, *names, NULL);
        g_autofree char *path = at ? test_file(name, at, (gap ? gap : end) - at) : test_file(name, "", 0);
        if (!at)
            remove(path);
        at = gap ? gap + strlen(FUZZ_BREAK) : NULL;
    }
    return whole;
}

bool fuzz_judge(bool succeeded, GError **error) {
    if (succeeded) {
        g_assert_no_error(*error);
        return true;
    }
    g_assert_nonnull(*error);
    const char *message = (*error)->message;
    assert_harmless(message, SKEW_FORMAT_TEXT);
    if (!*message || strchr(message, '\n') || g_str_has_suffix(message, "a bug in skew"))
        g_error("skew said: %s", message);
    g_clear_error(error);
    return false;
}

FILE *page_open(Page *page) {
    page->file = open_memstream(&page->text, &page->length);
    return page->file;
}

char *page_take(Page *page, SkewFormat format) {
    fclose(page->file);
    g_assert_cmpuint(strlen(page->text), ==, page->length);
    assert_harmless(page->text, format);
    return page->text;
}

void page_close(Page *page, SkewFormat format) {
    free(page_take(page, format));
}
