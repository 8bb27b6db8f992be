// What some probes hold, as runs. A tape that would have too many says instead that it does not know.
#pragma once

#include "tools/hw/script/script.h"

enum { MOST_TAPE_RUNS = 1 << 16 };

// Runs, of which no two neighbours are alike. It is empty for a length of 0.
typedef GArray Tape;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tape, g_array_unref)

Tape *tape_filled(uint64_t length, Stamp stamp);
Tape *tape_unknown(uint64_t length);
uint64_t tape_length(const Tape *tape);
// The index of the run that holds a probe.
uint32_t tape_find(const Tape *tape, uint64_t at);

// Appends the probes of `from` between `begin` and `end`.
void tape_append(Tape *tape, const Tape *from, uint64_t begin, uint64_t end);
// The touch's rows, one after another.
Tape *tape_take(const Tape *tape, const Touch *touch);
// `data` is as long as the touch's rows.
void tape_put(Tape *tape, const Touch *touch, const Tape *data);
// Sums probe by probe. `data` is as long as the tape.
void tape_add(Tape *tape, const Tape *data);
