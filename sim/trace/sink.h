// Where an importer puts the trace that it makes. A sink builds a program from the records and may copy them out, so
// an input and its imported trace cannot differ, and the n-th record is line n in both.
#pragma once

#include "sim/base/json.h"

typedef struct {
    // Takes one record of docs/trace-format.md, the header first. The record stays the caller's.
    bool (*put)(void *context, const cJSON *record, GError **error);
    void *context;
} Sink;

// Takes the record. It is dropped if `sink` is NULL or `*error` is set, so a writer can put many and look once.
static inline void sink_put(const Sink *sink, cJSON *record, GError **error) {
    if (sink && !*error)
        sink->put(sink->context, record, error);
    cJSON_Delete(record);
}
