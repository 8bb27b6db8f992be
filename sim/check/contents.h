// What a buffer's bytes hold. Data is a number that stands for the write that made it, and 0 at first. An atomic adds
// its number, so that atomics commute.
#pragma once

#include "sim/check/pieces.h"
#include "sim/trace/span.h"

// Zeroed, it is a buffer that nothing has written.
typedef struct {
    GTree *pieces;   // in bands of rows; NULL until something is written
    uint64_t stride; // of the first strided write, or 0
} Contents;

// These take a step for each row of a span whose stride is not the buffer's first, so their callers refuse a span with
// more rows than this.
enum { MOST_ROWS_FOLLOWED = 1 << 22 };
void contents_write(Contents *contents, const Span *span, uint64_t data, const Site *writer);
void contents_add(Contents *contents, const Span *span, uint64_t data, const Site *writer);
Reading contents_read(const Contents *contents, const Span *span);

void contents_clear(Contents *contents);

// The data that an op writes.
uint64_t data_of(const Site *writer);
