// What one kind of transfer asks of the links, for each byte of its size. It holds no rates, so it outlives a change
// of them.
//
// A ring moves at the pace of its slowest link, so a pattern is not a flow for each edge: all links with the same
// load make one flow, which takes that share of each at once. A collective on any number of GPUs is then a few flows.
#pragma once

#include "models/fabric/topology.h"

typedef struct {
    uint32_t link;
    double payload; // bytes of data
    double wire;    // in `flow_loads`: the capacity that they take, with the overhead
} Load;

typedef struct {
    GArray *loads;           // Load; once sealed, one a link, and never changed
    uint32_t crowd;          // 0 for a copy engine; for NCCL, how many GPUs of a node take part
    double peak[LINK_KINDS]; // the greatest payload of a link of that kind, over its share of the kind's rate
    GArray *flow_loads;      // a copy with `wire`, in order of that; NULL until needed, as is the next
    GArray *flows;           // uint32_t: where each flow begins in `flow_loads`, and then their end
    int64_t first_route;     // for the fabric: the number of its first flow in SimGrid, or -1
} Pattern;

Pattern *pattern_new(uint32_t crowd);
void pattern_free(Pattern *pattern);

// Sends `share` of the size along a route.
void pattern_add(Pattern *pattern, const Route *route, double share);
Pattern *pattern_seal(Pattern *pattern, const Topology *topology);
void pattern_make_flows(Pattern *pattern, const Topology *topology);

// With the links to itself: on those of one kind, and on all.
double pattern_seconds_on(const Pattern *pattern, const Topology *topology, LinkKind kind);
double pattern_seconds_per_byte(const Pattern *pattern, const Topology *topology);

// A whole copy with the links to itself, or 0 where it crosses none.
double pattern_copy_us(const Topology *topology, Location from, Location to, double bytes);

// The kind of link that sets its pace, or LINK_KINDS if it has none.
LinkKind pattern_slowest(const Pattern *pattern, const Topology *topology);

static inline const Load *pattern_at(const Pattern *pattern, uint32_t index) {
    return &g_array_index(pattern->loads, Load, index);
}
