// A trace set up on the stand-in for the driver, in the test's own process.
#pragma once

#include "tests/support/support.h"
#include "tools/hw/run/series.h"

typedef struct {
    SkewCheck *check;
    SkewSystem *system;
    Measurement *result;
    Driver *driver;
    Script *script; // NULL if the backend refuses the trace
    RunState *run_state;
    GError *error;
} Rig;

// `witness` may be NULL. Large buffers are scaled down as far as they go.
Rig rig_new(const SkewTrace *trace, uint32_t devices, const SkewDelays *witness);
// Warms up and makes one run, neither of which may hang. Returns whether data went wrong.
bool rig_run(Rig *rig, uint32_t stretch);
void rig_clear(Rig *rig);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rig, rig_clear)
