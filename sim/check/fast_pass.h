// A quick pass that can tell only that a program gives nothing to report, as most do.
//
// Any order of stepping finds the same buffers at fault, so this takes the one that suits the processor's caches: a
// rank goes on until it must wait, and then the rank that it last set free. It keeps no more of an access than when it
// ended, and stops at the first thing that is amiss or in doubt, leaving that to the reference order.
#pragma once

#include "sim/trace/plan.h"

// True only if stepping in reference order would give no finding, warning or error. With `may_skip`, it cuts
// loops short where it can (loop_skipping.h).
bool fast_pass_is_silent(const Plan *plan, bool may_skip);
