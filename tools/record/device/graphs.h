// Graphs, captured or built node by node.
#pragma once

#include "launches.h"

uint64_t graph_id(const Graph *graph);
// The graph with this id if it is still being captured, or NULL.
Graph *graph_capturing(uint64_t id);
void graph_add_host_function(Graph *graph, HostFunction host);
