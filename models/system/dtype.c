#include "models/system/dtype.h"

const char *const DTYPE_NAMES[DTYPE_COUNT] = {"",    "fp64",  "fp32",  "tf32", "fp16",  "bf16",
                                              "fp8", "int64", "int32", "int8", "uint8", "fp4"};
const double DTYPE_BYTES[DTYPE_COUNT] = {4, 8, 4, 4, 2, 2, 1, 8, 4, 1, 1, 0.5};
