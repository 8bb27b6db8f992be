#include "sim/calibrate/op_shapes.h"

#include "sim/trace/record_json.h"

#include <math.h>

enum { MOST_DIMS = 8, MOST_INPUTS = 32 };

// An input of an op. One that is no tensor has no dtype.
typedef struct {
    Dtype dtype;
    int dims;
    double sizes[MOST_DIMS], strides[MOST_DIMS], elements;
    double values[MOST_DIMS]; // of a number, a flag or a list of them
} Operand;

static Dtype dtype_of(Slice type) {
    static const struct {
        const char *name;
        Dtype dtype;
    } types[] = {{"c10::BFloat16", DTYPE_BF16},
                 {"c10::Half", DTYPE_FP16},
                 {"float", DTYPE_FP32},
                 {"double", DTYPE_FP64},
                 {"c10::Float8_e4m3fn", DTYPE_FP8},
                 {"c10::Float8_e5m2", DTYPE_FP8},
                 {"long int", DTYPE_INT64},
                 {"int", DTYPE_INT32},
                 {"signed char", DTYPE_INT8},
                 {"unsigned char", DTYPE_UINT8},
                 {"bool", DTYPE_UINT8}};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (slice_is(type, types[i].name))
            return types[i].dtype;
    return DTYPE_NONE;
}

// From "[2, 3]", "0.5" or "[True, False]". Returns how many there are.
static int read_numbers(Slice slice, double *numbers) {
    g_autofree char *text = g_strndup(slice.at ? slice.at : "", slice.length);
    int count = 0;
    for (const char *at = text + strspn(text, "[ \n\r\t"); *at && *at != ']' && count < MOST_DIMS;
         at += strspn(at, ", \n\r\t")) {
        double number = *at == 'T' ? 1 : g_ascii_strtod(at, NULL);
        numbers[count++] = fabs(number) <= 0x1p40 ? number : 0;
        at += strcspn(at, ",]");
    }
    return count;
}

static void read_operands(Slice arguments, Operand *operands) {
    LenientJson types = lenient_json_open(slice_member(arguments, "Input type"), '['),
                sizes = lenient_json_open(slice_member(arguments, "Input Dims"), '['),
                strides = lenient_json_open(slice_member(arguments, "Input Strides"), '['),
                values = lenient_json_open(slice_member(arguments, "Concrete Inputs"), '[');
    Slice item;
    for (Operand *operand = operands; operand < operands + MOST_INPUTS && lenient_json_item(&types, &item); operand++) {
        operand->dtype = dtype_of(item);
        operand->dims = lenient_json_item(&sizes, &item) ? read_numbers(item, operand->sizes) : 0;
        if (lenient_json_item(&strides, &item))
            read_numbers(item, operand->strides);
        if (lenient_json_item(&values, &item))
            read_numbers(item, operand->values);
        operand->elements = operand->dtype ? 1 : 0;
        for (int i = 0; i < operand->dims; i++)
            operand->elements *= operand->sizes[i];
    }
}

// A negative `dim` counts from the end. One that it lacks has a size of 1.
static double size_at(const Operand *tensor, int dim) {
    dim += dim < 0 ? tensor->dims : 0;
    return dim >= 0 && dim < tensor->dims ? tensor->sizes[dim] : 1;
}

static double bytes_of(const Operand *tensor) {
    return tensor->elements * DTYPE_BYTES[tensor->dtype];
}

static double pixels_of(const Operand *images) {
    return images->elements / size_at(images, 0) / size_at(images, 1);
}

static bool is_transposed(const Operand *matrix) {
    return matrix->dims > 1 && matrix->strides[matrix->dims - 1] != 1 && matrix->strides[matrix->dims - 2] == 1;
}

static bool is_channels_last(const Operand *images) {
    return images->dims > 3 && images->strides[1] == 1 && images->strides[images->dims - 1] != 1;
}

static bool is_among(const char *name, const char *names) {
    size_t length = strlen(name);
    for (const char *at = names; length && (at = strstr(at, name)); at++)
        if ((at == names || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static ProfiledOp matmul(const Operand *left, const Operand *right, bool bias) {
    static const MatmulLayout layouts[2][2] = {{LAYOUT_NN, LAYOUT_NT}, {LAYOUT_TN, LAYOUT_TT}};
    // A profile with no strides is taken to have the layout of a linear layer.
    bool right_transposed = is_transposed(right) || right->strides[0] == 0;
    return (ProfiledOp){{SHAPE_MATMUL, size_at(left, -3), size_at(left, -2), size_at(right, -1), size_at(left, -1),
                         layouts[is_transposed(left)][right_transposed], .bias = bias},
                        left->dtype};
}

// Where the arguments are, in each op's schema. The query is at 0 going forward, and at 1 going backward.
static const struct {
    const char *name;
    AttentionBackend backend;
    bool backward;
    int mask, dropout, causal;
} ATTENTIONS[] = {
    {"_cudnn_attention_forward", BACKEND_CUDNN, false, 3, 9, 10},
    {"_cudnn_attention_backward", BACKEND_CUDNN, true, 8, 13, 14},
    {"_scaled_dot_product_cudnn_attention", BACKEND_CUDNN, false, 3, 5, 6},
    {"_scaled_dot_product_cudnn_attention_backward", BACKEND_CUDNN, true, 8, 13, 14},
    {"_flash_attention_forward", BACKEND_FLASH, false, -1, 7, 8},
    {"_flash_attention_backward", BACKEND_FLASH, true, -1, 10, 11},
    {"_efficient_attention_forward", BACKEND_EFFICIENT, false, 3, 8, 9},
    {"_efficient_attention_backward", BACKEND_EFFICIENT, true, 4, 11, 14},
};

static ProfiledOp attention(const char *name, const Operand *in) {
    for (size_t i = 0; i < G_N_ELEMENTS(ATTENTIONS); i++) {
        const Operand *query = &in[ATTENTIONS[i].backward], *key = query + 1, *value = query + 2;
        if (strcmp(name, ATTENTIONS[i].name) != 0 || query->dims != 4)
            continue;
        int heads = ATTENTIONS[i].backend == BACKEND_CUDNN ? 1 : 2, length = 3 - heads;
        return (ProfiledOp){{SHAPE_ATTENTION, size_at(query, 0), .heads = size_at(query, heads), size_at(key, heads),
                             size_at(query, length), size_at(key, length), size_at(query, 3), size_at(value, 3),
                             .causal = in[ATTENTIONS[i].causal].values[0] != 0, ATTENTIONS[i].backward,
                             in[ATTENTIONS[i].dropout].values[0] > 0,
                             ATTENTIONS[i].mask >= 0 && in[ATTENTIONS[i].mask].dims, ATTENTIONS[i].backend},
                            query->dtype};
    }
    return (ProfiledOp){0};
}

static ProfiledOp convolution(const Operand *input, const Operand *weight, double output_pixels) {
    return (ProfiledOp){{SHAPE_CONVOLUTION, size_at(input, 0), .window = pixels_of(weight),
                         .channels = size_at(input, 1), size_at(weight, 0), size_at(input, 1) / size_at(weight, 1),
                         pixels_of(input), output_pixels, is_channels_last(input) || is_channels_last(weight)},
                        input->dtype};
}

// After the two tensors come the padding, the stride and the dilation.
static ProfiledOp forward_convolution(const Operand *in) {
    double pixels = 1;
    for (int dim = 2; dim < in->dims; dim++) {
        double reach = in[4].values[dim - 2] * (size_at(&in[1], dim) - 1) + 1;
        pixels *= floor((size_at(in, dim) + 2 * in[2].values[dim - 2] - reach) / in[3].values[dim - 2]) + 1;
    }
    return convolution(in, &in[1], pixels);
}

static ProfiledOp backward_convolution(const Operand *in) {
    ProfiledOp op = convolution(&in[1], &in[2], pixels_of(in));
    const double *wanted = in[10].values;
    op.shape.backward = true;
    op.shape.gradients = wanted[0] == 0 ? GRADIENTS_WEIGHT : wanted[1] == 0 ? GRADIENTS_INPUT : GRADIENTS_BOTH;
    return in[7].values[0] != 0 ? (ProfiledOp){0} : op; // a transposed one
}

static ProfiledOp along_rows(ShapeKind kind, const Operand *tensor, bool backward, double bytes) {
    double columns = size_at(tensor, -1);
    return (ProfiledOp){{kind, .backward = backward, .rows = tensor->elements / columns, columns, .bytes = bytes},
                        tensor->dtype};
}

static ProfiledOp batch_norm(const Operand *images, bool backward) {
    return (ProfiledOp){{SHAPE_BATCH_NORM, size_at(images, 0), .backward = backward, .channels = size_at(images, 1),
                         .pixels = pixels_of(images), .channels_last = is_channels_last(images) || images->dims == 2},
                        images->dtype};
}

static bool is_dense(const Operand *tensor) {
    double reach = 1;
    for (int i = 0; i < tensor->dims; i++)
        reach += (tensor->sizes[i] - 1) * tensor->strides[i];
    return reach == tensor->elements;
}

static bool is_laid_out_as(const Operand *tensor, const Operand *other) {
    bool same = tensor->dims == other->dims && is_dense(tensor);
    for (int i = 0; i < tensor->dims; i++)
        same &=
            tensor->sizes[i] == other->sizes[i] && (tensor->sizes[i] == 1 || tensor->strides[i] == other->strides[i]);
    return same;
}

// Only where its tensors are dense and alike, since the profile does not show the result.
static ProfiledOp elementwise(const char *name, const Operand *in) {
    bool copies = strcmp(name, "copy_") == 0, casts = false;
    double bytes = copies ? 0 : bytes_of(in);
    for (const Operand *tensor = in; tensor < in + MOST_INPUTS; tensor++) {
        if (!tensor->dims)
            continue;
        if (!is_laid_out_as(tensor, in))
            return (ProfiledOp){0};
        bytes += bytes_of(tensor);
        casts |= tensor->dtype != in->dtype && !(copies && tensor->dtype == DTYPE_FP32 && DTYPE_BYTES[in->dtype] == 2);
    }
    return (ProfiledOp){{SHAPE_ELEMENTWISE, .elements = in->elements, .bytes = bytes,
                         casts ? WALK_CASTING : WALK_CONTIGUOUS,
                         g_str_has_prefix(name, "gelu") ? MATH_HEAVY : MATH_LIGHT},
                        in->dtype};
}

// The profile does not say which tensors it both reads and writes, so each counts once.
static ProfiledOp fused(const Operand *in) {
    ProfiledOp op = {.shape.kind = SHAPE_FUSED};
    for (int i = 0; i < MOST_INPUTS; i++)
        op.shape.bytes += bytes_of(&in[i]);
    return op;
}

static ProfiledOp aten_op(const char *name, const Operand *in) {
    bool backward = strstr(name, "backward");
    if (is_among(name, "mm bmm _scaled_mm _int_mm"))
        return matmul(in, &in[1], false);
    if (is_among(name, "addmm baddbmm _addmm_activation"))
        return matmul(&in[1], &in[2], true);
    if (is_among(name, "cudnn_convolution convolution_backward"))
        return backward ? backward_convolution(in) : forward_convolution(in);
    if (is_among(name, "native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward") &&
        is_dense(in))
        return along_rows(strstr(name, "rms") ? SHAPE_RMS_NORM : SHAPE_LAYER_NORM, in, backward, 0);
    if (is_among(name, "_softmax _log_softmax")) // the last flag widens the result
        return along_rows(SHAPE_SOFTMAX, in, false, bytes_of(in) * (in[2].values[0] != 0 ? 3 : 2));
    if (is_among(name, "_log_softmax_backward_data"))
        return along_rows(SHAPE_SOFTMAX, in, true, 3 * bytes_of(in));
    if (is_among(name, "native_batch_norm cudnn_batch_norm native_batch_norm_backward cudnn_batch_norm_backward") &&
        (backward || in[5].values[0] != 0))
        return batch_norm(in, backward);
    if (is_among(name, "add add_ sub mul mul_ div div_ pow neg rsqrt copy_ clamp_min clamp_min_ clamp silu "
                       "silu_backward gelu gelu_backward threshold_backward"))
        return elementwise(name, in);
    return attention(name, in);
}

// Its first input is a list of tensors, whose dtype the profile does not give. Only the strided kernel is taken, since
// its time is in the addresses, and much the same for any dtype.
static ProfiledOp concatenation(Slice arguments) {
    LenientJson sizes = lenient_json_open(slice_first(slice_member(arguments, "Input Dims")), '['),
                strides = lenient_json_open(slice_first(slice_member(arguments, "Input Strides")), '[');
    ProfiledOp op = {.shape.kind = SHAPE_CONCAT, .dtype = DTYPE_BF16};
    for (Slice size, stride; lenient_json_item(&sizes, &size) && lenient_json_item(&strides, &stride);) {
        Operand tensor = {.elements = 1};
        read_numbers(stride, tensor.strides);
        for (int i = read_numbers(size, tensor.sizes) - 1; i >= 0; tensor.elements *= tensor.sizes[i--])
            op.shape.walk = tensor.sizes[i] > 1 && tensor.strides[i] != tensor.elements ? WALK_STRIDED : op.shape.walk;
        op.shape.elements += tensor.elements;
    }
    return op.shape.walk ? op : (ProfiledOp){0};
}

static ProfiledOp checked(ProfiledOp op) {
    return op.shape.kind && record_check(&SHAPE_FORMAT, &op.shape, NULL) ? op : (ProfiledOp){0};
}

ProfiledOp profiled_op(const char *name, Slice arguments) {
    if (strcmp(name, "aten::cat") == 0)
        return checked(concatenation(arguments));
    bool is_fused = g_str_has_prefix(name, "triton_poi_") || g_str_has_prefix(name, "triton_per_") ||
                    g_str_has_prefix(name, "triton_red_");
    if (!is_fused && !g_str_has_prefix(name, "aten::"))
        return (ProfiledOp){0};
    Operand in[MOST_INPUTS] = {0};
    read_operands(arguments, in);
    if (!in->dims || !(in->elements >= 1))
        return (ProfiledOp){0};
    return checked(is_fused ? fused(in) : aten_op(name + strlen("aten::"), in));
}

GBytes *profiled_op_key(const ProfiledOp *op) {
    g_autoptr(cJSON) json = record_to_json(&SHAPE_FORMAT, &op->shape);
    cJSON_AddStringToObject(json, "dtype", DTYPE_NAMES[op->dtype]);
    char *text = json_print(json, false);
    return g_bytes_new_take(text, strlen(text));
}
