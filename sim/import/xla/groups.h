// Who talks to whom: an instruction's `replica_groups` or `source_target_pairs`, as GPU numbers.
#pragma once

#include "sim/import/xla/hlo.h"
#include "sim/trace/program.h"

// Where a module's header gives no device count, raises it to cover the devices that its instructions name.
void groups_infer_devices(HloModule *module);

// The groups of a collective, each a GArray of uint32_t, or NULL if the attribute is malformed or names a device
// twice or one that does not exist.
GPtrArray *groups_of_collective(const HloHeader *header, const HloInstruction *instruction);

// For each GPU of the module, the GPU that it sends to, or NO_RANK. NULL as above.
uint32_t *groups_targets(const HloHeader *header, const HloInstruction *instruction, const char *pairs);
