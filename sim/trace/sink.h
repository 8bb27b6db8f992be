// Where an importer puts the trace that it makes. A sink builds a program from the records and may copy them out, so
// an input and its imported trace cannot differ, and the n-th record is line n in both.
#pragma once

#include "sim/base/json.h"

typedef struct {
    // Takes one record of docs/trace-format.md, the header first. The record stays the caller's.
    bool (*put)(void *context, const cJSON *record, GError **error);
    void *context;
} Sink;
