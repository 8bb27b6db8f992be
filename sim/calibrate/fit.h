// Moves keys of a system until its predictions meet measurements.
#pragma once

#include "models/system/system.h"

typedef struct {
    SkewSystem *system;
    const SkewSystem *base;
    size_t points;
    // Gives the logarithm of predicted over measured for each point, by `system` as it now is.
    void (*find_errors)(const void *context, double *errors);
    const void *context;
} FitProblem;

// `keys` are const Key *. It is reluctant to move them from the base's values.
void fit_points(const FitProblem *problem, const GPtrArray *keys);
