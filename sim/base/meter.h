// Counts the steps of one stage of long work, and now and then tells whoever asked. A zeroed Meter tells no one.
#pragma once

#include "sim/skew.h"

typedef struct {
    SkewProgress progress;
    uint64_t done, total;
    uint64_t mask; // it tells when these bits of `done` are 0
} Meter;

// `doing` and `unit` are literals. `total` is 0 where it is not known.
static inline Meter meter_begin(SkewProgress progress, const char *doing, const char *unit, uint64_t total) {
    enum { MANY = 1 << 16, SELDOM = (1 << 10) - 1 };
    if (progress.stage)
        progress.stage(progress.context, doing, unit);
    if (progress.report)
        progress.report(progress.context, 0, total);
    return (Meter){progress, 0, total, total && total < MANY ? 0 : SELDOM};
}

static inline void meter_count(Meter *meter) {
    if (meter->progress.report && !(++meter->done & meter->mask))
        meter->progress.report(meter->progress.context, meter->done, meter->total);
}
