// What the user says that kernels touch.
#pragma once

#include "sim/base/error.h"
#include "tools/record/kernel/parts.h"

// Replaces what `parts` says of each pointer that the kernel's annotation names, if it has one. One that is complete,
// or has steps, replaces all but the variables. On failure nothing is changed.
bool annotations_apply(const KernelAnnotations *annotations, const char *mangled, const char *name, KernelLayout layout,
                       const KernelLaunch *launch, Parts *parts, GError **error);
