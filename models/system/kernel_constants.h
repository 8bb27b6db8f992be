// The constants of the kernel models of models/gpu, which are the `kernel.*` keys of a system. Those that count cycles
// are for one SM, so they carry over to a GPU with other SMs and another clock.
#pragma once

// Kernels that share a model, and so its basis and its expected error.
typedef enum { FAMILY_MATMUL, FAMILY_ATTENTION, FAMILY_CONVOLUTION, FAMILY_STREAMING, KERNEL_FAMILIES } KernelFamily;
// The values of a `basis`.
enum { BASIS_CARRIED, BASIS_MEASURED };

typedef struct {
    double basis, error;
} Accuracy;

typedef enum {
    GEMM_HALF,
    GEMM_FP8,
    GEMM_FP4,
    GEMM_BLOCK_SCALED,
    GEMM_TF32,
    GEMM_VECTOR,
    GEMM_FP64,
    GEMM_UNALIGNED,
    GEMM_GROUPED,
    GEMM_CONVOLUTION,
    GEMM_WEIGHT_GRADIENT,
    GEMM_KINDS
} GemmKind;

// A library's kernels that multiply matrices in tiles.
typedef struct {
    double speed;                   // of the inner loop, as a factor on `kernel.compute_efficiency`
    double load_bytes, store_bytes; // that an SM moves in a cycle
    double tile_cycles;             // to begin and end a tile
    double fixed_us;
    double traffic; // a factor on the bytes of the operands and the result
    double exposed; // the share of the shorter of SM time and memory time that the longer does not hide
} GemmConstants;

typedef struct {
    GemmConstants kinds[GEMM_KINDS];
    double split_us;              // the kernel that sums a split k
    double cold_us;               // the first loads of operands that are not in L2
    double spare_waves;           // what a library loses by not having the best tile
    double tf32_left, tf32_right; // what an operand adds whose k is not contiguous
    double odd_loads;             // a factor on the loads of rows that are aligned to 2 bytes only
    double unaligned_bias;        // a further factor, for a kernel that also adds a bias to such rows
    double least_channels;        // that a tap of a convolution costs
} MatmulConstants;

typedef enum { LIBRARY_CUDNN, LIBRARY_FLASH, LIBRARY_EFFICIENT, ATTENTION_KINDS } AttentionKind;

// One direction of one backend.
typedef struct {
    double speed;                        // of its products, as a factor on `kernel.compute_efficiency`
    double score_cycles, dropout_cycles; // for each score
    double block_cycles, fixed_us, traffic;
    double padding; // the share that it computes of the padding of a head to a multiple of 64
    double wide;    // a factor on its products for heads over 128
    double ragged;  // a factor on its scores where a length is no multiple of its tile
    double tail;    // the share that it pays of an incomplete wave
} AttentionPassConstants;

typedef struct {
    AttentionPassConstants passes[ATTENTION_KINDS][2]; // forward and backward
    double speed;                                      // a factor on all their work in the SMs
    double fp32_products;                              // the TF32 products that make one of FP32
    double mask_cycles;                                // for each score, to load a mask
} AttentionConstants;

typedef enum {
    PASS_CONTIGUOUS,
    PASS_CASTING,
    PASS_STRIDED,
    PASS_TRANSPOSED,
    PASS_HEAVY,
    PASS_RANDOM,
    PASS_FUSED,
    PASS_CONCAT,
    PASS_STRIDED_CONCAT,
    PASS_FOREACH,
    PASS_ADAM,
    PASS_ROW_SUM,
    PASS_ROW_SEARCH,
    PASS_COLUMN_SUM,
    PASS_SOFTMAX,
    PASS_SOFTMAX_BACKWARD,
    PASS_LAYER_NORM,
    PASS_RMS_NORM,
    PASS_NORM_BACKWARD,
    PASS_NORM_WEIGHTS,
    // In these pairs the backward pass follows the forward one.
    PASS_BATCH_NORM_NCHW,
    PASS_BATCH_NORM_NCHW_BACKWARD,
    PASS_BATCH_NORM_NHWC,
    PASS_BATCH_NORM_NHWC_BACKWARD,
    PASS_BATCH_NORM_CUDNN,
    PASS_BATCH_NORM_CUDNN_BACKWARD,
    PASS_DEPTHWISE_NCHW,
    PASS_DEPTHWISE_NCHW_BACKWARD,
    PASS_DEPTHWISE_NHWC,
    PASS_DEPTHWISE_NHWC_BACKWARD,
    PASS_POOLING,
    PASS_POOLING_NCHW_BACKWARD,
    PASS_POOLING_NHWC_BACKWARD,
    PASS_RELAYOUT,
    PASS_GATHER,
    PASS_SCATTER,
    PASS_EMBEDDING_GRADIENT,
    PASS_SORTED_GRADIENT,
    PASS_NLL_LOSS,
    PASS_SCAN,
    PASS_SORT,
    PASS_GEMV,
    PASS_DECODE,
    PASS_DECODE_CUDNN,
    PASS_DECODE_FLASH,
    PASS_KINDS
} PassKind;

// A kernel that streams through its tensors.
typedef struct {
    double fixed_us, traffic, exposed; // as in GemmConstants
    double element_cycles, row_cycles; // which all SMs share
    double serial_cycles;              // for each element of the longest run that one block works through
} PassConstants;
