// Walks a module's schedule: its loops, branches and calls, and the forks and joins of its streams.
#pragma once

#include "sim/import/xla/launch.h"

// Writes one run of the module, to the point where its GPUs are idle. Errors go to `lowering->output`.
void schedule_lower(const Lowering *lowering);
// How often a `while` runs its body, or is taken to.
uint64_t schedule_trips(const HloInstruction *loop);
