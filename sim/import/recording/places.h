// Source lines for the stacks of native programs, from addr2line. Without it, or without debugging information, calls
// have no place.
#pragma once

#include "sim/base/idmap.h"
#include "sim/base/json.h"

typedef struct {
    IdMap stacks;      // by id: the `frames` of a log
    GHashTable *files; // a file to a table from each of its offsets to the frames there, inlined ones first
} Places;

// Takes a `stack` fact.
void places_add(Places *places, uint64_t id, const cJSON *frames);
// Looks up all that have been added.
void places_resolve(Places *places);
// Appends the source lines of a stack to `found`, for g_free.
void places_of(const Places *places, uint64_t id, GPtrArray *found);
void places_clear(Places *places);
