// A data-parallel profile at any GPU count: ranks that were not recorded mirror those that were.
#pragma once

#include "sim/trace/plan.h"

// Sets the plan's `sources` and `rank_sets`.
void mirror_ranks(Plan *plan);
