// Shorthand for the rows of the tables of format.h.
#pragma once

#include "sim/trace/format.h"

// The middle of a row. RECORD is the struct that the table describes.
#define PLAIN(member, kind) TYPE_##kind, .offset = offsetof(RECORD, member)
#define NUMBER(member, ...) PLAIN(member, NUMBER), __VA_ARGS__
#define OPTIONAL(member, limits) PLAIN(member, OPTIONAL_NUMBER), limits
#define CHOICE(member, names) PLAIN(member, CHOICE), .choices = (names), .choice_count = G_N_ELEMENTS(names)
#define REAL(limit) .most = (limit)
#define WHOLE(from, to) .whole = true, .least = (from), .most = (double)(to)
#define SIZE WHOLE(0, MAX_BYTES - 1)
#define SIGNED WHOLE(-(double)(MAX_BYTES - 1), MAX_BYTES - 1)

#define FIELD(name) ((FieldSet)1 << F_##name)
#define FIRST_FIELDS(count) (((FieldSet)1 << (count)) - 1)
// For an object whose first fields are required, and the rest optional.
#define FIELDS_REQUIRING(table, count)                                                                                 \
    (table), G_N_ELEMENTS(table), .grammar = {FIRST_FIELDS(count), FIRST_FIELDS(G_N_ELEMENTS(table))}
