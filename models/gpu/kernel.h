// What a kernel computes, and the one function that turns that into its cost on a GPU.
#pragma once

#include "models/gpu/gpu.h"

typedef enum {
    SHAPE_NONE,
    SHAPE_MATMUL,
    SHAPE_ATTENTION,
    SHAPE_CONVOLUTION,
    SHAPE_ELEMENTWISE,
    SHAPE_FUSED,
    SHAPE_CONCAT,
    SHAPE_FOREACH,
    SHAPE_REDUCTION,
    SHAPE_SOFTMAX,
    SHAPE_LAYER_NORM,
    SHAPE_RMS_NORM,
    SHAPE_BATCH_NORM,
    SHAPE_POOLING,
    SHAPE_GATHER,
    SHAPE_SCATTER,
    SHAPE_EMBEDDING_GRADIENT,
    SHAPE_NLL_LOSS,
    SHAPE_SCAN,
    SHAPE_SORT,
    SHAPE_KIND_COUNT
} ShapeKind;
// The first letter is for the left operand and the second for the right. `t` is an operand that is stored transposed.
typedef enum { LAYOUT_NT, LAYOUT_NN, LAYOUT_TN, LAYOUT_TT, LAYOUT_COUNT } MatmulLayout;
// Unstated, it is the best kernel that the GPU has.
typedef enum { BACKEND_UNSTATED, BACKEND_CUDNN, BACKEND_FLASH, BACKEND_EFFICIENT, BACKEND_COUNT } AttentionBackend;
// How a kernel walks its tensors: in whole vectors; converting each element's type; computing each element's address,
// as for a slice or a broadcast; or with a new cache line for each element.
typedef enum { WALK_CONTIGUOUS, WALK_CASTING, WALK_STRIDED, WALK_TRANSPOSED, WALK_COUNT } TensorWalk;
// What it does for each element: a few instructions; an exponential or a division; a random draw; a step of Adam.
typedef enum { MATH_LIGHT, MATH_HEAVY, MATH_RANDOM, MATH_ADAM, MATH_COUNT } ElementMath;
// Which gradients the backward pass of a convolution makes.
typedef enum { GRADIENTS_BOTH, GRADIENTS_INPUT, GRADIENTS_WEIGHT, GRADIENTS_COUNT } Gradients;

// The `shape` of docs/trace-format.md. Sizes count elements, and what is 0 has the default that the format gives it.
typedef struct {
    ShapeKind kind;
    double batch;

    double m, n, k;
    MatmulLayout layout;
    bool grouped; // the `batch` products are one grouped matmul, and the sizes are those of the mean group
    bool bias, block_scaled;

    double heads, kv_heads, queries, keys, head, value_head;
    double window; // the keys that a query sees, or the taps of a convolution or a pooling
    bool causal, backward, dropout, masked;
    AttentionBackend backend;

    double channels, filters, groups, pixels, output_pixels; // the pixels are those of one image
    bool channels_last;
    Gradients gradients;

    double elements, rows, columns, tensors;
    double bytes; // all that it reads and writes, each once
    TensorWalk walk;
    ElementMath math;
} KernelShape;

// All that a trace says of a kernel's work. `us` overrides `shape`, which overrides `flops` and `mem_bytes`.
typedef struct {
    bool has_us;
    double us;
    const KernelShape *shape; // or NULL
    double flops, mem_bytes;
    Dtype dtype;
    uint32_t sms;      // the blocks that each fill an SM, or 0 for the whole GPU
    uint32_t launches; // the kernels that the op was seen to launch, or 0
} KernelWork;

extern const char *const FAMILY_NAMES[KERNEL_FAMILIES];

KernelFamily shape_family(const KernelShape *shape);
double kernel_flops(const KernelWork *work);
// In a job, where it follows other work.
Demand kernel_demand(const SkewSystem *system, const KernelWork *work);
// In a benchmark, where a run of its own has just left its operands in L2. It needs a shape.
Demand kernel_warm_demand(const SkewSystem *system, const KernelWork *work);
// The constants in `system` that bear most on a kernel with a shape. Kernels of one kind have the same.
const void *kernel_constants(const SkewSystem *system, const KernelWork *work);
