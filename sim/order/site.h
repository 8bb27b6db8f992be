// One op of one rank in one iteration.
#pragma once

#include "sim/trace/program.h"

typedef struct {
    const Op *op;
    uint64_t position; // among the unrolled lines; for an op of a graph, its launch's
    uint64_t inner;    // for an op of a graph, its position when captured, plus 1; otherwise 0
    uint32_t rank : RANK_BITS;
    uint32_t on_host : 1; // this part of the op is work of the host thread
    uint32_t early : 1;   // this part is the kernel's `early_reads`
    uint32_t grouped : 1; // an NCCL group held it back
    uint32_t spoiled : 1; // as a writer of data: another write overlapped it in time
    uint32_t gpu;
} Site;

// With `position`, this orders sites as the format does: by line, then by rank.
static inline uint64_t site_minor(const Site *site) {
    return site->inner << RANK_BITS | site->rank;
}

static inline bool site_before(const Site *a, const Site *b) {
    return a->position != b->position ? a->position < b->position : site_minor(a) < site_minor(b);
}

static inline bool site_same(const Site *a, const Site *b) {
    return a->position == b->position && site_minor(a) == site_minor(b);
}

// Whether they are also the same part of that op.
static inline bool site_same_part(const Site *a, const Site *b) {
    return site_same(a, b) && a->on_host == b->on_host && a->early == b->early;
}

// Two flag ops, or two calls of host threads, of which `then` cannot take effect before `first` has.
typedef struct {
    Site first, then;
} Ordering;

static inline bool ordering_is_of_calls(const Ordering *ordering) {
    return !op_is_value(ordering->first.op->kind);
}
