// The waits of a trace that pruning may take out, in sets that go or stay together.
#pragma once

#include "sim/fix/analysis.h"

// Up to this many waits are judged one by one.
enum { FEW_WAITS = 32 };

// Takes a wait out of the draft, or puts it back. A barrier that is written rank by rank goes as a whole.
void wait_set_removed(Draft *draft, uint32_t line, bool removed);

// The lines of the waits that the draft still has, the heaviest kinds first.
GArray *waits_list(const Draft *draft);

// Sets of lines, each a GArray in the order of `lines`. A trace that is not rolled has a line for each rank and step
// of one place in the source, and those are one set, unless there are only a few lines, or `alone` marks them or is
// NULL.
GPtrArray *waits_by_place(const Original *original, const GArray *lines, const bool *alone);

// `analysis` is of a draft that lacks the waits of `sets`. This removes from `sets` each that is all that was taken
// out between the two ops of some conflict, since it is then all but certain to be needed. `sets` must not own them.
void waits_strike_needed(const Original *original, const DraftAnalysis *analysis, uint32_t gpus, GPtrArray *sets);
