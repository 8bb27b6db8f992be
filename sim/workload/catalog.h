// The list of the workloads, and the dry run of one.
#pragma once

#include "sim/workload/generators.h"

enum { USUAL_GPUS = 8 };

typedef struct {
    const char *name, *summary;
    Generator *write;
    const char *model; // its default, or NULL if it has none
    Preset preset;
} Workload;

// NULL past the last.
const Workload *workload_at(size_t index);
const Workload *workload_named(const char *name, GError **error);
// Sets `settings` to the keys that the workload asks for, at their defaults on USUAL_GPUS.
bool workload_defaults(const Workload *workload, Settings *settings, GError **error);
