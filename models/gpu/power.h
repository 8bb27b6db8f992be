// A GPU's power limit. The GPU lowers its clock until its mean draw, over a short window, is within `gpu.power_w`. So
// a kernel alone runs at the full clock, and one among many does not.
#pragma once

#include "models/system/system.h"
#include "sim/base/picos.h"

// Zeroed, the GPU has been idle.
typedef struct {
    double excess_w; // the mean of what the work would draw at the full clock, above idling
    Picos until;     // the time up to which that counts the work
} Power;

// How many times as slowly the SMs work, where they would draw `watts` at the full clock.
double power_slowdown(const SkewSystem *system, double watts);
// The same for a kernel that starts now.
double power_slowdown_now(Power *power, const SkewSystem *system, Picos now);
// Counts in that kernel.
void power_draw(Power *power, const SkewSystem *system, double us, double watts);
