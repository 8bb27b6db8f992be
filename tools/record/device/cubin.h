// The variables that a cubin defines, for programs that load one at run time and ask for them by name.
#pragma once

#include "support.h"

// Calls `found` with each variable's mangled name and its size. An image that is no ELF file has none.
void cubin_list_variables(const void *image, void (*found)(void *context, const char *name, size_t bytes),
                          void *context);
