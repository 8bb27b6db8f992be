// The arithmetic of matrix instructions: dots, convolutions and attention, as HLO or as calls of cuBLAS and cuDNN.
#pragma once

#include "sim/import/xla/hlo.h"

typedef struct {
    double flops;
    Dtype dtype; // DTYPE_NONE if the instruction is none of these
} MatrixWork;

MatrixWork flops_of_matrix(const HloInstruction *instruction);
