// What the user says that kernels touch.
#pragma once

#include "sim/base/error.h"
#include "tools/record/kernel/kernel.h"

// Replaces what `accesses` says of each pointer that the kernel's annotation names, if it has one. One that is complete
// replaces all but the variables, and sets `complete`. On failure nothing is changed.
bool annotations_apply(const KernelAnnotations *annotations, const char *mangled, const char *name, KernelLayout layout,
                       const KernelLaunch *launch, GArray *accesses, bool *complete, GError **error);
