// A launch cut into parts: at the flags that it sets or waits for, and at its wait for the kernel before it.
#pragma once

#include "tools/record/kernel/code.h"

typedef struct {
    GArray *accesses, *flags; // KernelAccess and KernelFlag
    const char *unanalysable;
    bool early_unanalysable, triggers, annotated;
    KernelOpaqueFlag opaque;
} Parts;

// What `parts` has is as KernelTouches has it.
void parts_find(const Code *code, const KernelLaunch *launch, Parts *parts);
