// One GPU's share of a model, as plain data: its tensors, and the steps of its embedding, of a layer and of its head.
// passes.h plays the steps forward and backward.
#pragma once

#include "sim/workload/model.h"
#include "sim/workload/writer.h"

typedef enum { RECOMPUTE_NONE, RECOMPUTE_SELECTIVE, RECOMPUTE_FULL } Recompute;

typedef struct {
    Dtype matmul, storage; // fp8 and tf32 are types of matmuls, whose tensors are stored wider
    double bytes;          // of a stored element
} Precision;

// `work.dtype`.
Precision precision_read(Settings *settings);

typedef struct {
    const Model *model;
    Precision precision;
    uint32_t sequences, sequence; // in one pass
    uint32_t tp, ep;
    Recompute recompute;
    bool sequence_parallel, plain_attention;
    bool decoding; // a pass makes one more token for each sequence, and there are no gradients
} NetworkOptions;

typedef enum {
    TENSOR_NONE,
    TENSOR_HIDDEN,
    TENSOR_NORMED,
    TENSOR_GATHERED,
    TENSOR_QKV,
    TENSOR_SCORES,
    TENSOR_PROBABILITIES,
    TENSOR_CONTEXT,
    TENSOR_ROUTES,
    TENSOR_DISPATCHED,
    TENSOR_ARRIVED,
    TENSOR_UP,
    TENSOR_ACTIVATED,
    TENSOR_DEPARTING,
    TENSOR_RETURNED,
    TENSOR_PARTIAL,
    TENSOR_SUMMED,
    TENSOR_CACHE,
    // Only the GPUs that have the embedding or the head hold these.
    TENSOR_TOKENS,
    TENSOR_LOGITS,
    TENSOR_LOSS,
    TENSOR_COUNT
} Tensor;

// Experts that are spread over GPUs have other replicas than the rest of the parameters.
typedef enum { POOL_COMMON, POOL_EXPERTS, POOL_COUNT } ParameterPool;

typedef enum {
    STEP_POINTWISE,
    STEP_LOOKUP,
    STEP_MATMUL,
    STEP_ATTENTION,
    STEP_GATHER,   // from the part of the model that a TP group repeats or splits by token, to that split by weights
    STEP_SUM,      // and back
    STEP_DISPATCH, // the steps from here to STEP_COMBINE run on the experts' GPUs
    STEP_COMBINE,
} StepKind;

typedef struct {
    StepKind kind;
    const char *name;
    Tensor in, out, also; // `also` is a second input
    double flops;
    double weight_bytes; // that it reads
    ParameterPool pool;
    bool selective; // selective recomputation repeats it
} BlockStep;

typedef struct {
    BlockStep steps[24];
    uint32_t count;
    double parameters[POOL_COUNT];
} Block;

typedef enum { BLOCK_EMBEDDING, BLOCK_LAYER, BLOCK_HEAD, BLOCK_COUNT } BlockKind;

typedef struct {
    NetworkOptions options;
    Groups tp, ep;
    double weight_bytes; // of one parameter
    double bytes[TENSOR_COUNT];
    Tensor same[TENSOR_COUNT]; // the earlier tensor that this one is, where nothing moves between them
    Block blocks[BLOCK_COUNT];
    double saved_bytes; // what a layer keeps for its backward pass
    // These are set by network_place.
    BufferPart values[TENSOR_COUNT], gradients[TENSOR_COUNT], saved;
} Network;

void network_init(Network *network, const NetworkOptions *options);
// Declares the caller set's communicators and allocates its tensors, with room to keep `layers` for their backward
// passes.
void network_place(Network *network, Writer *writer, bool embedding, bool head, double layers);

double round_up(double value, double multiple);
