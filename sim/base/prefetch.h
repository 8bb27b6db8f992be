// Asks the processor to bring an object into its cache. `object` is never read, and may be NULL.
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline void prefetch(const void *object, size_t size) {
    enum { CACHE_LINE = 64 };
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)object + at));
    __builtin_prefetch((const void *)((uintptr_t)object + size - 1));
}
