#include "sim/base/text.h"

#include "sim/base/error.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_WORD = 64, MOST_RUNS_SHOWN = 8 };

// Three significant digits in the largest unit that keeps the number at 1 or more.
static ShortText scaled(double value, double step, const char *const *units, size_t count) {
    size_t unit = 0;
    for (; fabs(value) >= step - 0.5 && unit + 1 < count; unit++)
        value /= step;
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    g_ascii_formatd(digits, sizeof digits, fabs(value) >= 999.5 ? "%.0f" : "%.3g", value);
    ShortText words;
    g_snprintf(words.text, sizeof words.text, "%s %s", digits, units[unit]);
    return words;
}

ShortText text_bytes(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    return scaled(bytes, 1024, units, G_N_ELEMENTS(units));
}

ShortText text_time(double us) {
    static const char *const units[] = {"ns", "us", "ms", "s"};
    return us == 0 ? (ShortText){"0"} : scaled(us * 1000, 1000, units, G_N_ELEMENTS(units));
}

ShortText text_flops(double flops) {
    static const char *const units[] = {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"};
    return scaled(flops, 1000, units, G_N_ELEMENTS(units));
}

ShortText text_count(uint64_t count) {
    char digits[24];
    int length = g_snprintf(digits, sizeof digits, "%" PRIu64, count);
    ShortText words = {{0}};
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            words.text[to++] = ',';
        words.text[to++] = digits[from];
    }
    return words;
}

double text_read_size(const char *text) {
    static const char prefixes[] = "KMGTP", *const endings[] = {"", "B", "iB", "b", "ib", "i", NULL};
    char *unit = NULL;
    double number = g_ascii_strtod(text, &unit);
    bool digits = unit != text;
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, g_ascii_toupper(*unit)) : NULL;
    if (!digits || !g_strv_contains(endings, unit + (prefix != NULL)))
        return NAN;
    return prefix ? ldexp(number, 10 * (int)(prefix - prefixes + 1)) : number;
}

bool text_is_control(gunichar letter) {
    if (letter < 0x100)
        return letter < ' ' || (letter >= 0x7f && letter < 0xa0);
    // The marks of direction; the line and paragraph separators, and the overrides; the isolates.
    return letter == 0x61c || letter == 0x200e || letter == 0x200f || (letter >= 0x2028 && letter <= 0x202e) ||
           (letter >= 0x2066 && letter <= 0x2069);
}

char *text_printable(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *out = g_string_sized_new(strlen(valid));
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (text_is_control(letter))
            g_string_append_printf(out, letter < 0x100 ? "\\x%02x" : "\\u%04x", letter);
        else
            g_string_append_unichar(out, letter);
    }
    return g_string_free(out, false);
}

char *text_shorten(const char *text, long most) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    if (g_utf8_strlen(valid, -1) <= most)
        return g_steal_pointer(&valid);
    return g_strdup_printf("%.*s...", (int)(g_utf8_offset_to_pointer(valid, most - 3) - valid), valid);
}

// Edits (insert, delete, replace, swap two neighbours) that turn `a` into `b`, ignoring case.
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    uint8_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (!i || !j) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = cost[i - 1][j - 1] + (g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]));
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

int text_nearest(const char *word, const char *const *candidates, size_t count) {
    size_t length = strlen(word), least = 2 + length / 4;
    int nearest = -1;
    for (size_t i = 0; i < count && length <= LONGEST_WORD; i++) {
        size_t other = strlen(candidates[i]);
        size_t distance = other <= LONGEST_WORD ? edit_distance(word, length, candidates[i], other) : SIZE_MAX;
        if (distance < least && distance < MAX(length, other)) {
            least = distance;
            nearest = (int)i;
        }
    }
    return nearest;
}

char *text_suggest(const char *word, const char *const *candidates, size_t count) {
    int nearest = text_nearest(word, candidates, count);
    if (nearest >= 0)
        return g_strdup_printf("did you mean `%s`?", candidates[nearest]);
    GString *out = g_string_new("use one of: ");
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(out, "%s%s", i ? ", " : "", candidates[i]);
    return g_string_free(out, false);
}

void text_append_set(GString *out, const char *noun, const uint32_t *numbers, size_t count, size_t total) {
    const char *plural = g_str_has_suffix(noun, "ch") ? "es" : "s";
    if (count == total && total == 2) {
        g_string_append_printf(out, "both %s%s", noun, plural);
        return;
    }
    if (count == total && total > 2) {
        g_string_append_printf(out, "all %s %s%s", text_count(total).text, noun, plural);
        return;
    }
    g_string_append_printf(out, "%s%s ", noun, count > 1 ? plural : "");
    size_t next = 0;
    for (int runs = 0; next < count && runs < MOST_RUNS_SHOWN; runs++) {
        size_t first = next++;
        while (next < count && numbers[next] == numbers[next - 1] + 1)
            next++;
        g_string_append_printf(out, "%s%u", runs ? ", " : "", numbers[first]);
        if (next - first > 1)
            g_string_append_printf(out, "-%u", numbers[next - 1]);
    }
    if (next < count)
        g_string_append_printf(out, " and %s more", text_count(count - next).text);
}

ShortText text_decimal(const char *format, double value) {
    ShortText words;
    g_ascii_formatd(words.text, sizeof words.text, format, value);
    return words;
}

bool text_read_either(const char *flag, const char *text, const char *first, const char *second, bool *value,
                      GError **error) {
    if (text && strcmp(text, first) != 0 && strcmp(text, second) != 0)
        return fail(error, "%s cannot be `%s`; give %s or %s", flag, text, first, second);
    *value = text ? strcmp(text, second) == 0 : *value;
    return true;
}

int compare_texts(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

ShortText text_format(const char *format, ...) {
    ShortText words;
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(words.text, sizeof words.text, format, arguments);
    va_end(arguments);
    return words;
}
