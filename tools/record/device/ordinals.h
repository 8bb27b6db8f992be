// A program's device ordinals: the GPUs that CUDA_VISIBLE_DEVICES leaves it, and each thread's current one.
#pragma once

#include "session.h"

int device_count(void);
// Both give -1 for what the program cannot see.
int device_gpu(int ordinal);
int device_ordinal(int gpu);
// Its CUcontext, from properties.c, or NULL for -1.
const void *device_context(int ordinal);
int current_gpu(void);
int current_ordinal(void);
// `ordinal` is one that the program can see.
void set_current_ordinal(int ordinal);
// The same without making its GPU active, for a thread that goes back to what it had before.
void restore_current_ordinal(int ordinal);
// Whether a thread has selected or used it.
bool gpu_is_active(int gpu);
