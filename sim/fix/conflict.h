// Two ops that need an edge between them. Unlike a finding, a conflict has a direction, and keeps apart the instances
// that need different edges: those of different graph launches, and of ranks at different distances.
#pragma once

#include "sim/order/findings.h"

// Ops are those of the original.
typedef struct {
    const Op *op;
    const Op *launch;  // of its graph, or NULL
    int32_t gpu_shift; // its GPU, counted from its rank
    bool on_host, early, grouped;
} ConflictSide;

typedef struct {
    FindingKind kind;
    ConflictSide from, to; // `from` must end before `to` starts
    int32_t shift;         // the rank of `to`, counted from that of `from`
    bool by_line;          // `from` is also the earlier by line, with repeats unrolled

    // The rest does not tell conflicts apart.
    bool firm; // it rests on nothing guessed or missing
    Name buffer;
    uint32_t rank;  // of `to`, in the first instance
    uint8_t *ranks; // of `to`: a flag for each
} Conflict;

guint conflict_hash(const void *conflict);
gboolean conflict_equal(const void *a, const void *b);

// The op that stands for it among the calls that the program makes: for an op of a graph, the launch.
static inline const Op *end_call(const ConflictSide *end) {
    return end->launch ? end->launch : end->op;
}

// A distance around a ring of `gpus`, the short way.
static inline int32_t ring_shift(int64_t distance, uint32_t gpus) {
    int64_t ahead = (distance % gpus + gpus) % gpus;
    return (int32_t)(ahead > gpus / 2 ? ahead - gpus : ahead);
}

static inline uint32_t ring_step(uint32_t from, int32_t shift, uint32_t gpus) {
    return (uint32_t)((((int64_t)from + shift) % gpus + gpus) % gpus);
}
