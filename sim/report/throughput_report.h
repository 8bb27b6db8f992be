// What a run yields for its user, as the report of a run shows it.
#pragma once

#include "sim/base/json.h"
#include "sim/skew.h"

// Both leave out what the trace's header does not give.
void yield_json(const SkewRun *run, cJSON *out);
void yield_print(const SkewRun *run, FILE *out);
