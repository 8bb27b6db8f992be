// One rank's Chakra file, cut down to what decides its timing.
#pragma once

#include "sim/base/error.h"

// Chakra's own numbers.
typedef enum { ET_INVALID, ET_METADATA, ET_LOAD, ET_STORE, ET_COMPUTE, ET_SEND, ET_RECEIVE, ET_COLLECTIVE } EtType;
typedef enum {
    ET_ALL_REDUCE,
    ET_REDUCE,
    ET_ALL_GATHER,
    ET_GATHER,
    ET_SCATTER,
    ET_BROADCAST,
    ET_ALL_TO_ALL,
    ET_REDUCE_SCATTER,
    ET_REDUCE_SCATTER_BLOCK,
    ET_BARRIER,
} EtCollective;

// An attribute that the node does not have.
#define ET_ABSENT UINT64_MAX

// It has no padding, so graphs are compared as bytes. Strings are interned.
typedef struct {
    uint64_t id, type, on_cpu, us;
    uint64_t collective, comm_size, source, target, tag, flops, tensor_size;
    uint64_t idle_dimensions; // a bit for each that `involved_dim` leaves out
    const char *name;
    const char *group; // its `pg_name`; for a metadata node, the text that defines groups; or NULL
    uint32_t first_dependency, dependencies;
} EtNode;

// For each node, a list of others.
typedef struct {
    uint32_t *first; // one more than there are nodes
    uint32_t *nodes;
} EtLists;

typedef struct {
    char *path;
    GArray *nodes;         // EtNode, by id
    GArray *ids;           // of their dependencies, until et_link
    EtLists before, after; // with no cycles
    uint32_t broken;       // dependencies that were dropped for that
    uint64_t broken_at;    // the id of a node that lost one
} EtGraph;

static inline const EtNode *et_node(const EtGraph *graph, uint32_t index) {
    return &g_array_index(graph->nodes, EtNode, index);
}

// Whether a regular file begins as a Chakra file does.
bool et_detect(const char *path);

EtGraph *et_read(const char *path, GStringChunk *strings, GError **error);
void et_free(EtGraph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EtGraph, et_free)

// For a hash table of linked graphs.
guint et_hash(const void *data);
gboolean et_equal(const void *a, const void *b);
