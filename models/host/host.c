#include "models/host/host.h"

double host_calls_us(const SkewSystem *system, const uint32_t *counts) {
    double us = 0;
    for (HostCallKind kind = 0; kind < HOST_CALL_KINDS; kind++)
        us += counts[kind] * system->host.torch_us[kind];
    return us;
}

// A source of up to `host.cache_bytes` is in the CPU's cache, and one of twice that is all read from memory.
double host_staging_us(const SkewSystem *system, double bytes) {
    double uncached = MIN(2 * MAX(bytes - system->host.cache_bytes, 0), bytes);
    return (bytes - uncached + uncached / system->host.uncached_share) / (system->host.copy_gb_per_s * 1e3);
}
