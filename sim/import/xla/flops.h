// The arithmetic of matrix instructions: dots, convolutions and attention, as HLO or as calls of cuBLAS and cuDNN.
#pragma once

#include "models/gpu/kernel.h"
#include "sim/import/xla/hlo.h"

typedef struct {
    double flops;
    Dtype dtype; // DTYPE_NONE if the instruction is none of these
    KernelShape shape;
} MatrixWork;

MatrixWork flops_of_matrix(const HloInstruction *instruction);

// The shape of a kernel that does `flops` in all, of which `largest` is the largest part. Other products, the passes of
// a split precision and the parts of complex numbers all lengthen a matmul's `k`.
KernelShape flops_shape(const MatrixWork *largest, double flops);
