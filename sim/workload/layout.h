// How a training step is spread over the GPUs. Ranks count through TP first, then the replicas, then the stages.
#pragma once

#include "sim/workload/network.h"

// By default, no TP or EP group is larger.
enum { NODE_GPUS = 8 };

// What a training workload can split. It has the keys of those alone.
enum {
    SPLITS_TENSORS = 1 << 0,
    SPLITS_STAGES = 1 << 1,
    SPLITS_EXPERTS = 1 << 2,
    SPLITS_OPTIMIZER = 1 << 3, // by default; otherwise only on request
    SPLITS_WEIGHTS = 1 << 4,
};

// What a workload is asked to make.
typedef struct {
    const char *name;
    unsigned splits;
    Settings *settings;
    const Model *model; // NULL for a workload that has none
    uint32_t gpus;
} Request;

typedef struct {
    NetworkOptions network;
    uint32_t pp, dp, interleave;
    uint32_t microbatches; // of each replica
    bool shard_optimizer, overlap;
} Layout3d;

// Reads the keys, chooses defaults that divide the GPUs, and fills in the header.
bool layout_read(Layout3d *layout, const Request *request, WorkloadHeader *header, GError **error);
// The layers of a stage's chunk. Where they do not divide, the first and last chunks of the model have one fewer.
uint32_t layout_layers(const Layout3d *layout, uint32_t stage, uint32_t chunk);

// The largest number up to `most` that divides both.
uint32_t shared_factor(uint32_t a, uint32_t b, uint32_t most);
// Fails unless the replicas, of `each` GPUs, fill the request's GPUs. `keys` names what makes up `each`.
bool layout_check_gpus(const Request *request, uint64_t each, const char *keys, GError **error);
// Reads `work.batch`, and sets `shares` to how many times it holds `unit` sequences for each replica.
bool layout_read_batch(const Request *request, uint32_t replicas, uint32_t unit, uint32_t *shares, GError **error);
