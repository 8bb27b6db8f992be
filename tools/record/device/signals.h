// Signals between the kernels of two GPUs, which are counted: the k-th wait for one follows the k-th that is sent.
#pragma once

#include "streams.h"

// Both ends give the same `flag`. `name` is the kernel's, or NULL for the scope's.
void signal_send(Stream *stream, const char *name, const char *flag, int peer_gpu);
void signal_await(Stream *stream, const char *name, const char *flag, int peer_gpu);

// The kernel meets one on each GPU that holds one of these addresses. All give the same ones, in the same order.
void signals_meet(Stream *stream, const char *name, const void *const *members, size_t count);
