// The power limit. A GPU lowers its clock until its mean draw is within `gpu.power_w`.
#pragma once

#include "models/system/system.h"
#include "sim/base/picos.h"

// A moving average, over `power.window_us`, of what the GPU would draw at its full clock. A zeroed one has been idle.
typedef struct {
    double excess_w; // above idling
    Picos until;
} Power;

// How many times as slow the SMs are under a lasting load that would draw `watts` at the full clock.
double power_slowdown(const SkewSystem *system, double watts);
// Counts a kernel that starts `now`, and would draw `watts` for `us`. Returns the SMs' mean slowdown while it runs.
double power_run(Power *power, const SkewSystem *system, Picos now, double us, double watts);
// The clock has made that kernel take so much longer, which is no time to cool in.
void power_prolong(Power *power, double us);
// Chips differ, and so many that wait for each other run at the pace of the slowest. This is its expected slowdown.
double slowest_chip(const SkewSystem *system, double gpus);
