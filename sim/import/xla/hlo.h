// An HLO module as plain data. Operands and called computations always stand earlier in the text than their users,
// so there are no cycles, and a module that was read is shallow and small enough to walk by recursion.
#pragma once

#include "sim/base/error.h"
#include "sim/import/xla/frames.h"
#include "sim/import/xla/shape.h"

#include <string.h>

typedef struct HloComputation HloComputation;

typedef struct HloInstruction {
    const char *name, *opcode;
    const char *attributes; // all that follows the operands, as text
    const char *metadata;   // among them, or NULL. Each record of the instruction needs it, and the others may be long
    const HloShape *shape;
    GPtrArray *operands; // HloInstruction *
    GPtrArray *callees;  // HloComputation *; a loop has its condition, then its body
    // The operand `%tuple#4` becomes a `get-tuple-element` of its own. The buffer assignment does not know it by its
    // name, but as place `element` of `tuple`.
    const struct HloInstruction *tuple;
    const char *element;
    const char *unknown_attribute; // the first, or NULL
    uint32_t line;
    uint32_t index;     // in its computation
    uint64_t parameter; // the number of a `parameter`
    bool awaited;       // a `-done` of the same computation ends it
} HloInstruction;

struct HloComputation {
    GPtrArray *instructions; // HloInstruction *, in launch order
    const HloInstruction *root;
    uint32_t depth;  // of the calls below it
    uint64_t weight; // instructions, with those of every call
};

// What the first line says.
typedef struct {
    bool scheduled;
    bool counted;                  // it gives a number of replicas or partitions; old versions never do
    uint32_t replicas, partitions; // GPU number = replica * partitions + partition
} HloHeader;

typedef struct {
    char *path;
    HloHeader header;
    const HloComputation *entry;
    Frames *frames;
    GPtrArray *computations; // these three own what the instructions point to
    GHashTable *shapes;
    GStringChunk *strings;
} HloModule;

bool hlo_read_header(const char *path, HloHeader *header, GError **error);
HloModule *hlo_read(const char *path, GError **error);
void hlo_free(HloModule *module);

// The text from the value of an attribute to the end of the line, or NULL.
const char *hlo_attribute(const HloInstruction *instruction, const char *key);
// The same for a key at any depth of `backend_config`, or of `frontend_attributes`.
const char *hlo_backend(const HloInstruction *instruction, const char *key);
const char *hlo_frontend(const HloInstruction *instruction, const char *key);

// Appends its source lines, as frames_locate does.
void hlo_locate(const HloModule *module, const HloInstruction *instruction, GPtrArray *locations);

// Whether the opcode is `opcode`, or its asynchronous form `opcode-start`.
bool hlo_is(const HloInstruction *instruction, const char *opcode);
// Whether it only renames or orders values, and launches nothing.
bool hlo_is_free(const HloInstruction *instruction);
// Whether it is a `send` or a `recv`.
bool hlo_is_transfer(const HloInstruction *instruction);
// Whether it begins work that a `-done` ends.
bool hlo_is_start(const HloInstruction *instruction);
// The start that a `-done` ends, or NULL if that reaches it through a loop or a tuple.
HloInstruction *hlo_start_of(const HloInstruction *done);

// These return NULL for an index past the last.
static inline HloInstruction *hlo_operand(const HloInstruction *instruction, size_t index) {
    return index < instruction->operands->len ? instruction->operands->pdata[index] : NULL;
}

static inline const HloComputation *hlo_callee(const HloInstruction *instruction, size_t index) {
    return index < instruction->callees->len ? instruction->callees->pdata[index] : NULL;
}

// The inside of a fusion, or NULL for any other instruction.
static inline const HloComputation *hlo_fused(const HloInstruction *instruction) {
    return hlo_is(instruction, "fusion") ? hlo_callee(instruction, 0) : NULL;
}
