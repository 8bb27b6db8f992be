// Sets of bytes in one buffer: a run, or evenly spaced rows. The tests on them are exact, and never walk the rows.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The bytes from `begin` up to `end` or, where `stride` is not 0, the first `row` of every `stride` of them.
// Strided spans have two rows or more, gaps between them, and end with a whole row.
typedef struct {
    uint64_t begin, end, row, stride;
} Span;

// `count` rows of `bytes`, `stride` apart. Rows that touch or overlap become one run.
Span span_of_rows(uint64_t offset, uint64_t bytes, uint64_t count, uint64_t stride);

static inline Span span_of_run(uint64_t begin, uint64_t end) {
    return (Span){begin, end, 0, 0};
}

static inline bool span_equal(const Span *a, const Span *b) {
    return !((a->begin ^ b->begin) | (a->end ^ b->end) | (a->row ^ b->row) | (a->stride ^ b->stride));
}

static inline uint64_t span_rows(const Span *span) {
    return span->stride ? (span->end - span->begin - span->row) / span->stride + 1 : 1;
}

static inline Span span_row(const Span *span, uint64_t index) {
    uint64_t begin = span->begin + index * span->stride;
    return span->stride ? span_of_run(begin, begin + span->row) : *span;
}

// Whether two non-empty spans share a byte.
bool span_intersects(const Span *a, const Span *b);

// True only if every byte of `inner` is in `outer`. It may miss that for two spans of unrelated strides.
bool span_covers(const Span *outer, const Span *inner);
