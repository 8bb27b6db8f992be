// Sorts all ranks of a virtual world into classes by those that ran, and says which ranks should run next.
//
// Within a stratum (traits.h), ranks that ran alike show a *behaviour*. A cell in which no rank ran gets the behaviour
// whose ranks, between them, have each of its traits, unless a rank with another behaviour would pass that test too.
// Otherwise one of the cell's ranks is wanted. So are the lowest and the highest rank of each behaviour.
//
// Where two ranks of one cell differ, but communicate alike, the data is taken to be the cause, and the stratum is
// judged by communication alone. Where they communicate differently, their place in some small group may explain it,
// and becomes part of the stratum. Failing that, the rank at which the behaviour changes is found by bisection.
#pragma once

#include "sim/import/recording/traits.h"

typedef struct {
    const RankTrace *model; // whose calls all its ranks make
    GArray *ranks;          // uint32_t, ascending
    GByteArray *relative;   // for each of the model's messages: whether the peer counts from a rank's own place
} RankClass;

typedef struct {
    GPtrArray *classes;  // RankClass *, by their first ranks
    GArray *wanted;      // uint32_t; with none, the classes are settled
    uint32_t unmodelled; // ranks that are in no class, since none of their stratum ran
    bool by_communication, chained;
} WorldClasses;

// `runs` has the RankTrace of each rank that ran, by rank.
WorldClasses world_classes_find(uint32_t size, uint32_t node_gpus, const WorldFacts *facts, const GPtrArray *runs);
void world_classes_clear(WorldClasses *classes);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WorldClasses, world_classes_clear)
