// Lowers the collectives that have `replica_groups` to NCCL's.
#pragma once

#include "sim/import/xla/launch.h"

// The instruction itself if it is such a collective, or the first one fused into it, or NULL.
const HloInstruction *collective_within(const HloInstruction *instruction);

void collective_lower(const Lowering *lowering, const Launch *launch);
