// The result of `skew collective`: one collective's times over a list of sizes.
#pragma once

#include "sim/calibrate/bench.h"

typedef struct {
    uint64_t bytes;
    double us;
    Choice choice;
    const char *extrapolated; // why, or NULL
} Timing;

struct SkewCollective {
    char *system;
    Setup setup;
    GArray *timings;     // Timing
    GPtrArray *warnings; // char *
};
