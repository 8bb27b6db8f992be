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

// Each element of the left side meets every column of the right.
static double dot_flops(const HloInstruction *instruction, const HloArray *left, const HloArray *right) {
    static const char *const keys[][2] = {{"rhs_contracting_dims", "rhs_contracting_dimensions"},
                                          {"rhs_batch_dims", "rhs_batch_dimensions"},
                                          {"rhs_group_dims", "rhs_group_dimensions"}};
    double columns = right->elements;
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const char *list = hlo_attribute(instruction, keys[i][0]);
        columns /= extent(right, list ? list : hlo_backend(instruction, keys[i][1]));
    }
    return 2 * left->elements * columns;
}

// Each element of the forward output takes in one filter. With dim_labels=b01f_o01i->b01f, `o` counts the filters.
static double convolution_flops(const HloInstruction *instruction, const HloArray *output, const HloArray *filters) {
    const char *labels = hlo_attribute(instruction, "dim_labels");
    labels = labels ? strchr(labels, '_') : NULL;
    if (!labels || !output || !filters)
        return 0;
    return 2 * output->elements * filters->elements / fmax(1, hlo_array_size(filters, strcspn(labels + 1, "o")));
}

// Flash attention makes two products with the matrix of scores going forward, and five going back.
static double attention_flops(const HloInstruction *instruction, const HloArray *query, bool backward) {
    const char *list = scan_setting(hlo_backend(instruction, "intermediate_tensor_shape"), "dimensions");
    g_autoptr(GArray) sizes = scan_numbers(&list);
    double scores = sizes != NULL;
    for (guint i = 0; sizes && i < MIN(sizes->len, 8); i++)
        scores *= (double)g_array_index(sizes, uint64_t, i);
    const char *mask = hlo_backend(instruction, "mask_type");
    if (scan_word(&mask, "CAUSAL") || scan_word(&mask, "PADDING_CAUSAL"))
        scores /= 2;
    return (backward ? 10 : 4) * scores * hlo_array_size(query, query->sizes->len - 1);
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
        work.flops = dot_flops(instruction, left, right);
    else if (g_str_has_prefix(kind, "__cudnn$convBackwardInput"))
        work.flops = convolution_flops(instruction, left, right);
    else if (g_str_has_prefix(kind, "__cudnn$convBackwardFilter"))
        work.flops = convolution_flops(instruction, right, result);
    else if (g_str_has_prefix(kind, "__cudnn$conv") || !strcmp(kind, "convolution"))
        work.flops = convolution_flops(instruction, result, right);
    else if (g_str_has_prefix(kind, "__cudnn$fmha"))
        work.flops = attention_flops(instruction, left, strstr(kind, "Backward"));
    else if (g_str_has_prefix(kind, "__cudnn$blockScaledDot"))
        work.flops = result ? 2 * result->elements * hlo_array_size(left, left->sizes->len - 1) : 0;
    else
        return work;
    work.dtype = hlo_array_dtype(left) ? hlo_array_dtype(left) : DTYPE_INT32;
    if (left->type[0] == 'c')
        work.flops *= 4;
    if (work.dtype == DTYPE_FP32)
        apply_precision(instruction, &work);
    return work;
}
