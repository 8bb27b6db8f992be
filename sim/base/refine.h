// Colour refinement: which vertices of a graph are alike. Two stay alike while they have the same colour and, for each
// label and colour, as many arcs with that label to vertices of that colour.
//
// A colour is a 64-bit hash of all that is known of a vertex, so two that differ pass as alike with a chance of 2^-64.
#pragma once

#include "sim/base/idmap.h"

#include <stdbool.h>

// It tells of each end to the other.
typedef struct {
    uint32_t from, to;
    uint64_t label;
} Arc;

// A colour that also depends on `fact`.
static inline uint64_t colour_with(uint64_t colour, uint64_t fact) {
    return id_hash(colour * 0x9E3779B97F4A7C15U + id_hash(fact + 1));
}

// The same for a number, of which the digits that rounding may have changed are left out.
uint64_t colour_with_real(uint64_t colour, double fact);
uint64_t colour_of_bytes(const void *bytes, size_t size);

// Changes `colours` until they tell all vertices apart that `arcs` (Arc) can. Returns false if that takes very many
// rounds, as it does where one odd vertex makes all others of a long ring differ.
bool colours_refine(uint64_t *colours, uint32_t count, const GArray *arcs);

// Returns how many colours there are. Unless `classes` is NULL, it gets their numbers, by first appearance.
uint32_t colours_number(const uint64_t *colours, uint32_t count, uint32_t *classes);
