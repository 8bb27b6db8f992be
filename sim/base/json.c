#include "sim/base/json.h"

#include "sim/base/text.h"

#include <string.h>

// A value takes about 100 bytes once it is parsed, and may take only two as text. A long text may have more of them.
enum { MOST_VALUES = 2000000, LEAST_BYTES_PER_VALUE = 10 };

// Where the values of `text` become too many, or NULL.
static const char *find_excess(const char *text) {
    size_t length = strlen(text), values = 0, most = MAX(MOST_VALUES, length / LEAST_BYTES_PER_VALUE);
    if (length < most)
        return NULL;
    bool quoted = false;
    for (const char *at = text; *at; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '"')
            quoted = !quoted;
        else if (!quoted && (*at == ',' || *at == '[' || *at == '{') && ++values > most)
            return at;
    }
    return NULL;
}

// cJSON would cut a string short at \u0000, and two names would become one.
static const char *find_escaped_nul(const char *text) {
    for (const char *at = strchr(text, '\\'); at && at[1]; at = strchr(at + 2, '\\'))
        if (g_str_has_prefix(at, "\\u0000"))
            return at;
    return NULL;
}

static const char *last_mark(const char *text, const char *at) {
    while (at > text && (!*at || g_ascii_isspace(*at)))
        at--;
    return at;
}

// The cure for a common mistake at `stop`, or NULL. cJSON stops on a stray bracket, or just after it.
static const char *diagnose(const char *text, const char *stop) {
    const char *bracket = stop > text && *stop != ']' && *stop != '}' ? stop - 1 : stop;
    if (!text[strspn(text, " \t\n")])
        return "there is nothing in the file";
    if (bracket > text && (*bracket == ']' || *bracket == '}') && *last_mark(text, bracket - 1) == ',')
        return "remove the comma before the closing bracket";
    if (stop > text && stop[-1] == '\r')
        return "lines end with a bare CR, so save the file with LF or CRLF";
    if (*stop == '/' || *stop == '`')
        return "remove the comment or the code fence";
    if (g_str_has_prefix(stop, "NaN") || g_str_has_prefix(stop, "Infinity"))
        return "give a finite number";
    if (!strcmp(text, "[") || !strcmp(text, "{"))
        return "a trace has one whole object on each line, with no list around them";
    return stop[strspn(stop, "\n")] ? NULL : "it stops short, so close its quotes and brackets";
}

cJSON *json_parse(const char *text, const char *file, uint32_t line, GError **error) {
    const char *nul = find_escaped_nul(text), *excess = find_excess(text), *stop = excess ? excess : nul;
    cJSON *json = stop ? NULL : cJSON_ParseWithOpts(text, &stop, true);
    if (json)
        return json;
    const char *start = text;
    for (const char *at = text; at < stop; at++) {
        if (*at == '\n' && at[1]) {
            line++;
            start = at + 1;
        }
    }
    long column = g_utf8_strlen(start, stop - start) + 1;
    const char *cure = nul ? "a string holds \\u0000 there, which must go" : diagnose(text, stop);
    if (excess)
        fail_at(error, file, line,
                "this has more than the limit of %s short JSON values; name the right file, or shorten it",
                text_count(MOST_VALUES).text);
    else if (cure)
        fail_at(error, file, line, "not valid JSON at column %ld; %s", column, cure);
    else
        fail_at(error, file, line,
                "not valid JSON at column %ld, near `%.*s`; check the quotes, commas and brackets, and nest at most %d "
                "deep",
                column, (int)MIN(strcspn(stop, "\n"), 20), stop, CJSON_NESTING_LIMIT);
    return NULL;
}

cJSON *json_parse_start(const char *text) {
    return find_excess(text) ? NULL : cJSON_Parse(text);
}

char *json_print(const cJSON *json, bool indented) {
    char *printed = indented ? cJSON_Print(json) : cJSON_PrintUnformatted(json);
    if (!printed)
        g_error("out of memory while writing JSON");
    // cJSON escapes what is below a space, and passes on all else.
    size_t plain = 0;
    while (printed[plain] && (unsigned char)printed[plain] < 0x7f)
        plain++;
    GString *text = g_string_new_len(printed, (gssize)plain);
    g_autofree char *rest = printed[plain] ? g_utf8_make_valid(printed + plain, -1) : NULL;
    cJSON_free(printed);
    for (const char *at = rest; at && *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (letter >= ' ' && text_is_control(letter))
            g_string_append_printf(text, "\\u%04x", letter);
        else
            g_string_append_unichar(text, letter);
    }
    return g_string_free(text, false);
}

void json_write(const cJSON *json, bool indented, FILE *out) {
    g_autofree char *text = json_print(json, indented);
    fprintf(out, "%s\n", text);
}

void json_add_integer(cJSON *object, const char *key, uint64_t value) {
    cJSON_AddNumberToObject(object, key, (double)value);
}

cJSON *json_append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}
