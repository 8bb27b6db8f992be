// What may make a rank of a virtual world differ from others, by its places in the groups that the program uses.
//
// Ranks of different *strata* are never taken for each other: they are in different families of groups, or at different
// places of one whose every place is special, such as a pipeline. Within a stratum, ranks with the same *traits* make a
// *cell*. The traits are: being the world's first or last rank, being odd, and in each group and in the node, being the
// first member or a root.
#pragma once

#include "sim/import/recording/rank_trace.h"

enum { MOST_ROOTS = 4 };

// A way to divide the world into groups.
typedef struct {
    const GroupFamily *family; // NULL for the nodes
    uint32_t size;
    bool every_place_differs;
    bool chained; // its members send to a few others, and not to all
    uint32_t roots[MOST_ROOTS], root_count;
} WorldAxis;

typedef struct {
    uint32_t size;
    GArray *axes; // WorldAxis
} Traits;

// `runs` has the RankTrace of each rank that ran.
void traits_init(Traits *traits, uint32_t size, uint32_t node_gpus, const WorldFacts *facts, const GPtrArray *runs);
void traits_clear(Traits *traits);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Traits, traits_clear)

static inline WorldAxis *traits_axis(const Traits *traits, uint32_t index) {
    return &g_array_index(traits->axes, WorldAxis, index);
}

static inline int32_t world_axis_place(const WorldAxis *axis, uint32_t rank) {
    return axis->family ? family_place(axis->family, rank) : (int32_t)(rank % axis->size);
}

uint64_t traits_stratum(const Traits *traits, uint32_t rank);

static inline uint32_t traits_count(const Traits *traits) {
    return traits->axes->len + 2;
}

// Sets a byte for each trait, in which one bit stands for the rank's value. Returns a hash of them.
uint64_t traits_of(const Traits *traits, uint32_t rank, uint8_t *bits);
