#include "sim/base/reader.h"

#include "sim/base/text.h"

#include <math.h>

void reader_refuse(JsonReader *reader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(reader->error ? NULL : &reader->error, reader->file, reader->line, format, arguments);
    va_end(arguments);
}

void reader_check_members(JsonReader *reader, const cJSON *object, const char *what, const char *const *known) {
    if (!cJSON_IsObject(object))
        reader_refuse(reader, "%s is no JSON object; put it in { and }", what);
    for (const cJSON *member = object ? object->child : NULL; member && !reader->error; member = member->next) {
        if (g_str_has_prefix(member->string, "x_"))
            continue;
        g_autofree char *cure = g_strv_contains(known, member->string)
                                    ? NULL
                                    : text_suggest(member->string, known, g_strv_length((char **)known));
        if (cure)
            reader_refuse(reader, "%s has no field `%.80s`; %s", what, member->string, cure);
        else if (cJSON_GetObjectItemCaseSensitive(object, member->string) != member)
            reader_refuse(reader, "%s has `%s` twice; keep one", what, member->string);
    }
}

uint64_t reader_whole(JsonReader *reader, const cJSON *object, const char *key, uint64_t most, uint64_t otherwise) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (value && cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble <= (double)most &&
        value->valuedouble == floor(value->valuedouble))
        return (uint64_t)value->valuedouble;
    if (value)
        reader_refuse(reader, "`%s` is no whole number from 0 to %s; make it one", key, text_count(most).text);
    return otherwise;
}

const char *reader_text(JsonReader *reader, const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (value && !cJSON_IsString(value))
        reader_refuse(reader, "`%s` is no string; put it in double quotes", key);
    return cJSON_GetStringValue(value);
}
