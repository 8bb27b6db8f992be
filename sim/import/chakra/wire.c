#include "sim/import/chakra/wire.h"

enum { TYPE_VARINT = 0, TYPE_FIXED64 = 1, TYPE_NESTED = 2, TYPE_FIXED32 = 5 };

static bool damage(WireReader *wire) {
    wire->damaged = true;
    wire->at = wire->end;
    return false;
}

bool wire_varint(WireReader *wire, uint64_t *value) {
    if (wire->at == wire->end)
        return false;
    *value = 0;
    for (int shift = 0; shift < 64 && wire->at < wire->end; shift += 7) {
        uint8_t byte = *wire->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return damage(wire);
}

// Takes a length, and that many bytes.
static bool wire_nested(WireReader *wire, WireReader *nested) {
    uint64_t length;
    if (!wire_varint(wire, &length) || length > wire_length(*wire))
        return damage(wire);
    *nested = (WireReader){wire->at, wire->at + length, false};
    wire->at += length;
    return true;
}

bool wire_field(WireReader *wire, WireField *field) {
    uint64_t key;
    if (!wire_varint(wire, &key))
        return false;
    uint64_t type = key & 7;
    *field = (WireField){key >> 3, type == TYPE_NESTED, 0, {wire->at, wire->at, false}};
    if (!field->number)
        return damage(wire);
    if (type == TYPE_NESTED)
        return wire_nested(wire, &field->bytes);
    if (type == TYPE_VARINT)
        return wire_varint(wire, &field->value) || damage(wire);
    size_t bytes = type == TYPE_FIXED64 ? 8 : 4;
    if ((type != TYPE_FIXED64 && type != TYPE_FIXED32) || bytes > wire_length(*wire))
        return damage(wire);
    for (size_t i = 0; i < bytes; i++)
        field->value |= (uint64_t)*wire->at++ << 8 * i;
    return true;
}
