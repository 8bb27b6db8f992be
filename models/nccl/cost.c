// What a chosen algorithm and protocol take. docs/timing-model.md has the formulas.
#include "models/gpu/gpu.h"
#include "models/nccl/comm.h"

#include <math.h>

const char *const COLLECTIVE_NAMES[NCCL_COLLECTIVES] = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                                        "broadcast",  "reduce",     "send_recv"};
const char *const ALGORITHM_NAMES[ALGO_COUNT] = {"ring", "tree", "nvls", [ALGO_P2P] = "p2p"};
const char *const PROTOCOL_NAMES[PROTO_COUNT] = {"ll", "ll128", "simple"};

// From NCCL's src/include/device.h and src/init.cc: the share of a protocol's bytes that is data and not flags, and
// the data in one of a connection's eight slots.
static const double PAYLOAD_SHARE[PROTO_COUNT] = {0.5, 120.0 / 128, 1};
static const double SLOT_BYTES[PROTO_COUNT] = {32 << 10, 576000, 512 << 10};
static const double NVLS_SLOT_BYTES = 128 << 10;
// A message gets a channel for each slot that it fills. Off NVLink, its slots are a quarter of the size.
static const double P2P_SLOT_BYTES = 128 << 10, P2P_BUFFER_SHARE_OFF_NVLINK = 0.25, P2P_CHANNELS_OFF_NVLINK = 2;

// What a stream of slices loses to starting and stopping. The slices grow as the root of the volume, which balances
// their overhead against their length, until they fill the buffers.
static double fill_us(double most_us, double full_bytes, double volume) {
    return most_us * sqrt(volume / (volume + full_bytes));
}

// The transfer of `bytes` times the pattern. `pace` is the share of the time for which it keeps the links in a node
// busy. Across nodes, PCIe is fed by the NIC, and does not wait for the SMs.
static TransferRequest ship(const NcclComm *comm, Pattern *pattern, double bytes, double payload, double pace) {
    double us_per_second = bytes / payload * 1e6, wire_us = 0, us = 0;
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++) {
        double on_kind = pattern_seconds_on(pattern, comm->topology, kind) * us_per_second;
        bool paced = kind == LINK_NVLINK || (kind == LINK_PCIE && pattern->peak[LINK_NET] == 0);
        wire_us = fmax(wire_us, on_kind);
        us = fmax(us, paced ? on_kind / pace : on_kind);
    }
    return (TransferRequest){pattern, bytes, us, us > 0 ? wire_us / us : 1, false};
}

static void slow_to(TransferRequest *shipment, double us) {
    if (us > shipment->us) {
        shipment->duty *= shipment->us / us;
        shipment->us = us;
    }
}

// A member alone, or a message to oneself, is a copy within the GPU.
static NcclCost local_cost(const NcclComm *comm, Pattern *empty, double bytes) {
    double us = gpu_memory_demand(comm->topology->system, 2 * bytes).us;
    return (NcclCost){.choice = {ALGO_P2P, PROTO_SIMPLE, 1}, .latency_us = us, .shipment = {empty, bytes, 0, 1, false}};
}

// Each member sends `bytes` times the pattern, in a message of `each` to every one of its `peers`, of which
// `far_peers` are in other nodes.
static NcclCost p2p_cost(const NcclComm *comm, Pattern *pattern, double bytes, double each, double peers,
                         double far_peers) {
    const SkewSystem *system = comm->topology->system;
    const Method *p2p = &system->nccl.p2p;
    LinkKind kind = pattern->peak[LINK_PCIE] > 0 ? LINK_PCIE : LINK_NVLINK;
    kind = far_peers > 0 ? LINK_NET : kind;
    double ll_us = each / p2p->channel_gb_per_s / 1e3, simple_us = system->nccl.p2p_simple_us;
    simple_us += far_peers > 0 ? system->nccl.protocols[PROTO_SIMPLE].net_us : 0;
    bool ll = system->nccl.proto == 0 ? ll_us < simple_us : system->nccl.proto == PROTO_LL + 1;
    double most_channels = fmin(system->nccl.sms, kind == LINK_NVLINK ? INFINITY : P2P_CHANNELS_OFF_NVLINK * peers);
    NcclCost cost = {.choice = {ALGO_P2P, ll ? PROTO_LL : PROTO_SIMPLE,
                                (uint32_t)fmin(peers * ceil(each / P2P_SLOT_BYTES), most_channels)}};
    double own_copy = each < bytes ? system->nccl.p2p_self_share / peers : 0;
    cost.shipment = ship(comm, pattern, bytes, PAYLOAD_SHARE[cost.choice.protocol], p2p->efficiency / (1 + own_copy));
    slow_to(&cost.shipment, ll ? ll_us : 0);
    cost.setup_us = p2p->base_us + peers * p2p->step_us + far_peers * system->net.peer_us + (ll ? 0 : simple_us) +
                    fill_us(p2p->fill_us, p2p->fill_bytes, each * peers);
    cost.latency_us = cost.setup_us + system->links[kind].latency_us;
    cost.own_us = cost.setup_us + cost.shipment.us;
    return cost;
}

NcclCost nccl_message(NcclComm *comm, uint32_t from, uint32_t to, bool grouped, double bytes) {
    Pattern *pattern = comm_message_pattern(comm, from, to, grouped);
    if (from == to)
        return local_cost(comm, pattern, bytes);
    NcclCost cost = p2p_cost(comm, pattern, bytes, bytes, 1, pattern->peak[LINK_NET] > 0);
    cost.buffered = bytes <= comm->topology->system->nccl.buffer_bytes *
                                 (pattern->peak[LINK_NVLINK] > 0 ? 1 : P2P_BUFFER_SHARE_OFF_NVLINK);
    return cost;
}

// The slowest message sets the pace. But where sends are buffered, members run ahead of each other, and the calls
// follow at the mean of the messages' times.
static NcclCost shift_cost(NcclComm *comm, double bytes) {
    double far_share = comm->hosts->len > 1 ? (double)comm->hosts->len / comm->count : 0;
    Pattern *pattern = comm_outline(comm, ALGO_P2P, NCCL_SEND_RECV, 0)->pattern;
    NcclCost cost = p2p_cost(comm, pattern, bytes, bytes, 1, far_share > 0);
    if (far_share > 0) {
        NcclCost first = nccl_message(comm, comm->gpus[0], comm->gpus[1], true, bytes);
        cost.buffered = nccl_message(comm, comm->gpus[comm->count - 1], comm->gpus[0], true, bytes).buffered;
        cost.own_us = fmax(cost.own_us, far_share * (cost.latency_us + cost.shipment.us) +
                                            (1 - far_share) * (first.latency_us + first.shipment.us));
    }
    return cost;
}

// Sets the latencies of an op in which each member sends `volume`.
static void add_latencies(const NcclComm *comm, NcclCost *cost, double volume) {
    const SkewSystem *system = comm->topology->system;
    const Method *protocol = &system->nccl.protocols[cost->choice.protocol];
    bool nvls = cost->choice.algorithm == ALGO_NVLS;
    const Method *method = nvls ? &system->nccl.nvls : protocol;
    cost->setup_us = system->nccl.base_us + method->base_us;
    if (method->fill_us > 0)
        cost->setup_us += fill_us(method->fill_us, method->fill_bytes, volume);
    if (comm->hosts->len > 1)
        cost->setup_us += fill_us(cost->choice.algorithm == ALGO_RING ? system->net.fill_us : system->net.tree_fill_us,
                                  system->net.fill_bytes, volume);
    // While one GPU of a ring waits for the network, the others in its node have work.
    bool hidden = cost->choice.algorithm == ALGO_RING && comm->crowd > 1;
    cost->near_us = system->links[comm->near].latency_us + method->step_us;
    cost->far_us = protocol->step_us + (system->links[LINK_NET].latency_us + protocol->net_us) *
                                           (hidden ? system->net.ring_latency_share : 1);
}

// In bytes a microsecond. From the network, LL's flags are polled in the host's memory.
static double channel_rate(const SkewSystem *system, Protocol protocol, bool from_network) {
    double gb_per_s = system->nccl.protocols[protocol].channel_gb_per_s;
    return 1e3 * (protocol == PROTO_LL && from_network ? fmin(gb_per_s, system->net.ll_gb_per_s) : gb_per_s);
}

// Sets the transfer, which the links or the channels' SMs limit.
static void add_transfer(const NcclComm *comm, NcclCost *cost, Pattern *pattern, double bytes, double volume,
                         double pace) {
    const SkewSystem *system = comm->topology->system;
    Choice choice = cost->choice;
    const Method *protocol = &system->nccl.protocols[choice.protocol];
    pace *= choice.protocol == PROTO_SIMPLE ? 1 : protocol->efficiency;
    cost->shipment = ship(comm, pattern, bytes, PAYLOAD_SHARE[choice.protocol], pace);
    slow_to(&cost->shipment, volume / choice.channels / channel_rate(system, choice.protocol, comm->hosts->len > 1));
}

// Each step moves 1/n of the size along every edge. After the last, the links wait while the SMs store what came.
static void cost_ring(const NcclComm *comm, const ScheduleSummary *outline, double laps, double bytes, NcclCost *cost) {
    double n = comm->count, steps = laps * (n - 1), volume = bytes * steps / n;
    double far_steps = ceil(steps * outline->far_hops / n);
    add_latencies(comm, cost, volume);
    add_transfer(comm, cost, outline->pattern, volume, volume,
                 steps / (steps + comm->topology->system->nccl.drain_steps));
    cost->slices = steps;
    cost->latency_us = cost->setup_us + (steps - far_steps) * cost->near_us + far_steps * cost->far_us;
}

// How long the first slice takes to pass every hop but one, while the links ahead of it are empty.
static double pipeline_fill_us(const NcclComm *comm, const ScheduleSummary *outline, Choice choice, double bytes) {
    const SkewSystem *system = comm->topology->system;
    double each = bytes / choice.channels, depth = outline->near_hops + outline->far_hops;
    double slot = choice.algorithm == ALGO_NVLS ? NVLS_SLOT_BYTES : SLOT_BYTES[choice.protocol];
    double slice = fmin(fmax(each / system->nccl.slices, system->nccl.least_slice_bytes), fmin(slot, each));
    double us_per_byte[2];
    for (int far = 0; far < 2; far++) {
        LinkKind kind = far ? LINK_NET : comm->near;
        double link_rate = system->links[kind].gb_per_s * 1e3 * (far ? comm->crowd : 1) / choice.channels;
        us_per_byte[far] = 1 / fmin(channel_rate(system, choice.protocol, far), link_rate);
    }
    return slice * (outline->near_hops * us_per_byte[0] + outline->far_hops * us_per_byte[1]) * (depth - 1) / depth;
}

// A chain, a tree or NVLS is a pipeline. Its slices are as many as give it that time to fill.
static void cost_pipeline(const NcclComm *comm, const ScheduleSummary *outline, double bytes, NcclCost *cost) {
    const SkewSystem *system = comm->topology->system;
    Choice choice = cost->choice;
    bool tree = choice.algorithm == ALGO_TREE, nvls = choice.algorithm == ALGO_NVLS;
    add_latencies(comm, cost, bytes);
    add_transfer(comm, cost, outline->pattern, bytes, tree && comm->count > 2 ? 2 * bytes : bytes,
                 nvls ? system->nccl.nvls.efficiency : 1);
    slow_to(&cost->shipment, tree ? cost->shipment.us / system->nccl.tree_efficiency : 0);
    double filling_us = pipeline_fill_us(comm, outline, choice, bytes);
    cost->slices = filling_us > 0 ? (outline->near_hops + outline->far_hops - 1) * cost->shipment.us / filling_us : 1;
    cost->latency_us =
        cost->setup_us + outline->near_hops * cost->near_us + outline->far_hops * cost->far_us + filling_us;
    cost->buffered = choice.algorithm == ALGO_RING && bytes <= system->nccl.buffer_bytes;
    cost->own_us = cost->setup_us + cost->near_us + cost->shipment.us;
}

NcclCost nccl_collective(NcclComm *comm, Collective collective, uint32_t root, double bytes) {
    double n = comm->count;
    if (comm->count == 1)
        return local_cost(comm, comm_message_pattern(comm, comm->gpus[0], comm->gpus[0], false), bytes);
    if (collective == NCCL_SEND_RECV)
        return shift_cost(comm, bytes);
    if (collective == NCCL_ALL_TO_ALL)
        return p2p_cost(comm, comm_outline(comm, ALGO_P2P, collective, root)->pattern, bytes, bytes / n, n - 1,
                        n - comm->crowd);
    NcclCost cost = {.choice = tuner_choose(comm, collective, bytes)};
    const ScheduleSummary *outline = comm_outline(comm, cost.choice.algorithm, collective, root);
    if (cost.choice.algorithm == ALGO_RING && collective <= NCCL_REDUCE_SCATTER)
        cost_ring(comm, outline, collective == NCCL_ALL_REDUCE ? 2 : 1, bytes, &cost);
    else
        cost_pipeline(comm, outline, bytes, &cost);
    return cost;
}

void nccl_share_thread(const NcclComm *comm, NcclCost *cost) {
    double us = comm->topology->system->host.shared_sync_us * (comm->crowd - 1);
    cost->setup_us += us;
    cost->latency_us += us;
    cost->buffered = false;
}
