// One collective alone, as nccl-tests times it: the time from each call to the next when they follow back to back.
#pragma once

#include "models/nccl/nccl.h"

typedef struct {
    Collective collective;
    uint32_t gpus, nodes;
    bool one_thread;
} Setup;

static inline const char *setup_launch(const Setup *setup) {
    return setup->one_thread ? SKEW_LAUNCH_ONE_THREAD : SKEW_LAUNCH_PROCESS;
}

// A communicator of all the GPUs of a machine. It must not move.
typedef struct {
    Topology topology;
    NcclComm *comm;
} Bench;

// `nodes` of 0 fills nodes one by one.
Bench *bench_new(const SkewSystem *system, uint32_t gpus, uint32_t nodes, GError **error);
void bench_free(Bench *bench);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bench, bench_free)

// In closed form, which is what the engine gives for each of many calls. `cost` may be NULL.
double bench_time_us(Bench *bench, const Setup *setup, double bytes, NcclCost *cost);
// The host's part of that: what it takes to make one call for each GPU.
double bench_host_us(const Bench *bench, const Setup *setup);

// Finds "all_reduce" however it is spelt, such as "AllReduce" or "all_reduce_perf".
bool collective_find(const char *name, Collective *collective, GError **error);
// nccl-tests' bus bandwidth over its algorithm bandwidth.
double collective_bus_factor(Collective collective, uint32_t gpus);
