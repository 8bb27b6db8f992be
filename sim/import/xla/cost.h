// What a kernel costs. A dump has no durations, so this counts arithmetic and memory traffic from the shapes.
#pragma once

#include "models/gpu/kernel.h"
#include "sim/import/xla/hlo.h"

typedef struct {
    double flops;
    double read_bytes, written_bytes;
    Dtype dtype;
    KernelShape shape;
    bool matrix; // the FLOPs are those of matrix products, beside which the rest is not counted
} KernelCost;

// `written` is the size of the instruction's results.
KernelCost cost_of_kernel(const HloInstruction *instruction, double written);
// cuBLAS and cuDNN calls end their results with scratch space, which they may use and seldom fill.
double cost_workspace_bytes(const HloInstruction *instruction);
