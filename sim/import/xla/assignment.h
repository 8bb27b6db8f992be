// XLA's buffer assignment: which bytes of which allocation each array of each instruction occupies.
#pragma once

#include "sim/import/xla/hlo.h"

typedef struct {
    char *name; // unique in its module: "temp", "parameter 0 (x)", "output {2}"
    uint64_t bytes;
    bool shared; // unrelated values may take turns in it, so its name does not tell them apart
    bool on_host;
    bool thread_local; // registers of a reducer, and no memory
} Allocation;

// The bytes of one value.
typedef struct {
    char *name; // the instruction that defines it, with its place in a tuple: "custom-call.1{0}"
    Allocation *allocation;
    uint64_t offset, bytes;
    bool placed; // the dump says where it is used
    bool used;   // the trace names it
} BufferSlice;

typedef struct {
    char *path;
    GPtrArray *allocations; // Allocation *
    GPtrArray *slices;      // BufferSlice *
    GHashTable *positions;  // "instruction path" to BufferSlice *
} Assignment;

// `values` is the file that newer versions keep the positions in, or NULL. `result` names the module's root.
Assignment *assignment_read(const char *path, const char *values, const char *result, GError **error);
void assignment_free(Assignment *assignment);

// The slice that holds one of the arrays of an instruction's result, or NULL.
BufferSlice *assignment_find_array(const Assignment *assignment, const HloInstruction *instruction,
                                   const HloArray *array);
