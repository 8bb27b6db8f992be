// Passes over the iterations of a loop once the simulation has become periodic, with the result that they would give.
//
// A simulation is deterministic, and all that it remembers belongs to the ops in flight. So take a lap
// (sim/order/laps.h) before whose two moments the same steps were taken at the same intervals, ever since the oldest of
// those ops was read. Each later lap then goes as that one did, and each sum gains as much in it. The engine's clock
// does not move over them; the start of the run moves back instead.
//
// The moments are those at which one cursor begins an iteration. Each of the loops around it is followed.
#pragma once

#include "sim/engine/state.h"

// NULL if the simulation has no loop to gain on, or follows single iterations: for noise, delays, data or a timeline.
FastForward *fast_forward_new(const Engine *engine);
void fast_forward_free(FastForward *forward);

// Call this when all is done at the present time, before the clock moves on by `interval`.
void fast_forward_try(Engine *engine, Picos interval);
