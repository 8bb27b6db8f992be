// Signals between the kernels of two GPUs, which are counted: the k-th wait for one follows the k-th that is sent.
#pragma once

#include "streams.h"

// The kernel meets one on each GPU that holds one of these addresses. All give the same ones, in the same order.
void signals_meet(Stream *stream, const char *name, const void *const *members, size_t count);
