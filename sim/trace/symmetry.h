// Which ranks of a plan are alike, whatever the machine. It is a graph of the ranks and of the connections that their
// ports lead to, with colours that cannot be refined further. So alike ranks have the same script, and port by port
// alike connections, which in turn have alike ranks.
#pragma once

#include "sim/base/refine.h"
#include "sim/trace/scripts.h"

// A communicator; all messages, notifies or signals of one name from one rank to another; or, with PORT_NEIGHBOUR, a
// cluster: the ranks that reach each other through buffers, events or flags. Most ranks are a cluster of their own. No
// two ranks of a cluster are alike, so a cluster is kept or left out as a whole.
typedef struct {
    PortKind kind;
    uint32_t comm;     // of a communicator or its messages
    uint32_t from, to; // of a cluster, `from` is its lowest rank
} Connection;

typedef struct {
    const Plan *plan;
    Scripts scripts;
    uint32_t *first_target;    // by rank: where its ports begin in `targets`
    uint32_t *targets;         // the vertex that each port leads to
    uint32_t *cluster;         // by rank: that vertex
    uint32_t *next_in_cluster; // by rank; NO_RANK after the last
    GArray *connections;       // Connection

    // The vertices are the ranks, and then the connections.
    uint32_t vertex_count;
    uint64_t *colours;
    GArray *arcs; // Arc
} Symmetry;

// NULL where few ranks are alike, and for a program that has to be seen whole: a profile, one whose ranks drive other
// GPUs than their own, or one in which a partner is missing.
Symmetry *symmetry_new(const Plan *plan);
void symmetry_free(Symmetry *symmetry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Symmetry, symmetry_free)

static inline const Script *symmetry_script(const Symmetry *symmetry, uint32_t rank) {
    return &symmetry->scripts.all[symmetry->scripts.of_rank[rank]];
}

// The vertex that a port of the rank leads to.
static inline uint32_t symmetry_target(const Symmetry *symmetry, uint32_t rank, Port port) {
    return symmetry->targets[symmetry->first_target[rank] + script_port(symmetry_script(symmetry, rank), port)];
}

static inline const Connection *symmetry_connection(const Symmetry *symmetry, uint32_t vertex) {
    return &g_array_index(symmetry->connections, Connection, vertex - symmetry->plan->ranks);
}
