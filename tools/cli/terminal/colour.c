#include "tools/cli/terminal/colour.h"

#include <string.h>
#include <unistd.h>

static const struct {
    const char *code;
    const char *words[16]; // each is followed by a colon
} TONES[] = {
    {"1;31",
     {"faulty", "wrong", "damaged", "race", "use-after-free", "use-before-alloc", "deadlock", "mismatch", "capture",
      "hang", "error"}},
    {"1;32", {"clean", "right"}},
    {"1;33", {"unknown", "warning", "accepted"}},
    {"1;36", {"fix", "add", "remove", "replace", "note", "assumes"}},
    {"1", {"skew", "Usage", "Examples"}},
};

bool colour_is_wanted(int descriptor) {
    const char *refusal = g_getenv("NO_COLOR");
    return isatty(descriptor) && !(refusal && *refusal) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

static const char *code_of(const char *word, size_t length) {
    for (size_t tone = 0; tone < G_N_ELEMENTS(TONES); tone++)
        for (const char *const *known = TONES[tone].words; *known; known++)
            if (strlen(*known) == length && memcmp(*known, word, length) == 0)
                return TONES[tone].code;
    return NULL;
}

void colour_append(GString *out, const char *text, size_t length) {
    const char *end = text + length, *word = text, *colon = memchr(text, ':', length);
    while (word < end && *word == ' ')
        word++;
    const char *code = colon ? code_of(word, (size_t)(colon - word)) : NULL, *rest = code ? colon + 1 : text;
    if (code)
        g_string_append_printf(out, "%.*s\033[%sm%.*s\033[0m", (int)(word - text), text, code, (int)(rest - word),
                               word);
    g_string_append_len(out, rest, end - rest);
}
