// The integer expressions of an annotation, over a launch's parameters and dimensions.
#pragma once

#include "sim/base/error.h"
#include "tools/record/kernel/kernel.h"

typedef struct {
    char **names; // of the parameters, ending with NULL
    KernelLayout layout;
    const KernelLaunch *launch; // NULL to check the expression's form and names only
    const int64_t *index;       // the value of `i`, or NULL where it has none
} Bindings;

// The error has no place; the caller adds it.
bool expression_evaluate(const char *text, const Bindings *bindings, int64_t *value, GError **error);
