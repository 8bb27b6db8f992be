// Where in a native program a call comes from.
#pragma once

#include "session.h"

typedef struct {
    const char *path; // "" for the program itself; NULL if no loaded file holds the code
    uintptr_t base;
} CodeFile;

// It needs no lock.
CodeFile code_file_of(const void *code);

// The id of the caller's stack, which is logged when it is first seen.
uint64_t stack_current(void);
