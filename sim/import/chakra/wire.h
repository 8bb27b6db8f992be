// Protobuf's wire format, as far as Chakra needs it. Nothing is read outside the bytes that are given.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at, *end;
    bool damaged;
} WireReader;

typedef struct {
    uint64_t number;
    bool nested;    // it has a length: a message, a string or a packed list
    uint64_t value; // otherwise
    WireReader bytes;
} WireField;

// Each returns false at the end, and also sets `damaged` if the end comes too soon.
bool wire_varint(WireReader *wire, uint64_t *value);
bool wire_field(WireReader *wire, WireField *field);

static inline size_t wire_length(WireReader wire) {
    return (size_t)(wire.end - wire.at);
}
