// All that `skew hw` does with a script: warm up, find how far to stretch a witness, and make the runs.
#pragma once

#include "tools/hw/run/run_state.h"

typedef struct {
    uint32_t runs;
    uint32_t stretch; // 0 is to search for it
    double timeout_s;
} RunSeriesOptions;

// Fills the result, which has the delays if there are any. False if the run state could not be set up. Then, and after
// a hang or an error, the process must end without freeing the run state or closing its driver.
bool series_run(RunState *run_state, const RunSeriesOptions *options, Measurement *result, GError **error);
