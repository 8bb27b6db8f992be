// A modelled machine, as its system file describes it. Each member is the value of the key with the same path, such
// as `nvlink.gb_per_s`; docs/systems.md explains them. Rates are in 10^9 bytes a second.
#pragma once

#include "models/host/host_calls.h"
#include "models/system/board.h"
#include "models/system/dtype.h"
#include "models/system/kernel_constants.h"
#include "sim/skew.h"

enum { SYSTEM_VERSION = 1, MOST_KEYS = 640 };

typedef struct {
    double gb_per_s, latency_us, copy_efficiency, nccl_efficiency;
} LinkModel;

// The values of `nccl.algo` and `nccl.proto` are these plus 1, with 0 for `auto`.
typedef enum { ALGO_RING, ALGO_TREE, ALGO_NVLS, ALGO_PAT, ALGO_P2P, ALGO_COUNT } Algorithm;
typedef enum { PROTO_LL, PROTO_LL128, PROTO_SIMPLE, PROTO_COUNT } Protocol;
// The values of `nccl.generation` and `net.layout`.
enum { GENERATION_VOLTA, GENERATION_AMPERE, GENERATION_HOPPER, GENERATION_BLACKWELL };
enum { LAYOUT_RAILS, LAYOUT_RACKS };

// What it costs NCCL to move data in one way.
typedef struct {
    double base_us, step_us, net_us, fill_us, fill_bytes, efficiency, channel_gb_per_s;
} Method;

// The parts of a system that a run may or may not use. The first are the kinds of link.
typedef enum {
    PART_KERNEL = LINK_KINDS,
    PART_ROOFLINE,
    PART_COMM,
    PART_NCCL,
    PART_SHAPES,
    PART_FRAMEWORK,
    PART_ANY,
    PART_COUNT
} Part;

struct SkewSystem {
    char *name;
    GPtrArray *changed; // the keys given to skew_system_set, as static strings
    Board *board;
    unsigned other_links; // a bit for each LinkKind that differs from what was measured
    // These are interned strings.
    const char *base; // the built-in system that it is, or derives from
    const char *description, *links_source;
    const char *sources[MOST_KEYS]; // by key
    struct {
        double gpus;
    } node;
    struct {
        double sms, clock_ghz, hbm_gb_per_s, hbm_gib, copy_engines, flops_per_cycle[DTYPE_COUNT];
        double capability, l2_mib, mma_share, boost, spread, power_w, context_bytes;
    } gpu;
    struct {
        double rated_w, idle_share, busy_share, hbm_share, tensor_share, vector_share, exponent, window_us;
    } power;
    struct {
        double compute_efficiency, hbm_efficiency, least_us, wave_cycles, scale;
        double gap_us, graph_gap_us, l2_saving, l2_carried;
        MatmulConstants matmul;
        AttentionConstants attention;
        PassConstants passes[PASS_KINDS];
    } kernel;
    struct {
        double launch_us, call_us, graph_launch_us, shared_launch_us, shared_peer_us, shared_sync_us, wake_us,
            barrier_us, copy_gb_per_s, queue_depth, scale;
        double cache_bytes, uncached_share, torch_us[HOST_CALL_KINDS];
    } host;
    struct {
        Accuracy families[KERNEL_FAMILIES];
        double roofline_error, host_error;
    } accuracy;
    LinkModel links[LINK_KINDS];
    struct {
        double domain_nodes;
    } nvlink;
    struct {
        double layout, nodes_a_leaf, oversubscription, ring_latency_share, ll_gb_per_s, peer_us, fill_us, tree_fill_us,
            fill_bytes;
    } net;
    struct {
        double crowding;
    } bridge;
    struct {
        double gpu, scale;
    } slow;
    struct {
        double copy_setup_us, scale;
    } comm;
    struct {
        double algo, proto, generation, base_us, sms, buffer_bytes, drain_steps, slices, least_slice_bytes,
            tree_efficiency;
        Method protocols[PROTO_COUNT], nvls, p2p;
        double nvls_sms, p2p_simple_us, p2p_self_share, p2p_net_channels, p2p_net_gb_per_s;
    } nccl;
    struct {
        double gpus, nodes, least_bytes, most_bytes;
    } measured;
};

// What one GPU holds.
static inline double system_hbm_bytes(const SkewSystem *system) {
    return system->gpu.hbm_gib * 0x1p30;
}

SkewSystem *system_copy(const SkewSystem *system);
// The name of a built-in system, or NULL past the last.
const char *system_builtin(size_t index);
// `name`, if a built-in system has it, and otherwise NULL.
const char *system_builtin_named(const char *name);
// The one that has a GPU of this name, such as "NVIDIA H100 80GB HBM3"; NULL if none has, or `gpu` is NULL.
const char *system_with_gpu(const char *gpu);
// The name that CUDA gives the GPU of the system's base.
const char *system_gpu_name(const SkewSystem *system);
// Gives it the node that `wires` (Wire) draw, with as many GPUs as they have.
bool system_rewire(SkewSystem *system, GArray *wires, const char *source, GError **error);

// Why a changed key cannot affect a run that used only the parts in `used`, a bit each; NULL if it can.
const char *system_why_unused(const char *key, unsigned used);
// Why a prediction for a collective lies beyond what the system was fitted to; NULL if it does not.
const char *system_why_extrapolated(const SkewSystem *system, uint32_t gpus, uint32_t nodes, double bytes);
