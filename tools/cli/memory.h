// Makes running out of memory an error like any other: a message, and exit status 2.
#pragma once

#include <glib.h>
#include <stdbool.h>

// ASan has an allocator of its own, and reserves terabytes.
#if !defined(__SANITIZE_ADDRESS__) && !g_macro__has_feature(address_sanitizer)
#define MEMORY_IS_GUARDED 1
#else
#define MEMORY_IS_GUARDED 0
#endif

// With `cap`, the process also limits itself to the memory of its machine or container, so that it fails before the
// kernel kills it. Programs that it starts would inherit that limit.
void memory_guard(char **argv, bool cap);
