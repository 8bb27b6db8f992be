// The keys of a system file.
#pragma once

#include "models/system/system.h"

typedef enum { VALUE_NUMBER, VALUE_WHOLE, VALUE_RATE, VALUE_CHOICE } ValueKind;

// When `skew calibrate` may change a key: a bit for describing other hardware, and one for how NCCL performs on it.
// Times of kernels move the other two: the constants of one model, and more readily those that many models share.
typedef enum { FIT_NEVER, FIT_HARDWARE, FIT_NCCL, FIT_BOTH, FIT_KERNEL = 4, FIT_KERNELS = 8 } Fit;

typedef struct {
    const char *name;
    size_t offset; // of a double in SkewSystem
    Part part;
    ValueKind kind;
    double least, most;
    const char *const *choices; // ends with NULL; the value is an index
    const char *unit;
    Fit fit;
} Key;

// NULL past the last.
const Key *key_at(size_t index);
size_t key_index(const Key *key);
const Key *key_find(const char *name, GError **error);

static inline double key_get(const Key *key, const SkewSystem *system) {
    return *(const double *)((const char *)system + key->offset);
}

static inline void key_put(const Key *key, SkewSystem *system, double value) {
    *(double *)((char *)system + key->offset) = value;
}

// Sets the key from text such as "50", "400Gbit" or "ring".
bool key_set(const Key *key, SkewSystem *system, const char *text, GError **error);
