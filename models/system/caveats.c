// What to warn of in a prediction: a setting that it cannot have used, and a range that nobody measured.
#include "models/system/keys.h"

const char *system_why_unused(const char *key, unsigned used) {
    static const char *const reasons[PART_COUNT] = {
        [LINK_NVLINK] = "nothing crosses NVLink",
        [LINK_PCIE] = "nothing crosses PCIe",
        [LINK_NET] = "nothing crosses the network",
        [LINK_SOCKET] = "nothing crosses from one CPU to another",
        [LINK_BRIDGE] = "nothing passes through a CPU between two devices",
        [PART_KERNEL] = "no kernel runs",
        [PART_ROOFLINE] = "no kernel is timed by its FLOPs and bytes",
        [PART_SHAPES] = "no kernel is timed by its shape",
        [PART_FRAMEWORK] = "no op has `host_calls`",
        [PART_COMM] = "nothing is communicated",
        [PART_NCCL] = "no NCCL op runs",
    };
    Part part = key_find(key, NULL)->part;
    return used >> part & 1 ? NULL : reasons[part];
}

const char *system_why_extrapolated(const SkewSystem *system, uint32_t gpus, uint32_t nodes, double bytes) {
    if (system->measured.gpus == 0)
        return "this system has no measurements behind it";
    if (nodes > system->measured.nodes)
        return system->measured.nodes > 1 ? "more nodes than were measured" : "this network was not measured";
    if (gpus > system->measured.gpus)
        return "more GPUs than were measured";
    if (system->other_links & ~(nodes > 1 ? 0 : 1U << LINK_NET))
        return "other links than were measured";
    if (bytes > system->measured.most_bytes)
        return "a larger size than was measured";
    return bytes < system->measured.least_bytes ? "a smaller size than was measured" : NULL;
}
