// The arithmetic of matrix instructions: dots, convolutions and attention, as HLO or as calls of cuBLAS and cuDNN.
#pragma once

#include "sim/import/xla/hlo.h"

typedef struct {
    double flops;
    const char *dtype; // of the trace format; NULL if the instruction is none of these
} MatrixWork;

MatrixWork flops_of_matrix(const HloInstruction *instruction);
