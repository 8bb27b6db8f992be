// The tables of where each GPU's time went, and of what each link moved.
#pragma once

#include "sim/engine/run.h"

void usage_report_print(const SkewRun *run, FILE *out);
