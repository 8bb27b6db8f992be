// Each writes a workload, and fills in the writer's header. One that returns false has written nothing.
#pragma once

#include "sim/workload/layout.h"

typedef bool Generator(const Request *request, Writer *writer, GError **error);

// A training step in which each replica keeps whole weights: ddp, pipeline, moe and llama-3d.
Generator training_write;
// A training step with sharded weights.
Generator fsdp_write;
// Tensor-parallel decoding.
Generator decoding_write;
Generator matmul_write;
