// The links of a machine, and the routes over them.
//
// Every node is the system's board, so a link's number is its node's and its place on the board, and nothing is stored
// for each. After the nodes' links come those from the network's leaves to its spine, if that is oversubscribed. The
// switches themselves never block. A topology owns no memory.
#pragma once

#include "models/system/system.h"
#include "sim/base/text.h"

typedef struct {
    const SkewSystem *system;
    uint32_t gpus, gpus_per_node;
} Topology;

// Where data is: in a GPU, or in the memory of that GPU's host.
typedef struct {
    uint32_t gpu;
    bool on_host;
} Location;

enum { LONGEST_ROUTE = 2 * (LONGEST_PATH + 3) };

typedef struct {
    uint32_t count, links[LONGEST_ROUTE];
    LinkKind kind; // whose latency it has: NVLink, PCIe or the network
} Route;

// `nodes` of 0 fills nodes one by one.
bool topology_init(Topology *topology, const SkewSystem *system, uint32_t gpus, uint32_t nodes, GError **error);

static inline uint32_t topology_node(const Topology *topology, uint32_t gpu) {
    return gpu / topology->gpus_per_node;
}

// The GPU's number on its board.
static inline uint32_t topology_slot(const Topology *topology, uint32_t gpu) {
    return gpu % topology->gpus_per_node;
}

static inline uint32_t topology_nodes(const Topology *topology) {
    return topology_node(topology, topology->gpus - 1) + 1;
}

// The nodes whose NVSwitches are joined. A job takes equal parts of its racks where it can, as a scheduler's segments
// give it; otherwise it fills them one by one.
uint32_t topology_domain_nodes(const Topology *topology);

// The GPU's NVLink domain, which NCCL treats as one node.
static inline uint32_t topology_domain(const Topology *topology, uint32_t gpu) {
    return topology_node(topology, gpu) / topology_domain_nodes(topology);
}

// Links are numbered from 0.
uint32_t topology_link_count(const Topology *topology);

// For a link to the spine, a number past the last node.
uint32_t link_node(const Topology *topology, uint32_t link);
LinkKind link_kind(const Topology *topology, uint32_t link);
// Of the rate of its kind.
double link_share(const Topology *topology, uint32_t link);
double link_bytes_per_s(const Topology *topology, uint32_t link);

// The link "gpu3.nvlink.out" has the owner "gpu", the number 3 and the role "nvlink.out".
typedef struct {
    const char *owner;
    uint32_t number, owners; // across the machine
    ShortText role;
} LinkName;

LinkName link_name(const Topology *topology, uint32_t link);
// The same as one text, to be freed.
char *link_full_name(const Topology *topology, uint32_t link);

// It has no links where both ends are one memory.
Route topology_route(const Topology *topology, Location from, Location to);
// The same between GPUs for NCCL, which goes through a third GPU where that keeps it on NVLink.
Route topology_nccl_route(const Topology *topology, uint32_t from, uint32_t to);
// Between a GPU and its node's NVSwitch.
Route topology_nvswitch_route(const Topology *topology, uint32_t gpu, bool inward);
// Between a GPU and the leaf of the network that its NIC is on.
Route topology_leaf_route(const Topology *topology, uint32_t gpu, bool inward);
// Between that leaf and the spine. It has no links unless the spine is oversubscribed.
Route topology_spine_route(const Topology *topology, uint32_t gpu, bool inward);

static inline double route_latency_us(const Topology *topology, const Route *route) {
    return route->count ? topology->system->links[route->kind].latency_us : 0;
}
