// Which loops are steady: from the second iteration on, each makes the same calls on the same bytes as the one before,
// but that what the loop allocates is new each time. A name in such a loop stands for a buffer of that iteration, of
// the one before, or of before the loop. No group or capture is open between two iterations.
#pragma once

#include "sim/trace/plan.h"

// By loop, to be freed. The whole trace, loop 0, is not steady.
bool *steady_loops_find(const Plan *plan);
