// Each function takes the place where its piece begins, and returns where that ends, or NULL to give up.
#include "sim/base/quick_json.h"

#include <string.h>

// Up to so many digits are exact in a double, as is each power of ten that may divide them.
enum { EXACT_DIGITS = 15 };

static char *skip_spaces(char *at) {
    while (*at == ' ')
        at++;
    return at;
}

static char *read_string(char *at, char **string) {
    if (*at != '"')
        return NULL;
    *string = ++at;
    if (!(at = strchr(at, '"')))
        return NULL;
    *at = '\0';
    return at + 1;
}

static char *read_number(char *at, cJSON *value) {
    bool negative = *at == '-';
    char *first = at += negative, *point = NULL;
    uint64_t digits = 0, scale = 1;
    for (; (*at >= '0' && *at <= '9') || (*at == '.' && !point && at > first); at++) {
        if (*at == '.') {
            point = at;
        } else {
            digits = 10 * digits + (uint64_t)(*at - '0');
            scale *= point ? 10 : 1;
        }
    }
    if (at == first || at - first > EXACT_DIGITS || at - 1 == point)
        return NULL;
    double size = point ? (double)digits / (double)scale : (double)digits;
    value->type = cJSON_Number;
    value->valuedouble = negative ? -size : size;
    value->valueint = (int)CLAMP(value->valuedouble, INT_MIN, INT_MAX);
    return at;
}

static char *read_value(QuickJson *room, char *at, cJSON *value);

static char *read_members(QuickJson *room, char *at, cJSON *parent) {
    char closer = parent->type == cJSON_Object ? '}' : ']';
    at = skip_spaces(at + 1);
    if (*at == closer)
        return at + 1;
    for (cJSON **link = &parent->child; room->count < QUICK_JSON_VALUES; link = &(*link)->next) {
        cJSON *member = *link = &room->values[room->count++];
        *member = (cJSON){0};
        if (closer == '}') {
            if (!(at = read_string(at, &member->string)) || *(at = skip_spaces(at)) != ':')
                return NULL;
            at++;
        }
        if (!(at = read_value(room, at, member)))
            return NULL;
        at = skip_spaces(at);
        if (*at != ',')
            return *at == closer ? at + 1 : NULL;
        at = skip_spaces(at + 1);
    }
    return NULL;
}

static char *read_word(char *at, const char *word) {
    return strncmp(at, word, strlen(word)) == 0 ? at + strlen(word) : NULL;
}

static char *read_value(QuickJson *room, char *at, cJSON *value) {
    at = skip_spaces(at);
    switch (*at) {
    case '"':
        value->type = cJSON_String;
        return read_string(at, &value->valuestring);
    case '{':
    case '[':
        value->type = *at == '{' ? cJSON_Object : cJSON_Array;
        return read_members(room, at, value);
    case 't':
        value->type = cJSON_True;
        value->valueint = 1;
        return read_word(at, "true");
    case 'f':
        value->type = cJSON_False;
        return read_word(at, "false");
    default:
        return read_number(at, value);
    }
}

const cJSON *quick_json_parse(QuickJson *room, const char *line) {
    size_t length = strlen(line);
    if (length >= QUICK_JSON_BYTES || memchr(line, '\\', length))
        return NULL;
    room->count = 1;
    room->values[0] = (cJSON){0};
    char *end = read_value(room, memcpy(room->text, line, length + 1), room->values);
    return end && !*skip_spaces(end) ? room->values : NULL;
}
