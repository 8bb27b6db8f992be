// The parts of a run's report that say what a step takes, where its memory goes, and how far to trust its time.
#pragma once

#include "sim/base/json.h"
#include "sim/skew.h"

void step_report_json(const SkewRun *run, cJSON *out);
void step_report_print(const SkewRun *run, FILE *out);
