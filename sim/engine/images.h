// What the connections of a folded program ask of a machine. Each connection of the fold stands for its images, the
// connections of its class in the whole program, and this works out the transfers of every one of them.
#pragma once

#include "models/nccl/nccl.h"
#include "sim/trace/fold.h"

// One way in which a connection loads the links.
typedef struct {
    uint32_t vertex;
    uint32_t demand; // the same for the like transfer of each image
    Pattern *pattern;
} ImageTransfer;

typedef struct {
    NcclComm **comms; // by communicator of the whole program, where used; they own their patterns
    uint32_t comm_count;
    IdMap copies;      // see pattern_of_copy
    GArray *transfers; // ImageTransfer
    uint32_t demand_count;
} Images;

// Adds what its transfers cost to the colour of each connection. Returns false if the fold cannot be simulated.
bool images_init(Images *images, const Fold *fold, const Topology *topology, uint64_t *colours);
void images_clear(Images *images);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Images, images_clear)

// The cost of an NCCL op of GPU `own`, which names `peer` as its peer or root.
static inline NcclCost cost_of_op(NcclComm *comm, const Op *op, uint32_t own, uint32_t peer, bool grouped,
                                  uint64_t bytes) {
    if (op_is_collective(op->kind))
        return nccl_collective(comm, (Collective)(op->kind - OP_ALL_REDUCE), peer, (double)bytes);
    return nccl_message(comm, op->kind == OP_SEND ? own : peer, op->kind == OP_SEND ? peer : own, grouped,
                        (double)bytes);
}
