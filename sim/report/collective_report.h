// What the reports of a collective and of a calibration share.
#pragma once

#include "sim/base/json.h"
#include "sim/calibrate/bench.h"

// Adds `collective`, `gpus`, `nodes` and `launch`.
void report_setup_json(const Setup *setup, cJSON *json);
