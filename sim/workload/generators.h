// Each writes a workload, and fills in the writer's header. One that returns false has written nothing.
#pragma once

#include "sim/workload/layout.h"

typedef bool Generator(const Request *request, Writer *writer, GError **error);

// A training step in any layout. The training workloads differ only in its defaults.
Generator training_write;
// Tensor-parallel decoding.
Generator decoding_write;
Generator matmul_write;
