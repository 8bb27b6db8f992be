// A kernel cut down to what decides its addresses, with every call inlined. All operands are registers: constants,
// thread numbers and the addresses of variables are registers that are set beforehand. Register 0 is never defined.
#pragma once

#include "tools/record/kernel/ptx.h"

typedef enum {
    CODE_MOVE,
    CODE_ADD,
    CODE_SUBTRACT,
    CODE_MULTIPLY,
    CODE_DIVIDE,
    CODE_REMAINDER,
    CODE_SHIFT_LEFT,
    CODE_SHIFT_RIGHT,
    CODE_AND,
    CODE_OR,
    CODE_XOR,
    CODE_MINIMUM,
    CODE_MAXIMUM,
    CODE_COMPARE, // whether the outcome of comparing `a` with `b` is among `outcomes`
    CODE_SELECT,  // `a` if `c`, else `b`
    CODE_BOUND,   // `a`, which matters only while its comparison with `b` is among `outcomes`
    CODE_UNKNOWN, // a result that is not followed, of `a`, `b` and `c`
    CODE_SHARED,  // an address in shared memory
    CODE_LOAD,    // from address `a`
    CODE_STORE,   // `b` to address `a`
    CODE_TOUCH,   // `b` bytes at address `a`
    CODE_ESCAPE,  // `a` goes where it is not followed
    CODE_FENCE,
    CODE_BARRIER, // of the block
    CODE_WARP_BARRIER,
    CODE_TRIGGER,      // lets a dependent launch begin
    CODE_AWAIT_KERNEL, // the wait of a dependent launch
    CODE_JUMP,
    CODE_EXIT,
    CODE_GIVE_UP,
} Operation;

enum { OUTCOME_LESS = 1, OUTCOME_EQUAL = 2, OUTCOME_GREATER = 4, OUTCOME_UNORDERED = 8 };

// What an atomic does to its word with `c`. A volatile store, or one with a memory order, sets it too.
typedef enum { UPDATE_NONE, UPDATE_SET, UPDATE_ADD, UPDATE_BITS, UPDATE_SWAP_IF_EQUAL, UPDATE_OTHER } Update;

// How the operands are read.
typedef struct {
    uint8_t bits;
    bool is_signed, is_float;
} Type;

typedef struct {
    Operation operation;
    Type type;
    uint8_t outcomes;
    bool polls;              // it may see another kernel's store: a volatile load, or an atomic with a result
    bool acquires, releases; // it orders the thread's later accesses, or its earlier ones
    bool of_system;          // that order, or a fence's, holds for other GPUs too
    bool aborts;             // an exit that ends the whole program
    Update update;
    KernelDirection direction;
    uint32_t guard; // a predicate that must hold, or with `negated` must not; 0 for none
    bool negated;
    uint32_t result, a, b, c;
    uint32_t swapped;   // what a compare-and-swap stores
    uint32_t target;    // of a jump
    const char *reason; // for giving up
} Instruction;

typedef enum {
    PRESET_NUMBER,
    PRESET_STACK,  // `number` is an offset in the stack, which begins with the kernel's parameters
    PRESET_SYMBOL, // a variable of the module
    PRESET_THREAD, // for these four, `number` is the axis
    PRESET_THREADS,
    PRESET_BLOCK,
    PRESET_BLOCKS,
} PresetKind;

typedef struct {
    PresetKind kind;
    uint32_t in;
    int64_t number;
    const char *symbol; // owned by the Ptx
} Preset;

typedef struct {
    GArray *instructions, *presets;
    uint32_t registers;
    GStringChunk *reasons;
} Code;

static inline Instruction *code_at(const Code *code, uint32_t index) {
    return &g_array_index(code->instructions, Instruction, index);
}

// What cannot be translated becomes CODE_GIVE_UP, so this never fails. `layout` is the kernel's ptx_layout.
Code *code_translate(const Ptx *ptx, const PtxFunction *kernel, const GArray *layout);
void code_free(Code *code);
