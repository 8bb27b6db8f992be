#include "sim/import/xla/shape.h"

#include "sim/import/xla/scan.h"

#include <math.h>
#include <string.h>

enum { MAX_TUPLE_DEPTH = 32 };

static void clear_array(void *data) {
    HloArray *array = data;
    g_free(array->path);
    g_free(array->type);
    g_array_unref(array->sizes);
}

void hlo_shape_free(HloShape *shape) {
    if (shape)
        g_array_unref(shape->arrays);
    g_free(shape);
}

// A type's first number is its width. Types below a byte are packed only where the layout says so, as in E(4).
static double element_bits(const char *type, const char *layout) {
    if (!strcmp(type, "token") || !strcmp(type, "opaque"))
        return 0;
    const char *packed = layout ? strstr(layout, "E(") : NULL;
    if (packed)
        return (double)scan_number_or(packed + 2, 8);
    return fmax(8, (double)scan_number_or(type + strcspn(type, "0123456789"), 8));
}

static bool scan_sizes(const char **at, HloArray *array) {
    if (!scan_word(at, "["))
        return false;
    while (!scan_word(at, "]")) {
        uint64_t size = 0;
        array->dynamic |= scan_word(at, "<="); // a dynamic dimension takes the room of its bound
        if (!scan_number(at, &size))
            return false;
        g_array_append_val(array->sizes, size);
        array->elements *= (double)size;
        scan_word(at, ",");
    }
    return array->elements < 0x1p62;
}

static bool scan_array(const char **at, const char *path, HloShape *shape) {
    char *type = scan_name(at);
    if (!type)
        return false;
    HloArray fresh = {g_strdup(path), type, g_array_new(false, false, sizeof(uint64_t)), .elements = 1};
    g_array_append_val(shape->arrays, fresh);
    HloArray *array = &g_array_index(shape->arrays, HloArray, shape->arrays->len - 1);
    if (!scan_sizes(at, array))
        return false;
    g_autofree char *layout = NULL;
    if (**at == '{') {
        const char *end = *at;
        do
            end = scan_item_end(end + 1);
        while (end && *end == ',');
        if (!end || *end != '}')
            return false;
        layout = g_strndup(*at, (size_t)(end - *at));
        *at = end + 1;
    }
    array->minor = scan_number_or(layout ? layout + 1 : NULL, MAX(array->sizes->len, 1) - 1);
    array->bytes = ceil(array->elements * element_bits(type, layout) / 8);
    shape->elements += array->elements;
    shape->bytes += array->bytes;
    return true;
}

static bool scan_part(const char **at, const char *path, int depth, HloShape *shape) {
    if (scan_word(at, "b(")) // an array that custom calls change in place
        return scan_array(at, path, shape) && scan_word(at, ")");
    if (!scan_word(at, "("))
        return scan_array(at, path, shape);
    for (uint32_t i = 0; !scan_word(at, ")"); i++) {
        g_autofree char *inner = g_strdup_printf("%s%s%u", path, *path ? "," : "", i);
        if (depth == MAX_TUPLE_DEPTH || (i && !scan_word(at, ",")) || !scan_part(at, inner, depth + 1, shape))
            return false;
    }
    return true;
}

static HloShape *shape_new(void) {
    HloShape *shape = g_new0(HloShape, 1);
    shape->arrays = g_array_new(false, false, sizeof(HloArray));
    g_array_set_clear_func(shape->arrays, clear_array);
    return shape;
}

HloShape *hlo_shape_element(const HloShape *tuple, const char *place) {
    HloShape *shape = NULL;
    for (guint i = 0; i < tuple->arrays->len; i++) {
        HloArray array = *hlo_shape_array(tuple, i);
        if (!hlo_array_is_under(&array, place))
            continue;
        const char *rest = array.path + strlen(place);
        array.path = g_strdup(rest + (*rest == ','));
        array.type = g_strdup(array.type);
        g_array_ref(array.sizes);
        shape = shape ? shape : shape_new();
        g_array_append_val(shape->arrays, array);
        shape->elements += array.elements;
        shape->bytes += array.bytes;
    }
    return shape;
}

HloShape *hlo_shape_scan(const char **at) {
    HloShape *shape = shape_new();
    if (scan_part(at, "", 0, shape))
        return shape;
    hlo_shape_free(shape);
    return NULL;
}

const HloArray *hlo_shape_array(const HloShape *shape, size_t index) {
    return index < shape->arrays->len ? &g_array_index(shape->arrays, HloArray, index) : NULL;
}

double hlo_array_size(const HloArray *array, uint64_t dimension) {
    return dimension < array->sizes->len ? (double)g_array_index(array->sizes, uint64_t, dimension) : 1;
}

bool hlo_array_is_under(const HloArray *array, const char *path) {
    size_t length = strlen(path);
    return !length || (!strncmp(array->path, path, length) && (!array->path[length] || array->path[length] == ','));
}

Dtype hlo_array_dtype(const HloArray *array) {
    static const struct {
        const char *prefix;
        Dtype dtype;
    } types[] = {{"f64", DTYPE_FP64},  {"c128", DTYPE_FP64}, {"f32", DTYPE_FP32},  {"c64", DTYPE_FP32},
                 {"f16", DTYPE_FP16},  {"bf16", DTYPE_BF16}, {"f8", DTYPE_FP8},    {"f6", DTYPE_FP8},
                 {"f4", DTYPE_FP8},    {"s64", DTYPE_INT64}, {"u64", DTYPE_INT64}, {"s32", DTYPE_INT32},
                 {"u32", DTYPE_INT32}, {"s8", DTYPE_INT8},   {"s4", DTYPE_INT8},   {"u8", DTYPE_UINT8},
                 {"u4", DTYPE_UINT8},  {"pred", DTYPE_UINT8}};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (g_str_has_prefix(array->type, types[i].prefix))
            return types[i].dtype;
    return DTYPE_NONE;
}
