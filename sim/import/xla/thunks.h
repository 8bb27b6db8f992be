// Compares a module with its `thunk_sequence.txt`, which lists what XLA's runtime launches. Newer versions also give
// each thunk the nearest ones before and after it whose buffers conflict with its own. That is XLA's own account of
// the accesses, so a module that skew has misread disagrees with it.
#pragma once

#include "sim/import/xla/launch.h"

// Fails through `lowering` where the two disagree, and notes as an assumption what could not be compared.
void thunks_check(const Lowering *lowering, const char *path);
