// Who sends to whom in a ring, a tree, NVLS or PAT, apart from what it costs.
//
// Data flows along edges between stations. A station is one role of one GPU, or of its node's NVSwitch, and passes a
// slice on once it has that slice from every edge into it. In a ring it passes on the slice before.
#pragma once

#include "models/nccl/nccl.h"

typedef struct {
    uint32_t gpu;
    bool in_switch;
} Station;

typedef struct {
    uint32_t from, to; // stations
    double share;      // of the size
} Hop;

typedef struct {
    GArray *stations, *hops;
    bool cyclic;
    uint32_t near_hops, far_hops; // on the longest way through it; for a ring, once round
} Schedule;

Schedule *schedule_new(const NcclComm *comm, Algorithm algorithm, Collective collective, uint32_t root);
void schedule_free(Schedule *schedule);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Schedule, schedule_free)

static inline const Station *schedule_station(const Schedule *schedule, uint32_t index) {
    return &g_array_index(schedule->stations, Station, index);
}

static inline const Hop *schedule_hop(const Schedule *schedule, uint32_t index) {
    return &g_array_index(schedule->hops, Hop, index);
}

Route schedule_route(const Schedule *schedule, const Topology *topology, const Hop *hop);
// The same as a pattern, which the communicator keeps.
Pattern *schedule_pattern(const Schedule *schedule, NcclComm *comm, const Hop *hop);

// The parent of a node in one of the two trees over `count` nodes; the root is its own. A node that has children in
// one tree is a leaf in the other, but for at most one.
uint32_t tree_parent(uint32_t count, uint32_t node, bool second);
