// The fields of a kernel's `shape`.
#include "sim/trace/format_rows.h"

static const char *const SHAPE_NAMES[SHAPE_KIND_COUNT] = {
    "",           "matmul",  "attention", "convolution", "elementwise",        "fused",
    "concat",     "foreach", "reduction", "softmax",     "layer_norm",         "rms_norm",
    "batch_norm", "pooling", "gather",    "scatter",     "embedding_gradient", "nll_loss",
    "scan",       "sort"};
static const char *const LAYOUT_NAMES[LAYOUT_COUNT] = {"nt", "nn", "tn", "tt"};
static const char *const BACKEND_NAMES[BACKEND_COUNT] = {"", "cudnn", "flash", "efficient"};
static const char *const GRADIENTS_NAMES[GRADIENTS_COUNT] = {"both", "input", "weight"};
static const char *const WALK_NAMES[WALK_COUNT] = {"contiguous", "casting", "strided", "transposed"};
static const char *const MATH_NAMES[MATH_COUNT] = {"light", "heavy", "random", "adam"};

enum {
    F_KIND,
    F_BATCH,
    F_M,
    F_N,
    F_K,
    F_LAYOUT,
    F_ELEMENTS,
    F_ROWS,
    F_COLUMNS,
    F_BYTES,
    F_WALK,
    F_MATH,
    F_BIAS,
    F_HEADS,
    F_KV_HEADS,
    F_QUERIES,
    F_KEYS,
    F_HEAD,
    F_VALUE_HEAD,
    F_CAUSAL,
    F_BACKWARD,
    F_BACKEND,
    F_DROPOUT,
    F_MASKED,
    F_CHANNELS,
    F_FILTERS,
    F_GROUPS,
    F_PIXELS,
    F_OUTPUT_PIXELS,
    F_WINDOW,
    F_CHANNELS_LAST,
    F_GRADIENTS,
    F_TENSORS,
    F_GROUPED,
    F_BLOCK_SCALED
};

#define RECORD KernelShape
#define DIMENSION(member, least) NUMBER(member, WHOLE(least, UINT64_C(1) << 40))
static const FieldFormat SHAPE_FIELDS[] = {
    [F_KIND] = {"kind", CHOICE(kind, SHAPE_NAMES)},
    [F_BATCH] = {"batch", DIMENSION(batch, 1)},
    [F_M] = {"m", DIMENSION(m, 0)},
    [F_N] = {"n", DIMENSION(n, 0)},
    [F_K] = {"k", DIMENSION(k, 0)},
    [F_LAYOUT] = {"layout", CHOICE(layout, LAYOUT_NAMES)},
    [F_ELEMENTS] = {"elements", DIMENSION(elements, 0)},
    [F_ROWS] = {"rows", DIMENSION(rows, 0)},
    [F_COLUMNS] = {"columns", DIMENSION(columns, 0)},
    [F_BYTES] = {"bytes", NUMBER(bytes, SIZE)},
    [F_WALK] = {"walk", CHOICE(walk, WALK_NAMES)},
    [F_MATH] = {"math", CHOICE(math, MATH_NAMES)},
    [F_BIAS] = {"bias", PLAIN(bias, FLAG)},
    [F_HEADS] = {"heads", DIMENSION(heads, 1)},
    [F_KV_HEADS] = {"kv_heads", DIMENSION(kv_heads, 1)},
    [F_QUERIES] = {"queries", DIMENSION(queries, 0)},
    [F_KEYS] = {"keys", DIMENSION(keys, 0)},
    [F_HEAD] = {"head", DIMENSION(head, 1)},
    [F_VALUE_HEAD] = {"value_head", DIMENSION(value_head, 1)},
    [F_CAUSAL] = {"causal", PLAIN(causal, FLAG)},
    [F_BACKWARD] = {"backward", PLAIN(backward, FLAG)},
    [F_BACKEND] = {"backend", CHOICE(backend, BACKEND_NAMES)},
    [F_DROPOUT] = {"dropout", PLAIN(dropout, FLAG)},
    [F_MASKED] = {"masked", PLAIN(masked, FLAG)},
    [F_CHANNELS] = {"channels", DIMENSION(channels, 1)},
    [F_FILTERS] = {"filters", DIMENSION(filters, 1)},
    [F_GROUPS] = {"groups", DIMENSION(groups, 1)},
    [F_PIXELS] = {"pixels", DIMENSION(pixels, 1)},
    [F_OUTPUT_PIXELS] = {"output_pixels", DIMENSION(output_pixels, 1)},
    [F_WINDOW] = {"window", DIMENSION(window, 1)},
    [F_CHANNELS_LAST] = {"channels_last", PLAIN(channels_last, FLAG)},
    [F_GRADIENTS] = {"gradients", CHOICE(gradients, GRADIENTS_NAMES)},
    [F_TENSORS] = {"tensors", DIMENSION(tensors, 1)},
    [F_GROUPED] = {"grouped", PLAIN(grouped, FLAG)},
    [F_BLOCK_SCALED] = {"block_scaled", PLAIN(block_scaled, FLAG)},
};
#undef RECORD

#define TABLE (FIELD(ROWS) | FIELD(COLUMNS))
#define IMAGES (FIELD(CHANNELS) | FIELD(PIXELS))
#define IMAGE_FLAGS (FIELD(CHANNELS_LAST) | FIELD(BACKWARD))

static const Grammar SHAPE_KINDS[SHAPE_KIND_COUNT] = {
    [SHAPE_MATMUL] = {FIELD(M) | FIELD(N) | FIELD(K),
                      FIELD(LAYOUT) | FIELD(BIAS) | FIELD(GROUPED) | FIELD(BLOCK_SCALED)},
    [SHAPE_ATTENTION] = {FIELD(HEADS) | FIELD(QUERIES) | FIELD(KEYS) | FIELD(HEAD),
                         FIELD(KV_HEADS) | FIELD(VALUE_HEAD) | FIELD(WINDOW) | FIELD(CAUSAL) | FIELD(BACKWARD) |
                             FIELD(BACKEND) | FIELD(DROPOUT) | FIELD(MASKED)},
    [SHAPE_CONVOLUTION] = {IMAGES | FIELD(FILTERS) | FIELD(WINDOW),
                           FIELD(OUTPUT_PIXELS) | FIELD(GROUPS) | IMAGE_FLAGS | FIELD(GRADIENTS) | FIELD(BIAS)},
    [SHAPE_ELEMENTWISE] = {FIELD(ELEMENTS), FIELD(BYTES) | FIELD(WALK) | FIELD(MATH)},
    [SHAPE_FUSED] = {FIELD(BYTES), 0},
    [SHAPE_CONCAT] = {FIELD(ELEMENTS), FIELD(BYTES) | FIELD(WALK)},
    [SHAPE_FOREACH] = {FIELD(ELEMENTS) | FIELD(TENSORS), FIELD(BYTES) | FIELD(MATH)},
    [SHAPE_REDUCTION] = {TABLE, FIELD(BYTES) | FIELD(WALK) | FIELD(MATH)},
    [SHAPE_SOFTMAX] = {TABLE, FIELD(BYTES) | FIELD(BACKWARD)},
    [SHAPE_LAYER_NORM] = {TABLE, FIELD(BACKWARD) | FIELD(WALK)},
    [SHAPE_RMS_NORM] = {TABLE, FIELD(BACKWARD) | FIELD(WALK)},
    [SHAPE_BATCH_NORM] = {IMAGES, IMAGE_FLAGS},
    [SHAPE_POOLING] = {IMAGES | FIELD(WINDOW), FIELD(OUTPUT_PIXELS) | IMAGE_FLAGS},
    [SHAPE_GATHER] = {TABLE, FIELD(BYTES)},
    [SHAPE_SCATTER] = {TABLE, FIELD(BYTES)},
    [SHAPE_EMBEDDING_GRADIENT] = {TABLE, FIELD(ELEMENTS)},
    [SHAPE_NLL_LOSS] = {TABLE, FIELD(BACKWARD)},
    [SHAPE_SCAN] = {TABLE, 0},
    [SHAPE_SORT] = {TABLE, 0},
};

const ObjectFormat SHAPE_FORMAT = {"`shape`",
                                   "{\"kind\":\"matmul\",\"m\":64,\"n\":64,\"k\":64}",
                                   SHAPE_FIELDS,
                                   G_N_ELEMENTS(SHAPE_FIELDS),
                                   {FIELD(KIND), FIELD(BATCH)},
                                   SHAPE_KINDS};
