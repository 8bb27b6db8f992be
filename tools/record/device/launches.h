// Kernels, library calls that stand for kernels, and host functions.
#pragma once

#include "callbacks.h"
#include "regions.h"

typedef struct {
    uint32_t x, y, z;
} Dim3;

typedef struct {
    const void *function;
    Dim3 grid, block;
    void **arguments, **extra;
    bool early; // it may start before the stream's previous kernel ends
    unsigned shared_bytes;
} Launch;

// The arguments of a valid launch, as its kernel finds them. The caller frees them.
void *launch_pack(const Launch *launch, size_t *bytes);
int launch_kernel(const Launch *launch, Stream *stream);
// A library's kernel, which takes `accesses`. With NULL it may touch anything.
int launch_library(Stream *stream, Accesses *accesses, const SkewWork *work);

// A library's kernel in a scope that describes may write this, which the scope's description does not know.
void launch_note_workspace(Range range);
// Adds those that were noted since the last such call.
void launch_take_workspaces(Accesses *accesses);

// Writes the op, and does not call the function.
void launch_host_function(Stream *stream);

// Each describes work as the program declares it.
void launch_declare_next(const SkewWork *work);
void launch_declare_host(const SkewWork *work);
