// cJSON with errors that have a place.
#pragma once

#include "sim/base/error.h"

#include <cJSON.h>
#include <stdio.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

// Parses all of `text`, which begins at `line` of `file`.
cJSON *json_parse(const char *text, const char *file, uint32_t line, GError **error);

// `json` as text, on one line or `indented`. It is valid UTF-8, and every control character in a string is escaped.
char *json_print(const cJSON *json, bool indented);
// Writes that, and a newline.
void json_write(const cJSON *json, bool indented, FILE *out);

// The value that begins `text`, or NULL. Whatever follows it is ignored.
cJSON *json_parse_start(const char *text);

// Adds a whole number below 2^53.
void json_add_integer(cJSON *object, const char *key, uint64_t value);

// Adds an empty object to `array`, and returns it.
cJSON *json_append_object(cJSON *array);
