// The ranks of a virtual world that ran, sorted by what they did. See classes.h.
#pragma once

#include "sim/import/recording/rank_trace.h"

// The rules by which a message's peer is the same on all ranks of a behaviour.
enum { SAME_PLACE = 1, SAME_DISTANCE = 2 };

typedef struct {
    GPtrArray *runs;   // RankTrace *
    GByteArray *rules; // by message
} Behaviour;

// Returns the Behaviours of `runs`, judged by all their calls or by their communication alone.
GPtrArray *behaviours_of(const GPtrArray *runs, bool by_communication);
