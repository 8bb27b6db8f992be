// Finds libc's own form of a function that the device stands in front of.
#pragma once

#include <dlfcn.h>
#include <string.h>

static inline void *find_next(void **cache, const char *name) {
    void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
    // Some glibc versions give dlsym the condition variables of before 2003.
    if (!found && strncmp(name, "pthread_cond", strlen("pthread_cond")) == 0)
        found = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
    found = found ? found : dlsym(RTLD_NEXT, name);
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    return found;
}

#define REAL(name)                                                                                                     \
    __extension__({                                                                                                    \
        static void *cache;                                                                                            \
        (__typeof__(&(name)))find_next(&cache, #name);                                                                 \
    })
