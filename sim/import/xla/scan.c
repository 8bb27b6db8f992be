#include "sim/import/xla/scan.h"

#include <string.h>

const char *scan_blanks(const char *at) {
    while (at) {
        at += strspn(at, " \t");
        if (at[0] != '/' || at[1] != '*')
            break;
        const char *end = strstr(at + 2, "*/");
        at = end ? end + 2 : at + strlen(at);
    }
    return at;
}

bool scan_word(const char **at, const char *word) {
    const char *start = scan_blanks(*at);
    size_t length = strlen(word);
    if (!start || strncmp(start, word, length) != 0)
        return false;
    *at = start + length;
    return true;
}

bool scan_number(const char **at, uint64_t *number) {
    const char *digit = scan_blanks(*at);
    if (!digit || !g_ascii_isdigit(*digit))
        return false;
    uint64_t value = 0;
    for (; g_ascii_isdigit(*digit); digit++) {
        value = value * 10 + (uint64_t)(*digit - '0');
        if (value >> 53)
            return false;
    }
    *number = value;
    *at = digit;
    return true;
}

uint64_t scan_number_or(const char *at, uint64_t otherwise) {
    scan_number(&at, &otherwise);
    return otherwise;
}

GArray *scan_numbers(const char **at) {
    const char *next = scan_blanks(*at);
    if (!next || !*next || !strchr("{[(", *next))
        return NULL;
    GArray *numbers = g_array_new(false, false, sizeof(uint64_t));
    for (next++;;) {
        uint64_t number = 0;
        next = scan_blanks(next + strspn(next, ", \"\\"));
        if (!scan_number(&next, &number))
            break;
        g_array_append_val(numbers, number);
    }
    if (!*next || !strchr("}])", *next)) {
        g_array_unref(numbers);
        return NULL;
    }
    *at = next + 1;
    return numbers;
}

static bool in_name(char letter) {
    return g_ascii_isalnum(letter) || letter == '_' || letter == '-' || letter == '.' || letter == '$' ||
           (unsigned char)letter >= 0x80;
}

char *scan_name(const char **at) {
    const char *start = scan_blanks(*at);
    if (!start)
        return NULL;
    start += *start == '%';
    const char *end = start;
    while (in_name(*end))
        end++;
    if (end == start)
        return NULL;
    *at = end;
    return g_strndup(start, (size_t)(end - start));
}

static const char *closing_quote(const char *open) {
    for (const char *at = open + 1; *at; at++) {
        if (*at == '"')
            return at;
        at += *at == '\\' && at[1];
    }
    return NULL;
}

char *scan_quoted(const char *at) {
    at = scan_blanks(at);
    const char *end = at && *at == '"' ? closing_quote(at) : NULL;
    if (!end)
        return NULL;
    g_autofree char *escaped = g_strndup(at + 1, (size_t)(end - at - 1));
    g_autofree char *bytes = g_strcompress(escaped);
    return g_utf8_make_valid(bytes, -1);
}

const char *scan_item_end(const char *at) {
    for (size_t depth = 0; at; at++) {
        at += strcspn(at, "\",{[()]}");
        if (!*at)
            return depth ? NULL : at;
        if (*at == '"') {
            at = closing_quote(at);
            if (!at)
                break;
        } else if (*at == '{' || *at == '[' || *at == '(') {
            depth++;
        } else if (!depth) {
            return at;
        } else if (*at != ',') {
            depth--;
        }
    }
    return NULL;
}

const char *scan_attribute(const char *list, const char *key) {
    while (list) {
        const char *value = list;
        if (scan_word(&value, key) && *value == '=')
            return value + 1;
        const char *end = scan_item_end(list);
        list = end && *end == ',' ? end + 1 : NULL;
    }
    return NULL;
}

const char *scan_setting(const char *text, const char *key) {
    size_t length = strlen(key);
    for (const char *at = text ? strstr(text, key) : NULL; at; at = strstr(at + length, key)) {
        const char *sign = at + length + strspn(at + length, "\\\" ");
        if ((at == text || !in_name(at[-1])) && (*sign == ':' || *sign == '='))
            return sign + 1 + strspn(sign + 1, "\\\" ");
    }
    return NULL;
}
