// What the virtual device learns from the dump that XLA writes while it is recorded. This is a module of its own, as
// the kernel analyser is, since it uses GLib. Only one thread at a time may call it, and it frees nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define XLA_READER_FILE "xla/reader.so"
#define XLA_READER_SYMBOL "skew_xla_reader"

typedef struct XlaProgram XlaProgram;

// An operand or a result of a kernel.
typedef struct {
    const char *name;
    const void *allocation; // tells XLA's allocations apart
    uint64_t offset, bytes;
    bool written; // it is a result
    bool repeats; // an earlier one has the same bytes, and some releases then leave this one out of the launch
} XlaArgument;

typedef struct {
    const char *name;
    const char *at; // its source lines, one on each line
    // For an instruction that XLA compiles to kernels: its operands, then its results. Otherwise none.
    const XlaArgument *arguments;
    size_t count;
    const char *work; // members of the trace's kernel as JSON, each after a comma
} XlaInstruction;

typedef struct {
    // The module that XLA numbered so. On failure it returns NULL, and sets `error`.
    XlaProgram *(*open)(const char *folder, uint64_t number, const char **error);
    // By the instruction's name, or its kernel's. NULL if there is none.
    const XlaInstruction *(*find)(XlaProgram *program, const char *name);
    // The name of a loop or a branch whose path depends on the data, or NULL.
    const char *(*data_dependent)(const XlaProgram *program);
} XlaReader;
