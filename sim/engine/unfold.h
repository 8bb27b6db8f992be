// Turns the outcome of a folded simulation into that of the whole one.
#pragma once

#include "sim/engine/outcome.h"
#include "sim/trace/fold.h"

// `kept_link` has, by link, the one that stood for it. The timeline still has only the ranks that were simulated.
void unfold_outcome(Outcome *outcome, const Fold *fold, const Topology *topology, const uint32_t *kept_link);
