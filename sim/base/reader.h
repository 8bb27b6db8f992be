// Takes apart the JSON of a file that people edit. Only the first error is kept, so a caller reads all that it needs
// and then looks at `error` once.
#pragma once

#include "sim/base/json.h"

typedef struct {
    const char *file;
    uint32_t line;
    GError *error;
} JsonReader;

void reader_refuse(JsonReader *reader, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Requires an object, which messages call `what`, whose members are among `known` (ending with NULL) or start with
// `x_`. `object` may be NULL.
void reader_check_members(JsonReader *reader, const cJSON *object, const char *what, const char *const *known);

// These give NULL, or `otherwise`, for a member that is absent or wrong.
const char *reader_text(JsonReader *reader, const cJSON *object, const char *key);
uint64_t reader_whole(JsonReader *reader, const cJSON *object, const char *key, uint64_t most, uint64_t otherwise);
