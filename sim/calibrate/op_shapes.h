// The shape of an op in a PyTorch profile, from its name and its inputs. It agrees with what the recorder writes.
#pragma once

#include "models/gpu/kernel.h"
#include "sim/import/profile/lenient_json.h"

typedef struct {
    KernelShape shape;
    Dtype dtype;
} ProfiledOp;

// `arguments` are those of a `cpu_op` event. The kind is SHAPE_NONE for an op that is not known, or has no sizes.
ProfiledOp profiled_op(const char *name, Slice arguments);
// Equal for equal ops.
GBytes *profiled_op_key(const ProfiledOp *op);
