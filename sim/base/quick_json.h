// Parses the plain lines that make up nearly all of a large trace, about five times as fast as cJSON and into the same
// tree: it allocates nothing, and leaves strings where they are. Whatever it is unsure of, it leaves to cJSON.
#pragma once

#include "sim/base/json.h"

enum { QUICK_JSON_VALUES = 128, QUICK_JSON_BYTES = 4096 };

typedef struct {
    cJSON values[QUICK_JSON_VALUES];
    size_t count;
    char text[QUICK_JSON_BYTES];
} QuickJson;

// The tree lives in `room`, until its next use. NULL for a line that is long, has an escape or a number that is hard to
// round, or is no JSON.
const cJSON *quick_json_parse(QuickJson *room, const char *line);
