// What one PTX instruction means, in terms of Code.
#pragma once

#include "tools/record/kernel/code.h"

enum { STATEMENT_MAX_OPERANDS = 16 };

typedef struct {
    uint32_t first, count; // in the statement's registers; several for a vector or a list
    bool is_address;
    Token word; // the first
} Operand;

typedef struct {
    Token opcode;
    uint32_t guard;
    bool negated;
    Operand operands[STATEMENT_MAX_OPERANDS];
    uint32_t count;
    GArray *registers;
} Statement;

// Register 0 if the statement has no such operand.
uint32_t statement_register(const Statement *statement, uint32_t operand, uint32_t element);

// Each appends to `code`. Those that make a value return its new register.
void code_emit(Code *code, const Statement *guarded_by, Instruction instruction);
uint32_t code_preset(Code *code, Preset preset);
uint32_t code_number(Code *code, int64_t number);
uint32_t code_compute(Code *code, Operation operation, Type type, uint32_t a, uint32_t b);
uint32_t code_negate(Code *code, uint32_t predicate);
void code_give_up(Code *code, const Statement *guarded_by, const char *format, ...) G_GNUC_PRINTF(3, 4);

// Appends any statement but a jump, a call or a return.
void decode(Code *code, const Statement *statement);
