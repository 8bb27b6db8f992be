// Groups findings by their cause: the one change to the source that would repair them all. A recording has a line for
// each rank and iteration, so one missing wait gives many findings, on many buffers.
#pragma once

#include "sim/check/check.h"

#define NO_FINDING UINT32_MAX

typedef struct {
    uint32_t leader; // the index of the finding that stands for the rest: the one at which the cure belongs
    uint32_t findings, buffers, ranks; // how many of each it has
    // For warnings: a finding whose cure would also remove them all, or NO_FINDING. Reports then tell only of that one.
    uint32_t cured_with;
} SourceCause;

typedef struct {
    GArray *all;  // SourceCause, in the order of their leaders
    uint32_t *of; // by finding: the index of its cause
} Causes;

// `findings` is one of the check's lists. One that has no source location is a cause of its own.
Causes causes_find(const SkewCheck *check, const GArray *findings);
void causes_clear(Causes *causes);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Causes, causes_clear)

static inline const SourceCause *causes_at(const Causes *causes, uint32_t index) {
    return &g_array_index(causes->all, SourceCause, index);
}

// A sentence on the findings that the leader stands for, or NULL if there are none.
char *cause_describe_rest(const SourceCause *cause);
