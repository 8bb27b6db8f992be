// The one HTML page. C gives it data, as JSON; the scripts beside this file draw it.
#pragma once

#include "sim/report/timeline_view.h"

// Writes the page, and frees `data`, to which it adds `kind`: the command that it reports on.
void page_write(const char *kind, cJSON *data, FILE *out);

// Adds `text` as an array of numbers. It holds them with a comma after each, as is quickest to write.
void page_add_numbers(cJSON *object, const char *key, GString *text);

// timeline_data.c
cJSON *page_timeline(const SkewRun *run, const Outcome *outcome);

// machine_data.c: the links of a node with their load, and where the GPUs' time goes.
cJSON *page_machine(const SkewRun *run, const Outcome *outcome);
cJSON *page_gpu_times(const Outcome *outcome);
