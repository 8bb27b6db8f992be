// The shape of an HLO value, as the flat list of the arrays in it. Tuples hold no data, so they survive only as paths.
#pragma once

#include "models/system/dtype.h"
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *path;    // its place among the tuples, such as "1,0"; "" if the shape is no tuple
    char *type;    // f32, bf16, pred, token, ...
    GArray *sizes; // uint64_t, one a dimension
    double elements, bytes;
    uint64_t minor; // the dimension whose neighbours lie side by side in memory
    bool dynamic;   // some size is only a bound, so its buffer also holds the real sizes
} HloArray;

typedef struct {
    GArray *arrays; // HloArray
    double elements, bytes;
} HloShape;

// Takes a shape such as `(f32[2,3]{1,0}, s8[16]{0})`. NULL if it is malformed, or too large or too deep to be real.
HloShape *hlo_shape_scan(const char **at);
// The element of a tuple at `place`, such as "4", as a shape of its own. NULL if it has no array.
HloShape *hlo_shape_element(const HloShape *tuple, const char *place);
void hlo_shape_free(HloShape *shape);

// NULL for an index past the last.
const HloArray *hlo_shape_array(const HloShape *shape, size_t index);

// 1 for a dimension that the array does not have.
double hlo_array_size(const HloArray *array, uint64_t dimension);

// Whether the array is at `path`, or inside the tuple there.
bool hlo_array_is_under(const HloArray *array, const char *path);

// The trace format's dtype of the same width and kind, or DTYPE_NONE if it has none.
Dtype hlo_array_dtype(const HloArray *array);
