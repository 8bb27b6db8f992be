// A progress line on standard error. It shows only on a terminal, and only once the work has taken a moment.
#pragma once

#include "sim/skew.h"

// What to give the library. Until that names a stage, the line says `doing`, which may be NULL, and counts in `unit`.
SkewProgress progress_begin(const char *doing, const char *unit);
// Wipes the line, if there is one. Writing to the terminal or to a pipe does so by itself.
void progress_end(void);
// The same for a signal handler, before the program ends.
void progress_abandon(void);
