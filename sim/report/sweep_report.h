// What the reports of a sweep share.
#pragma once

#include "sim/base/json.h"
#include "sim/skew.h"

// Adds the point with this number, as --json has it.
void sweep_point_json(cJSON *row, const SkewSweep *sweep, size_t number);

// What it found, a sentence each (char *): where runs turn wrong, and the fastest layouts.
GPtrArray *sweep_conclusions(const SkewSweep *sweep);
