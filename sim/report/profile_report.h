// What the report of a run adds for a profile: the recording beside its replay, and what a prediction assumes.
#pragma once

#include "sim/base/json.h"
#include "sim/engine/run.h"

// Both do nothing for a trace with no `recorded`. Both simulate the recorded machine, with and without residuals.
void profile_report_json(const SkewRun *run, cJSON *out);
void profile_report_print(const SkewRun *run, FILE *out);
