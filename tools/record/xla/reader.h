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
    bool is_workspace;
} XlaArgument;

typedef enum { XLA_OTHER, XLA_KERNEL, XLA_SORT, XLA_LIBRARY, XLA_LOOP, XLA_BRANCH } XlaKind;

typedef struct {
    const char *name;
    const char *at; // its source lines, one on each line
    XlaKind kind;
    size_t position; // in the schedule, once it has been listed as alike
    // For a kernel, a sort or a call of cuDNN: its operands, then its results. Otherwise none.
    const XlaArgument *arguments;
    size_t count;
    const char *work;    // members of the trace's kernel as JSON, each after a comma
    const char *letters; // see xla_convolution_letters
    // A loop tests its condition `paths` times. A branch has so many values to go by, and begins with `first_path`.
    uint64_t paths, first_path;
    const char *assumption, *gap; // what the report must say of that, or NULL
} XlaInstruction;

typedef struct {
    // The module that XLA numbered so. On failure it returns NULL, and sets `error`.
    XlaProgram *(*open)(const char *folder, uint64_t number, const char **error);
    // By the instruction's name, or its kernel's. NULL if there is none.
    const XlaInstruction *(*find)(XlaProgram *program, const char *name);
    // The kernels that do the same work on arguments of the same sizes, this one among them, in the schedule's order.
    const XlaInstruction *const *(*alike)(XlaProgram *program, const XlaInstruction *kernel, size_t *count);
} XlaReader;
