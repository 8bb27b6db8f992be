// What one row of bytes holds, as pieces that each have the same data throughout, and the digest of data.
//
// A digest is the sum of each byte's data times a weight, modulo a prime. The weights of consecutive bytes are a
// geometric series, so a run or any number of equal rows is weighed at once, and cutting either changes nothing.
#pragma once

#include "sim/order/site.h"

enum { READING_WRITERS = 4 };

// What some bytes held.
typedef struct {
    uint64_t digest; // the same for the same data in the same places, however it was written
    uint32_t count;
    Site writers[READING_WRITERS]; // the latest few; `op` is NULL for bytes never written
} Reading;

bool reading_has_writer(const Reading *reading, const Site *writer);

typedef struct Piece Piece;

// Rows that hold the same, as offsets in a buffer.
typedef struct {
    uint64_t begin, stride, count;
} Rows;

// A row of `width` bytes that nothing has written.
Piece *pieces_new(uint64_t width);
Piece *pieces_copy(const Piece *row);
void pieces_free(Piece *row);

// These take the row's bytes from `begin` up to `end`. Writing 0 makes them unwritten.
void pieces_write(Piece **row, uint64_t begin, uint64_t end, uint64_t data, const Site *writer);
void pieces_add(Piece **row, uint64_t begin, uint64_t end, uint64_t data, const Site *writer);
// Adds to `reading` those bytes of each of `rows`.
void pieces_read(const Piece *row, uint64_t begin, uint64_t end, Rows rows, Reading *reading);

typedef void PieceVisitor(void *context, uint64_t begin, uint64_t end, uint64_t data, const Site *writer);
// Visits the pieces that have been written, in order.
void pieces_visit(const Piece *row, PieceVisitor *visit, void *context);
