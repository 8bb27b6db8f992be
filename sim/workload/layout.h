// How a training step is spread over the GPUs. Ranks count through TP first, then CP, the replicas and the stages.
#pragma once

#include "sim/workload/network.h"

// The words of `work.shard`.
typedef enum { SHARD_NONE, SHARD_OPTIMIZER, SHARD_WEIGHTS } Sharding;

// What a training workload does by default. Every key can change it.
typedef struct {
    bool splits_tensors, splits_stages, splits_experts, ep_overlap;
    Sharding shard;
    StackKind stack;
} Preset;

// What a workload is asked to make.
typedef struct {
    const char *name;
    Preset preset;
    Settings *settings;
    const Model *model; // NULL for a workload that has none
    uint32_t gpus;
} Request;

typedef struct {
    NetworkOptions network;
    uint32_t pp, dp, interleave;
    uint32_t microbatches; // of each replica
    Sharding shard;
    bool reshards;         // sharded weights are gathered for each pass, and not once for the step
    uint32_t shard_gpus;   // the most that split one copy
    double gradient_bytes; // of one parameter
    uint32_t kernel_us;
    uint32_t last_layers; // those of the model's last chunk, where that makes room for the head; otherwise 0
    bool overlap;
} Layout3d;

// Reads the keys, chooses defaults that divide the GPUs, and fills in the header.
bool layout_read(Layout3d *layout, const Request *request, WorkloadHeader *header, GError **error);
// The number of the first layer of the chunk at this place in the model. Past the last chunk, it is the number of
// layers.
uint32_t layout_first_layer(const Layout3d *layout, uint32_t place);

// The largest number up to `most` that divides both.
uint32_t shared_factor(uint32_t a, uint32_t b, uint32_t most);
// Fails unless the replicas, of `each` GPUs, fill the request's GPUs. `keys` names what makes up `each`.
bool layout_check_gpus(const Request *request, uint64_t each, const char *keys, GError **error);
// Reads `work.batch`, and sets `shares` to how many times it holds `unit` sequences for each replica.
bool layout_read_batch(const Request *request, uint32_t replicas, uint32_t unit, uint32_t *shares, GError **error);
