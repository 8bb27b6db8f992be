#include "sim/import/profile/loose.h"

#include <math.h>
#include <string.h>

enum { DEEPEST = 64, LONGEST_KEY = 128, LONGEST_TEXT = 400, LONGEST_NUMBER = 48 };
// Two of these can be added.
static const int64_t LARGEST = INT64_C(4000000000000000000);

static bool give_up(Loose *loose) {
    loose->failed = true;
    return false;
}

// The next character that is no space, or -1 at the end.
static int peek(Loose *loose) {
    while (loose->at < loose->end &&
           (*loose->at == ' ' || *loose->at == '\n' || *loose->at == '\r' || *loose->at == '\t'))
        loose->at++;
    loose->starved |= loose->at == loose->end;
    return loose->at < loose->end ? (unsigned char)*loose->at : -1;
}

static bool take(Loose *loose, char wanted) {
    bool there = peek(loose) == wanted;
    loose->at += there;
    return there;
}

static bool key_follows(Loose *loose) {
    if (!take(loose, '"'))
        return false;
    size_t left = (size_t)(loose->end - loose->at);
    const char *close = memchr(loose->at, '"', MIN(left, LONGEST_KEY));
    loose->starved |= !close && left < LONGEST_KEY;
    loose->at = close ? close + 1 : loose->at;
    return close && take(loose, ':');
}

// Whether what follows the quote at `at` is what would follow a string's end.
static bool closes(Loose *loose, const char *at, bool in_list) {
    Loose ahead = {.at = at + 1, .end = loose->end};
    bool fits = false;
    if (take(&ahead, ','))
        fits = in_list || key_follows(&ahead);
    else if (take(&ahead, in_list ? ']' : '}'))
        fits = peek(&ahead) <= 0 || strchr(",]}{", peek(&ahead));
    loose->starved |= ahead.starved;
    return fits;
}

static bool opens_object(Loose *loose, const char *at) {
    Loose ahead = {.at = at + 1, .end = loose->end};
    bool opens = key_follows(&ahead);
    loose->starved |= ahead.starved;
    return opens;
}

static const char *lenient_end(Loose *loose, bool in_list) {
    for (; loose->at < loose->end; loose->at++) {
        if (*loose->at == '"' && !(in_list && loose->at[-1] == '\\') && closes(loose, loose->at, in_list))
            return loose->at;
        if (*loose->at == '{' && opens_object(loose, loose->at))
            return NULL;
    }
    return NULL;
}

static const char *strict_end(Loose *loose) {
    const char *begin = loose->at, *at = begin;
    bool wide = false;
    for (; at < loose->end && *at != '"'; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte >= ' ' && byte < 0x80 && byte != '\\')
            continue;
        wide |= byte >= 0x80;
        loose->blemished |= byte < ' ';
        if (byte == '\\' && at + 1 < loose->end) {
            at++;
            loose->blemished |= !*at || !strchr("\"\\/bfnrtu", *at);
        }
    }
    loose->at = at;
    loose->blemished |= wide && !g_utf8_validate_len(begin, (size_t)(at - begin), NULL);
    return at < loose->end ? at : NULL;
}

static bool read_string(Loose *loose, Slice *value, bool lenient, bool in_list) {
    const char *begin = ++loose->at, *close = lenient ? lenient_end(loose, in_list) : strict_end(loose);
    loose->starved |= loose->at == loose->end;
    if (!close)
        return give_up(loose);
    loose->at++;
    *value = (Slice){begin, (uint32_t)(close - begin), true};
    return true;
}

static bool read_word(Loose *loose, Slice *value) {
    const char *begin = loose->at, *end = begin;
    for (; loose->at < loose->end && *loose->at != ',' && *loose->at != '}' && *loose->at != ']'; loose->at++) {
        if (*loose->at == '"' || *loose->at == '{' || *loose->at == '[')
            return give_up(loose);
        end = (unsigned char)*loose->at > ' ' ? loose->at + 1 : end;
    }
    loose->starved |= loose->at == loose->end;
    *value = (Slice){begin, (uint32_t)(end - begin), false};
    bool number = end > begin && g_ascii_isdigit(end[-1]) && (*begin == '-' || g_ascii_isdigit(*begin));
    loose->blemished |= !number && !slice_is(*value, "true") && !slice_is(*value, "false") && !slice_is(*value, "null");
    return true;
}

static bool read_value(Loose *loose, Slice *value, bool in_list) {
    int first = peek(loose);
    if (first == '"')
        return read_string(loose, value, loose->lenient, in_list);
    if (first != '{' && first != '[')
        return first < 0 ? give_up(loose) : read_word(loose, value);
    const char *begin = loose->at++;
    if (++loose->depth > DEEPEST)
        return give_up(loose);
    Slice key, inner;
    while (first == '{' ? loose_member(loose, &key, &inner) : loose_item(loose, &inner))
        if (first == '{' && slice_is(key, "ph") && inner.length == 1)
            return give_up(loose);
    loose->depth--;
    *value = (Slice){begin, (uint32_t)(loose->at - begin), false};
    return !loose->failed;
}

bool loose_value(Loose *loose, Slice *value) {
    return read_value(loose, value, false);
}

bool loose_key(Loose *loose, Slice *key) {
    return (peek(loose) == '"' && read_string(loose, key, false, false) && take(loose, ':')) || give_up(loose);
}

bool loose_enter(Loose *loose, char bracket) {
    return take(loose, bracket) || give_up(loose);
}

// Steps past what follows a member or an item, but for the closing bracket.
static bool end_entry(Loose *loose, char closing) {
    if (!take(loose, ','))
        return peek(loose) == closing || give_up(loose);
    loose->blemished |= peek(loose) == closing;
    return true;
}

bool loose_member(Loose *loose, Slice *key, Slice *value) {
    return !loose->failed && !take(loose, '}') && loose_key(loose, key) && read_value(loose, value, false) &&
           end_entry(loose, '}');
}

bool loose_item(Loose *loose, Slice *value) {
    return !loose->failed && !take(loose, ']') && read_value(loose, value, true) && end_entry(loose, ']');
}

Loose loose_open(Slice value, char bracket) {
    if (!value.at || value.quoted || !value.length || *value.at != bracket)
        return (Loose){.failed = true};
    Loose loose = {.at = value.at + 1, .end = value.at + value.length}, trial = loose;
    Slice key, inner;
    while (bracket == '{' ? loose_member(&trial, &key, &inner) : loose_item(&trial, &inner)) {
    }
    loose.lenient = trial.failed || trial.at != trial.end;
    return loose;
}

Slice slice_member(Slice object, const char *key) {
    Loose loose = loose_open(object, '{');
    for (Slice name, value; loose_member(&loose, &name, &value);)
        if (slice_is(name, key))
            return value;
    return (Slice){0};
}

Slice slice_first(Slice list) {
    Loose loose = loose_open(list, '[');
    Slice value;
    return loose_item(&loose, &value) ? value : (Slice){0};
}

bool slice_is(Slice slice, const char *text) {
    return slice.at && slice.length == strlen(text) && !memcmp(slice.at, text, slice.length);
}

// The number times 10 to the power of `places`. It is exact unless it has an exponent.
static bool scaled(Slice slice, int places, int64_t *number) {
    char text[LONGEST_NUMBER] = "", *rest = NULL;
    if (!slice.length || slice.length >= sizeof text)
        return false;
    memcpy(text, slice.at, slice.length);
    const char *at = text + (*text == '-');
    int64_t value = 0;
    int left = places;
    if (!g_ascii_isdigit(*at))
        return false;
    for (bool fraction = false; g_ascii_isdigit(*at) || (*at == '.' && !fraction); at++) {
        fraction |= *at == '.';
        if (*at == '.' || (fraction && !left))
            continue;
        if (value > LARGEST / 10)
            return false;
        value = value * 10 + (*at - '0');
        left -= fraction;
    }
    if (*at) {
        double rough = g_ascii_strtod(text, &rest) * pow(10, places);
        *number = fabs(rough) <= (double)LARGEST ? llround(rough) : 0;
        return !*rest && fabs(rough) <= (double)LARGEST;
    }
    for (; left; left--) {
        if (value > LARGEST / 10)
            return false;
        value *= 10;
    }
    *number = *text == '-' ? -value : value;
    return true;
}

bool slice_nanos(Slice slice, Nanos *nanos) {
    return scaled(slice, 3, nanos);
}

int64_t slice_whole(Slice slice, int64_t otherwise) {
    int64_t number = 0;
    return scaled(slice, 0, &number) ? number : otherwise;
}

// The number in a \uXXXX at `at`, or -1.
static int code_at(const char *at, const char *end) {
    int code = end - at > 5 && at[0] == '\\' && at[1] == 'u' ? 0 : -1;
    for (int i = 2; i < 6 && code >= 0; i++)
        code = g_ascii_isxdigit(at[i]) ? code * 16 + g_ascii_xdigit_value(at[i]) : -1;
    return code;
}

// Appends what the escape after the backslash at `at` stands for, and returns its last character.
static const char *unescape(const char *at, const char *end, GString *text) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = at + 1 < end && at[1] ? strchr(letters, at[1]) : NULL;
    int code = code_at(at, end), low = code >= 0xD800 && code < 0xDC00 ? code_at(at + 6, end) : -1;
    if (low >= 0xDC00 && low < 0xE000) { // the two halves of one character
        code = 0x10000 + (code - 0xD800) * 0x400 + low - 0xDC00;
        at += 6;
    }
    if (code >= 0) {
        g_string_append_unichar(text, code && g_unichar_validate(code) ? code : 0xFFFD);
        return at + 5;
    }
    g_string_append_c(text, letter ? meanings[letter - letters] : '\\');
    return letter ? at + 1 : at;
}

const char *slice_text(Slice slice, GString *text) {
    g_string_truncate(text, 0);
    if (!slice.at)
        return text->str;
    const char *end = slice.at + MIN(slice.length, LONGEST_TEXT);
    for (const char *at = slice.at; at < end; at++) {
        const char *escape = memchr(at, '\\', (size_t)(end - at));
        g_string_append_len(text, at, (escape ? escape : end) - at);
        at = escape ? unescape(escape, end, text) : end - 1;
    }
    if (!g_utf8_validate_len(text->str, text->len, NULL)) {
        g_autofree char *valid = g_utf8_make_valid(text->str, (gssize)text->len);
        g_string_assign(text, valid);
    }
    return text->str;
}
