// The plain patterns by which kernels signal each other: store, fence and set a flag; spin on a flag, and load.
#pragma once

#include "tools/record/kernel/code.h"

typedef struct {
    KernelFlag flag;
    uint32_t begin, end; // its instructions
    uint32_t next;       // where a thread goes on
    bool of_one_thread;  // the other threads of a block have other words there, which are sites of their own
} FlagSite;

// Appends the launch's FlagSites in order. If it uses a flag in any other way, it appends none, and says which and why.
KernelOpaqueFlag flags_find(const Code *code, const KernelLaunch *launch, GArray *sites);
