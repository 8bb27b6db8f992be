// What work costs on the host, before `host.scale`.
#pragma once

#include "models/system/system.h"

// `counts` has one for each HostCallKind.
double host_calls_us(const SkewSystem *system, const uint32_t *counts);
// Copying pageable memory into the driver's buffer, for an upload.
double host_staging_us(const SkewSystem *system, double bytes);
