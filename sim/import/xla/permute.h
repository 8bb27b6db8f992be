// Lowers what moves data between pairs of GPUs: collective-permute under each protocol, send and recv.
#pragma once

#include "sim/import/xla/launch.h"

// Reads the value of --xla-permute. NULL is the default.
bool permute_parse_protocol(const char *name, PermuteProtocol *protocol, GError **error);
// The protocol as an assumption of the trace. The caller frees it.
char *permute_describe(PermuteProtocol protocol);

// XLA puts each send and recv on one of two pipelines.
bool permute_on_second_pipeline(const HloInstruction *transfer);

void permute_lower(const Lowering *lowering, const Launch *launch);
void permute_lower_transfer(const Lowering *lowering, const Launch *launch);
