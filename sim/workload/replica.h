// One stage's parameters, and what its data-parallel replicas do to keep them equal: reduce the gradients, run the
// optimizer and, where that is sharded, gather the weights. A step begins with that gather, as every step but the first
// does in a long run.
#pragma once

#include "sim/workload/layout.h"
#include "sim/workload/passes.h"

// Blocks of one kind and one chunk, whose parameters travel together.
typedef struct {
    BlockKind kind;
    uint32_t chunk, count;
    double offset[POOL_COUNT], bytes[POOL_COUNT];
    bool borrowed; // a head that uses the embedding's bucket
} Bucket;

typedef struct {
    Groups replicas;
    bool sharded;
    BufferPart weights, gradients, state;
    BufferPart own_weights, own_gradients; // what this GPU updates: all of them, or its shard
} ParameterStore;

typedef struct {
    Writer *writer;
    const Layout3d *layout;
    const Network *network;
    uint32_t stage;
    GArray *buckets; // Bucket, in the order of the forward pass
    ParameterStore stores[POOL_COUNT];
    BufferPart norm, twin_gradients;
    bool overlaps[DIRECTIONS]; // whether collectives run beside the outermost passes
} Replica;

// Declares the caller set's communicators, and allocates.
void replica_init(Replica *replica, Writer *writer, const Layout3d *layout, const Network *network, uint32_t stage);
void replica_clear(Replica *replica);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Replica, replica_clear)

void replica_begin_step(const Replica *replica);
// Plays a chunk. If `outermost`, each bucket waits for its weights, or sends off its gradients.
void replica_pass(const Replica *replica, PassDirection direction, uint32_t chunk, bool outermost);
// `p2p` is the stream of the pipeline's sends.
void replica_end_step(const Replica *replica, const char *p2p);
