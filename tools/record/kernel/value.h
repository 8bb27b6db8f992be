// What a register may hold: a range of integers, and the pointers that it may be derived from. The true value equals a
// number in the range, modulo the register's width. One thing is assumed: a value that grows in a loop does not wrap.
#pragma once

#include "tools/record/kernel/code.h"

// A bound that is no bound.
#define VALUE_FAR ((int64_t)1 << 62)

enum {
    VALUE_DEFINED = 1,
    VALUE_VAGUE = 2,       // it depends on something that is not followed
    VALUE_LOADED = 4,      // namely the contents of memory
    VALUE_STRAY = 8,       // it has bases, but may also point elsewhere
    VALUE_DIFFERENCE = 16, // a pointer was subtracted from it, so adding another leads anywhere
};

typedef struct {
    int64_t low, high;
    uint64_t bases; // a set of bits
    uint8_t flags;
} Value;

static inline Value value_number(int64_t number) {
    return (Value){number, number, 0, VALUE_DEFINED};
}

static inline Value value_unknown(uint8_t flags) {
    return (Value){-VALUE_FAR, VALUE_FAR, 0, VALUE_DEFINED | VALUE_VAGUE | flags};
}

static inline bool value_is_known(Value value) {
    return value.low == value.high && !(value.flags & VALUE_VAGUE);
}

// A null pointer with an index: a working program does not follow it.
bool value_is_null(Value value);

// The value as an instruction of this type reads it.
Value value_as(Value value, Type type);

// Either value. One that is not defined counts for nothing.
Value value_join(Value a, Value b);

// The result of an operation up to CODE_COMPARE.
Value value_compute(const Instruction *instruction, Value a, Value b);
