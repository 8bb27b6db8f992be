// What a kernel computes, and the one function that turns that into its cost on a GPU.
#pragma once

#include "models/gpu/gpu.h"

typedef enum { SHAPE_NONE, SHAPE_MATMUL, SHAPE_ATTENTION, SHAPE_KIND_COUNT } ShapeKind;
// The first letter is for the left operand and the second for the right. `t` is an operand that is stored transposed.
typedef enum { LAYOUT_NT, LAYOUT_NN, LAYOUT_TN, LAYOUT_TT, LAYOUT_COUNT } MatmulLayout;
typedef enum { BACKEND_UNSTATED, BACKEND_CUDNN, BACKEND_FLASH, BACKEND_EFFICIENT, BACKEND_COUNT } AttentionBackend;

// The `shape` of docs/trace-format.md. Sizes count elements. A `batch` of 0 means 1, and `kv_heads` of 0 means `heads`.
typedef struct {
    ShapeKind kind;
    double batch;

    double m, n, k;
    MatmulLayout layout;

    double heads, kv_heads, queries, keys, head;
    bool causal, backward;
    AttentionBackend backend;
} KernelShape;

// All that a trace says of a kernel's work. `us` overrides `shape`, which overrides `flops` and `mem_bytes`.
typedef struct {
    bool has_us;
    double us;
    const KernelShape *shape; // or NULL
    double flops, mem_bytes;
    Dtype dtype;
    uint32_t sms; // the blocks that each fill an SM, or 0 for the whole GPU
} KernelWork;

double kernel_flops(const KernelWork *work);
Demand kernel_demand(const SkewSystem *system, const KernelWork *work);
