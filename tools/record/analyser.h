// Kernel analysis as a module of its own, which the device opens at the first kernel that needs it. It uses GLib, and
// a program that never needs it is spared a second copy of that.
#pragma once

#include "kernel/kernel.h"

#define ANALYSER_FILE "libskew_analyser.so"
#define ANALYSER_SYMBOL "skew_analyser"

#define ANALYSER_FUNCTIONS(X)                                                                                          \
    X(kernel_module_new)                                                                                               \
    X(kernel_find)                                                                                                     \
    X(kernel_name) X(kernel_layout) X(kernel_pack) X(kernel_touches) X(kernel_touches_clear) X(kernel_annotations_read)

typedef struct {
#define X(name) __typeof__(name) *(name);
    ANALYSER_FUNCTIONS(X)
#undef X
} Analyser;
