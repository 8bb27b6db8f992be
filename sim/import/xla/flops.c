#include "sim/import/xla/flops.h"

#include "sim/import/xla/scan.h"

#include <math.h>

static const HloArray *operand_array(const HloInstruction *instruction, size_t index) {
    const HloInstruction *operand = hlo_operand(instruction, index);
    return operand ? hlo_shape_array(operand->shape, 0) : NULL;
}

// The product of the sizes of the dimensions that `list` names.
static double extent(const HloArray *array, const char *list) {
    g_autoptr(GArray) dimensions = scan_numbers(&list);
    double product = 1;
    for (guint i = 0; dimensions && i < dimensions->len; i++)
        product *= fmax(1, hlo_array_size(array, g_array_index(dimensions, uint64_t, i)));
    return product;
}

// An HLO dot has `lhs_batch_dims` where a call of cuBLAS has `lhs_batch_dimensions`.
static const char *dimension_list(const HloInstruction *instruction, const char *which) {
    g_autofree char *attribute = g_strconcat(which, "_dims", NULL), *setting = g_strconcat(which, "_dimensions", NULL);
    const char *list = hlo_attribute(instruction, attribute);
    return list ? list : hlo_backend(instruction, setting);
}

static bool has_minor(const HloArray *array, const char *list) {
    g_autoptr(GArray) dimensions = scan_numbers(&list);
    for (guint i = 0; dimensions && i < dimensions->len; i++)
        if (g_array_index(dimensions, uint64_t, i) == array->minor)
            return true;
    return false;
}

static MatrixWork matmul_work(double batch, double m, double n, double k, MatmulLayout layout) {
    return (MatrixWork){
        .flops = 2 * batch * m * n * k,
        .shape = {SHAPE_MATMUL, .batch = batch > 1 ? batch : 0, .m = m, .n = n, .k = k, .layout = layout}};
}

// In a ragged dot, each row of the left side meets the matrix of one group.
static MatrixWork dot_work(const HloInstruction *instruction, const HloArray *left, const HloArray *right) {
    static const MatmulLayout layouts[2][2] = {{LAYOUT_TN, LAYOUT_TT}, {LAYOUT_NN, LAYOUT_NT}};
    const char *left_summed = dimension_list(instruction, "lhs_contracting");
    const char *right_summed = dimension_list(instruction, "rhs_contracting");
    double k = extent(right, right_summed), batch = extent(right, dimension_list(instruction, "rhs_batch"));
    double groups = extent(right, dimension_list(instruction, "rhs_group"));
    MatrixWork work = matmul_work(batch, round(left->elements / batch / k), round(right->elements / batch / k / groups),
                                  k, layouts[has_minor(left, left_summed)][has_minor(right, right_summed)]);
    const char *epilogue = hlo_backend(instruction, "epilogue");
    work.shape.bias = scan_word(&epilogue, "BIAS");
    work.shape.block_scaled = hlo_is(instruction, "scaled-dot");
    if (groups > 1) {
        work.shape.grouped = true;
        work.shape.batch = batch * groups;
        work.shape.m = ceil(work.shape.m / groups);
    }
    return work;
}

// Both operands are [batch, rows, k].
static MatrixWork block_scaled_work(const HloArray *left, const HloArray *right) {
    guint rank = MAX(left->sizes->len, 2);
    MatrixWork work = matmul_work(rank > 2 ? hlo_array_size(left, 0) : 1, hlo_array_size(left, rank - 2),
                                  hlo_array_size(right, rank - 2), hlo_array_size(left, rank - 1), LAYOUT_NT);
    work.shape.block_scaled = true;
    return work;
}

static double labelled_size(const HloArray *array, const char *labels, const char *letter) {
    return fmax(1, hlo_array_size(array, strcspn(labels, letter)));
}

// The arrays are those of the forward pass, for which `gradients` is GRADIENTS_BOTH. With dim_labels=b01f_o01i->b01f,
// `b` is the batch, `f` the channels, and `o` counts the filters. Each element of the output takes in one filter.
static MatrixWork convolution_work(const HloInstruction *instruction, const HloArray *input, const HloArray *filters,
                                   const HloArray *output, Gradients gradients) {
    const char *labels = hlo_attribute(instruction, "dim_labels"), *filter_labels = labels ? strchr(labels, '_') : NULL;
    if (!filter_labels++ || !input || !filters || !output)
        return (MatrixWork){0};
    KernelShape shape = {SHAPE_CONVOLUTION,
                         .batch = labelled_size(input, labels, "b"),
                         .channels = labelled_size(input, labels, "f"),
                         .filters = labelled_size(filters, filter_labels, "o"),
                         .channels_last = strcspn(labels, "f") == input->minor,
                         .backward = gradients != GRADIENTS_BOTH,
                         .gradients = gradients};
    double group_channels = labelled_size(filters, filter_labels, "i");
    shape.groups = ceil(shape.channels / group_channels);
    shape.window = fmax(1, ceil(filters->elements / shape.filters / group_channels));
    shape.pixels = fmax(1, ceil(input->elements / shape.batch / shape.channels));
    shape.output_pixels = fmax(1, ceil(output->elements / shape.batch / shape.filters));
    return (MatrixWork){.flops = 2 * output->elements * filters->elements / shape.filters, .shape = shape};
}

// Flash attention makes two products with the matrix of scores going forward, and five going back.
static MatrixWork attention_work(const HloInstruction *instruction, const HloArray *query, const HloArray *key,
                                 const char *target) {
    bool backward = strstr(target, "Backward");
    const char *list = scan_setting(hlo_backend(instruction, "intermediate_tensor_shape"), "dimensions");
    g_autoptr(GArray) sizes = scan_numbers(&list);
    if (!sizes || sizes->len != 4)
        return (MatrixWork){0};
    const uint64_t *scores = (const uint64_t *)sizes->data;
    const char *mask = hlo_backend(instruction, "mask_type");
    KernelShape shape = {SHAPE_ATTENTION,
                         .batch = (double)scores[0],
                         .heads = fmax(1, (double)scores[1]),
                         .queries = (double)scores[2],
                         .keys = (double)scores[3],
                         .head = fmax(1, hlo_array_size(query, query->sizes->len - 1)),
                         .causal = scan_word(&mask, "CAUSAL") || scan_word(&mask, "PADDING_CAUSAL"),
                         .backward = backward,
                         .backend = BACKEND_CUDNN};
    shape.kv_heads = fmin(shape.heads, round(key->elements / fmax(1, shape.batch * shape.keys * shape.head)));
    const HloArray *value = operand_array(instruction, 2);
    double value_head = value ? fmax(1, hlo_array_size(value, value->sizes->len - 1)) : shape.head;
    shape.value_head = value_head == shape.head ? 0 : value_head;
    shape.window = (double)scan_number_or(hlo_backend(instruction, "sliding_window_length"), 0);
    shape.dropout = strstr(target, "Dropout");
    shape.masked = strstr(target, "Bias");
    double pairs = shape.batch * shape.heads * shape.queries * shape.keys / (shape.causal ? 2 : 1);
    return (MatrixWork){.flops = (backward ? 10 : 4) * pairs * shape.head, .shape = shape};
}

// Unless told otherwise, XLA multiplies f32 on the tensor cores, as tf32. An algorithm such as dot_bf16_bf16_f32_x3
// names another type, and a number of passes.
static void apply_precision(const HloInstruction *instruction, MatrixWork *work) {
    const char *at = hlo_attribute(instruction, "algorithm");
    if (!at)
        at = scan_setting(hlo_backend(instruction, "precision_config"), "algorithm");
    g_autofree char *spelt = scan_name(&at);
    g_autofree char *algorithm = g_ascii_strdown(spelt ? spelt : "", -1);
    const char *precision = scan_setting(instruction->attributes, "operand_precision");
    g_autofree char *precisions =
        g_ascii_strdown(precision ? precision : "", precision ? (gssize)strcspn(precision, "]}") : 0);
    if (strstr(algorithm, "dot_bf16"))
        work->dtype = DTYPE_BF16;
    else if (strstr(algorithm, "dot_f16"))
        work->dtype = DTYPE_FP16;
    else if (!strstr(algorithm, "dot_f32") && (strstr(algorithm, "dot_tf32") || !strstr(precisions, "highest")))
        work->dtype = DTYPE_TF32;
    const char *passes = strstr(algorithm, "_x");
    work->flops *= (double)scan_number_or(passes ? passes + 2 : NULL, 1);
}

MatrixWork flops_of_matrix(const HloInstruction *instruction) {
    const HloArray *left = operand_array(instruction, 0), *right = operand_array(instruction, 1);
    const HloArray *result = hlo_shape_array(instruction->shape, 0);
    MatrixWork work = {0};
    if (!left || !right)
        return work;
    g_autofree char *target =
        hlo_is(instruction, "custom-call") ? scan_quoted(hlo_attribute(instruction, "custom_call_target")) : NULL;
    const char *kind = target ? target : instruction->opcode;
    if (target ? hlo_backend(instruction, "rhs_contracting_dimensions") && g_str_has_prefix(kind, "__cublas$")
               : g_str_has_suffix(kind, "dot") || hlo_is(instruction, "dot"))
        work = dot_work(instruction, left, right);
    else if (g_str_has_prefix(kind, "__cudnn$convBackwardInput"))
        work = convolution_work(instruction, result, right, left, GRADIENTS_INPUT);
    else if (g_str_has_prefix(kind, "__cudnn$convBackwardFilter"))
        work = convolution_work(instruction, left, result, right, GRADIENTS_WEIGHT);
    else if (g_str_has_prefix(kind, "__cudnn$conv") || !strcmp(kind, "convolution"))
        work = convolution_work(instruction, left, right, result, GRADIENTS_BOTH);
    else if (g_str_has_prefix(kind, "__cudnn$fmha"))
        work = attention_work(instruction, left, right, kind);
    else if (g_str_has_prefix(kind, "__cudnn$blockScaledDot"))
        work = block_scaled_work(left, right);
    else
        return work;
    work.dtype = hlo_array_dtype(left) ? hlo_array_dtype(left) : DTYPE_INT32;
    if (left->type[0] == 'c')
        work.flops *= 4;
    if (work.dtype == DTYPE_FP32)
        apply_precision(instruction, &work);
    return work;
}

KernelShape flops_shape(const MatrixWork *largest, double flops) {
    KernelShape shape = largest->shape;
    double own = 2 * fmax(1, shape.batch) * shape.m * shape.n * shape.k;
    if (shape.kind == SHAPE_MATMUL && own > 0)
        shape.k = round(shape.k * flops / own);
    return shape;
}
