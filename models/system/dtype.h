// The data types of kernels and collectives.
#pragma once

typedef enum {
    DTYPE_NONE,
    DTYPE_FP64,
    DTYPE_FP32,
    DTYPE_TF32,
    DTYPE_FP16,
    DTYPE_BF16,
    DTYPE_FP8,
    DTYPE_INT64,
    DTYPE_INT32,
    DTYPE_INT8,
    DTYPE_UINT8,
    DTYPE_FP4,
    DTYPE_COUNT
} Dtype;

// As traces and system files spell them. The name of DTYPE_NONE is empty.
extern const char *const DTYPE_NAMES[DTYPE_COUNT];
// Of one element. DTYPE_NONE counts as fp32.
extern const double DTYPE_BYTES[DTYPE_COUNT];
