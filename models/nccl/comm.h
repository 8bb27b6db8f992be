// A communicator's shape: its members node by node, and the rings that fit each node's links.
#pragma once

#include "models/nccl/nccl.h"
#include "sim/base/idmap.h"

// The members in one node. A member's `place` counts from the first of them.
typedef struct {
    uint32_t first, size; // in NcclComm.gpus
    GArray *rings;        // uint32_t: the places in the order of each ring, one ring after another
    GArray *heads;        // uint32_t: a place for each NIC that the members have
} Host;

struct NcclComm {
    const Topology *topology;
    uint32_t count, *gpus; // ascending, so node by node
    GArray *hosts;         // Host
    uint32_t crowd;        // the most members in a node
    uint32_t heads;        // the fewest NICs in one
    bool switched;         // every member is on an NVSwitch
    LinkKind near;         // what its rings use in a node
    IdMap outlines;        // to ScheduleSummary
    IdMap messages;        // to Pattern
};

static inline const Host *comm_host(const NcclComm *comm, uint32_t index) {
    return &g_array_index(comm->hosts, Host, index);
}

// What the costs need to know of a schedule.
typedef struct {
    Pattern *pattern;
    uint32_t near_hops, far_hops; // on the longest way through it; for a ring, once round
} ScheduleSummary;

// For a ring, each edge carries the whole size; the caller scales that by its steps.
const ScheduleSummary *comm_outline(NcclComm *comm, Algorithm algorithm, Collective collective, uint32_t root);
Pattern *comm_message_pattern(NcclComm *comm, uint32_t from, uint32_t to, bool grouped);

// rings.c

// As many rings as the direct NVLinks between these GPUs of a board can carry at once, as places in `slots`. Where
// they have a switch, or no ring of NVLinks, it is one ring that keeps neighbours together.
GArray *rings_find(const Board *board, const uint32_t *slots, uint32_t count);

// tuner.c

// What NCCL would choose for a collective that runs as a ring, a tree or NVLS.
Choice tuner_choose(NcclComm *comm, Collective collective, double bytes);
