// The accesses of one launch, from the kernel's Code.
#pragma once

#include "tools/record/kernel/code.h"

// No offset or size is larger.
#define FLOW_LIMIT ((int64_t)1 << 52)

// Appends to `accesses`, an array of KernelAccess. Returns NULL, or why they may not be all.
const char *flow_accesses(const Code *code, const KernelLaunch *launch, GArray *accesses);

// Appends a possible write of all that each word of the parameters may point to.
void flow_candidates(const KernelLaunch *launch, GArray *accesses);
