// What a buffer's bytes hold. Data is a number that stands for the write that made it, and 0 at first. An atomic adds
// its number, so that atomics commute.
#pragma once

#include "sim/order/site.h"
#include "sim/trace/span.h"

// Zeroed, it is a buffer that nothing has written.
typedef struct {
    GTree *pieces;
} Contents;

enum { READING_WRITERS = 4 };

// What some bytes held.
typedef struct {
    uint64_t digest; // the same for the same data in the same places, however it was written
    uint32_t count;
    Site writers[READING_WRITERS]; // the latest few; `op` is NULL for bytes never written
} Reading;

// These take a step for each row of the span, so their callers refuse a span with more rows than this.
enum { MOST_ROWS_FOLLOWED = 1 << 22 };
void contents_write(Contents *contents, const Span *span, uint64_t data, const Site *writer);
void contents_add(Contents *contents, const Span *span, uint64_t data, const Site *writer);
Reading contents_read(const Contents *contents, const Span *span);

bool reading_has_writer(const Reading *reading, const Site *writer);

void contents_clear(Contents *contents);

// The data that an op writes.
uint64_t data_of(const Site *writer);
