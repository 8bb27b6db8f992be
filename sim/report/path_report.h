// A run's critical path.
#pragma once

#include "sim/base/json.h"
#include "sim/engine/run.h"

// The share of the run's time that the path spends on the kinds from `first` to `last`.
double path_share(const Outcome *outcome, TimeCategory first, TimeCategory last);

// Each does nothing, or adds an empty list, for a run that did not ask for a path.
void path_report_json(const SkewRun *run, cJSON *out);
void path_report_print(const SkewRun *run, FILE *out);
