#include "tests/support/harmless.h"

#include "sim/base/json.h"

#include <string.h>

static bool is_harmful(gunichar letter) {
    static const gunichar ranges[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},
                                         {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};
    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++)
        if (letter >= ranges[i][0] && letter <= ranges[i][1])
            return true;
    return false;
}

static void assert_no_formula(const char *text) {
    size_t columns = 0, column = 0;
    for (const char *at = text; *at; at++) {
        const char *cell = at + (*at == '"');
        char *after_number = NULL;
        g_ascii_strtod(cell, &after_number);
        if (strchr("=+-@", *cell) && (after_number == cell || !strchr(",\n", *after_number)))
            g_error("a cell is a formula: %.200s", at);
        for (bool quoted = false; *at && (quoted || !strchr(",\n", *at)); at++)
            quoted ^= *at == '"';
        g_assert_cmpint(*at, !=, 0);
        column++;
        if (*at == '\n') {
            columns = columns ? columns : column;
            g_assert_cmpuint(column, ==, columns);
            column = 0;
        }
    }
}

void assert_harmless(const char *text, SkewFormat format) {
    const char *at = NULL;
    if (!g_utf8_validate(text, -1, &at))
        g_error("this is not UTF-8: %s", g_strescape(MAX(at - 100, text), NULL));
    for (at = text; *at; at = g_utf8_next_char(at))
        if ((*at < ' ' || *at > '~') && *at != '\n' && (*at != '\t' || format != SKEW_FORMAT_JSON) &&
            is_harmful(g_utf8_get_char(at)))
            g_error("U+%04X is in: %.300s", g_utf8_get_char(at), g_strescape(MAX(at - 100, text), NULL));
    g_autoptr(cJSON) json = format == SKEW_FORMAT_JSON ? cJSON_ParseWithOpts(text, &at, true) : NULL;
    if (format == SKEW_FORMAT_JSON && !json)
        g_error("this is not JSON: %.300s", MAX(at - 100, text));
    if (format == SKEW_FORMAT_CSV)
        assert_no_formula(text);
}
