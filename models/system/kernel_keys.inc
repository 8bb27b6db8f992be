// The keys of the kernel models, which are rows of the table in keys.c.
// clang-format off
#define CONSTANT(name, member, ...) {AT("kernel." name, kernel.member, PART_SHAPES), __VA_ARGS__, FIT_KERNEL}
#define CYCLES NUMBER(0, 1e9, "cycles")
#define RATIO NUMBER(1e-3, 1e3, "factor")
#define PORTION NUMBER(0, 1, "share")
#define BYTE_RATE NUMBER(1e-3, 1e6, "bytes/cycle/SM")

#define GEMM(name, kind, member, ...) CONSTANT("matmul." name "." #member, matmul.kinds[kind].member, __VA_ARGS__)
#define GEMM_KEYS(name, kind) \
    GEMM(name, kind, speed, RATIO), GEMM(name, kind, load_bytes, BYTE_RATE), GEMM(name, kind, store_bytes, BYTE_RATE), \
    GEMM(name, kind, tile_cycles, CYCLES), GEMM(name, kind, fixed_us, TIME), GEMM(name, kind, traffic, RATIO), \
    GEMM(name, kind, exposed, PORTION)

#define ATTEND(name, kind, way, member, ...) \
    CONSTANT("attention." name "." #member, attention.passes[kind][way].member, __VA_ARGS__)
#define ATTENTION_KEYS(name, kind, way) \
    ATTEND(name, kind, way, speed, RATIO), ATTEND(name, kind, way, score_cycles, CYCLES), \
    ATTEND(name, kind, way, dropout_cycles, CYCLES), ATTEND(name, kind, way, block_cycles, CYCLES), \
    ATTEND(name, kind, way, fixed_us, TIME), ATTEND(name, kind, way, traffic, RATIO), \
    ATTEND(name, kind, way, padding, PORTION), ATTEND(name, kind, way, wide, RATIO), \
    ATTEND(name, kind, way, ragged, RATIO), ATTEND(name, kind, way, tail, PORTION)

#define PASS(name, kind, member, ...) CONSTANT("pass." name "." #member, passes[kind].member, __VA_ARGS__)
#define PASS_KEYS(name, kind) \
    PASS(name, kind, fixed_us, TIME), PASS(name, kind, traffic, RATIO), PASS(name, kind, element_cycles, CYCLES), \
    PASS(name, kind, exposed, PORTION)
#define ROWS(name, kind) PASS(name, kind, row_cycles, CYCLES)
#define SERIAL(name, kind) PASS(name, kind, serial_cycles, CYCLES)
#define ROW_PASS_KEYS(name, kind) PASS_KEYS(name, kind), ROWS(name, kind), SERIAL(name, kind)

#define ERROR NUMBER(0, 1e3, "share"), FIT_NEVER
#define ACCURACY_KEYS(name, family) \
    {AT("accuracy." name ".basis", accuracy.families[family].basis, PART_SHAPES), CHOICE(BASES), FIT_NEVER}, \
    {AT("accuracy." name ".error", accuracy.families[family].error, PART_SHAPES), ERROR}

{KEY(kernel.gap_us, PART_SHAPES), TIME, FIT_NEVER},
{KEY(kernel.graph_gap_us, PART_SHAPES), TIME, FIT_NEVER},
CONSTANT("l2_saving", l2_saving, NUMBER(0, 0.99, "share")),
CONSTANT("l2_carried", l2_carried, PORTION),
CONSTANT("matmul.split_us", matmul.split_us, TIME),
CONSTANT("matmul.cold_us", matmul.cold_us, TIME),
CONSTANT("matmul.spare_waves", matmul.spare_waves, NUMBER(0, 100, "waves")),
CONSTANT("matmul.tf32_left", matmul.tf32_left, FACTOR),
CONSTANT("matmul.tf32_right", matmul.tf32_right, FACTOR),
CONSTANT("matmul.odd_loads", matmul.odd_loads, RATIO),
CONSTANT("matmul.unaligned_bias", matmul.unaligned_bias, RATIO),
CONSTANT("matmul.least_channels", matmul.least_channels, NUMBER(1, 1024, "channels")),
GEMM_KEYS("half", GEMM_HALF),
GEMM_KEYS("fp8", GEMM_FP8),
GEMM_KEYS("fp4", GEMM_FP4),
GEMM_KEYS("block_scaled", GEMM_BLOCK_SCALED),
GEMM_KEYS("tf32", GEMM_TF32),
GEMM_KEYS("vector", GEMM_VECTOR),
GEMM_KEYS("fp64", GEMM_FP64),
GEMM_KEYS("unaligned", GEMM_UNALIGNED),
GEMM_KEYS("grouped", GEMM_GROUPED),
GEMM_KEYS("convolution", GEMM_CONVOLUTION),
GEMM_KEYS("weight_gradient", GEMM_WEIGHT_GRADIENT),
{KEY(kernel.attention.speed, PART_SHAPES), RATIO, FIT_KERNELS},
CONSTANT("attention.fp32_products", attention.fp32_products, RATIO),
CONSTANT("attention.mask_cycles", attention.mask_cycles, CYCLES),
ATTENTION_KEYS("cudnn", LIBRARY_CUDNN, 0),
ATTENTION_KEYS("cudnn_backward", LIBRARY_CUDNN, 1),
ATTENTION_KEYS("flash", LIBRARY_FLASH, 0),
ATTENTION_KEYS("flash_backward", LIBRARY_FLASH, 1),
ATTENTION_KEYS("efficient", LIBRARY_EFFICIENT, 0),
ATTENTION_KEYS("efficient_backward", LIBRARY_EFFICIENT, 1),
PASS_KEYS("contiguous", PASS_CONTIGUOUS),
PASS_KEYS("casting", PASS_CASTING),
PASS_KEYS("strided", PASS_STRIDED),
PASS_KEYS("transposed", PASS_TRANSPOSED),
PASS_KEYS("heavy", PASS_HEAVY),
PASS_KEYS("random", PASS_RANDOM),
PASS_KEYS("fused", PASS_FUSED),
PASS_KEYS("concat", PASS_CONCAT),
PASS_KEYS("strided_concat", PASS_STRIDED_CONCAT),
PASS_KEYS("foreach", PASS_FOREACH), SERIAL("foreach", PASS_FOREACH),
PASS_KEYS("adam", PASS_ADAM), SERIAL("adam", PASS_ADAM),
ROW_PASS_KEYS("row_sum", PASS_ROW_SUM),
ROW_PASS_KEYS("row_search", PASS_ROW_SEARCH),
ROW_PASS_KEYS("column_sum", PASS_COLUMN_SUM),
ROW_PASS_KEYS("softmax", PASS_SOFTMAX),
ROW_PASS_KEYS("softmax_backward", PASS_SOFTMAX_BACKWARD),
ROW_PASS_KEYS("layer_norm", PASS_LAYER_NORM),
ROW_PASS_KEYS("rms_norm", PASS_RMS_NORM),
ROW_PASS_KEYS("norm_backward", PASS_NORM_BACKWARD),
PASS_KEYS("norm_weights", PASS_NORM_WEIGHTS), SERIAL("norm_weights", PASS_NORM_WEIGHTS),
ROW_PASS_KEYS("batch_norm_nchw", PASS_BATCH_NORM_NCHW),
ROW_PASS_KEYS("batch_norm_nchw_backward", PASS_BATCH_NORM_NCHW_BACKWARD),
ROW_PASS_KEYS("batch_norm_nhwc", PASS_BATCH_NORM_NHWC),
ROW_PASS_KEYS("batch_norm_nhwc_backward", PASS_BATCH_NORM_NHWC_BACKWARD),
ROW_PASS_KEYS("batch_norm_cudnn", PASS_BATCH_NORM_CUDNN),
ROW_PASS_KEYS("batch_norm_cudnn_backward", PASS_BATCH_NORM_CUDNN_BACKWARD),
PASS_KEYS("depthwise_nchw", PASS_DEPTHWISE_NCHW),
PASS_KEYS("depthwise_nchw_backward", PASS_DEPTHWISE_NCHW_BACKWARD),
PASS_KEYS("depthwise_nhwc", PASS_DEPTHWISE_NHWC),
PASS_KEYS("depthwise_nhwc_backward", PASS_DEPTHWISE_NHWC_BACKWARD),
PASS_KEYS("pooling", PASS_POOLING),
PASS_KEYS("pooling_nchw_backward", PASS_POOLING_NCHW_BACKWARD),
PASS_KEYS("pooling_nhwc_backward", PASS_POOLING_NHWC_BACKWARD),
PASS_KEYS("relayout", PASS_RELAYOUT),
PASS_KEYS("gather", PASS_GATHER), ROWS("gather", PASS_GATHER),
PASS_KEYS("scatter", PASS_SCATTER), ROWS("scatter", PASS_SCATTER),
PASS_KEYS("embedding_gradient", PASS_EMBEDDING_GRADIENT), SERIAL("embedding_gradient", PASS_EMBEDDING_GRADIENT),
PASS_KEYS("sorted_gradient", PASS_SORTED_GRADIENT), ROWS("sorted_gradient", PASS_SORTED_GRADIENT),
PASS("nll_loss", PASS_NLL_LOSS, fixed_us, TIME), SERIAL("nll_loss", PASS_NLL_LOSS),
ROW_PASS_KEYS("scan", PASS_SCAN),
ROW_PASS_KEYS("sort", PASS_SORT),
ROW_PASS_KEYS("gemv", PASS_GEMV),
ROW_PASS_KEYS("decode", PASS_DECODE),
ROW_PASS_KEYS("decode_cudnn", PASS_DECODE_CUDNN),
ROW_PASS_KEYS("decode_flash", PASS_DECODE_FLASH),
ACCURACY_KEYS("matmul", FAMILY_MATMUL),
ACCURACY_KEYS("attention", FAMILY_ATTENTION),
ACCURACY_KEYS("convolution", FAMILY_CONVOLUTION),
ACCURACY_KEYS("streaming", FAMILY_STREAMING),
{KEY(accuracy.roofline_error, PART_ROOFLINE), ERROR},
{KEY(accuracy.host_error, PART_FRAMEWORK), ERROR},
// clang-format on
