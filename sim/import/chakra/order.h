// ASTRA-sim starts whichever node is ready, where a stream runs its ops in a fixed order. This finds that order, by
// playing the workload once by ASTRA-sim's rules, at nominal speeds.
#pragma once

#include "sim/import/chakra/job.h"

#define NO_TURN UINT32_MAX

typedef struct {
    uint32_t rank_class, node;
    // For a receive, the turn of the send that it takes, or NO_TURN. For a collective, the first turn of its partners.
    uint32_t partner;
} ScheduledNode;

// Every node of every rank class as a ScheduledNode, each after all that it depends on. Partners in a collective stand
// together. Nodes that wait for ever are listed too, so that the trace shows the fault.
GArray *order_turns(EtJob *job);
