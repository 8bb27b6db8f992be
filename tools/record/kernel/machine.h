// Runs Code on values that are ranges. For all threads at once, a register or a cell of the stack only ever grows, and
// holds all that it may at any time. For one thread it is overwritten, and what is not followed counts as a vague 0.
#pragma once

#include "tools/record/kernel/value.h"

// The bits of a value's bases. Those from BASE_FIRST_GLOBAL are pointers and variables, in the order that they are met.
enum { BASE_STACK, BASE_SHARED, BASE_FIRST_GLOBAL, BASE_LIMIT = 64 };

typedef struct {
    int64_t address; // made up, for a variable
    const char *symbol;
} Base;

typedef enum {
    MODE_EXACT,  // all threads; an instruction waits until its operands are defined
    MODE_LOOSE,  // all threads; what is still not defined is unknown
    MODE_SINGLE, // one thread
} Mode;

typedef struct {
    const Code *code;
    const KernelLaunch *launch;
    Mode mode;
    bool widens;  // a bound that moves is given up, so that loops settle
    bool changed; // something grew
    uint64_t work;
    Value *registers;
    GArray *stack;
    Base bases[BASE_LIMIT];
    uint32_t base_count;
    const char *unanalysable; // the first reason
    bool synchronises;        // it may order itself with other kernels, through memory
} Machine;

// An access that may be to global memory. `address.bases` is 0 for none.
typedef struct {
    Value address;
    int64_t bytes;
} Reach;

// The blocks that are asked about on an axis, or else the threads.
KernelSpan launch_span(const KernelLaunch *launch, bool blocks, int axis);

// Whether a word of the parameters may be a pointer.
bool machine_is_pointer(uint64_t word);

void machine_init(Machine *machine, const Code *code, const KernelLaunch *launch);
void machine_clear(Machine *machine);

// Starts again with one thread: that of the first block at `position` on each axis, or for UINT32_MAX the very last.
void machine_restart(Machine *machine, uint32_t position);

// Whether the instruction's guard holds. It is not defined if the instruction must wait.
Value machine_guard(Machine *machine, const Instruction *instruction);

// Does all but jump and exit.
Reach machine_step(Machine *machine, const Instruction *instruction);

void machine_give_up(Machine *machine, const char *reason);
