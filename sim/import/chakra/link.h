// Turns a graph's dependencies from ids into lists of nodes.
#pragma once

#include "sim/import/chakra/graph.h"

// Sets `before` and `after`. A dependency on a node that is not there is met from the start. Among nodes that depend on
// each other in a cycle, those on a higher id are dropped.
void et_link(EtGraph *graph);

// For each collective, the index of the next plus 1, or 0, when nodes run one by one, lowest id first.
uint32_t *et_chain_collectives(const EtGraph *graph);
