// The kernels and variables that programs register or load.
#pragma once

#include "../analyser.h"
#include "session.h"

enum { INVALID_FUNCTION = 98 };

typedef struct Module Module;

// A cudaKernel_t, a CUfunction and a CUkernel alike.
typedef struct {
    Module *module;
    const char *name; // mangled
} Function;

// From one of those handles, or from the address of a kernel's host stub. NULL for anything else.
const Function *function_find(const void *handle);
Kernel *function_kernel(const Function *function);

// Where the variable is on `gpu`, or NULL.
void *variable_address(const Module *module, const char *name, int gpu);

// Both end the process with a message if they cannot be loaded.
const Analyser *analyser(void);
const KernelAnnotations *annotations(void);
