#include "sim/trace/span.h"

Span span_of_rows(uint64_t offset, uint64_t bytes, uint64_t count, uint64_t stride) {
    if (!bytes || !count)
        return span_of_run(offset, offset);
    uint64_t end = offset + (count - 1) * stride + bytes;
    return count == 1 || stride <= bytes ? span_of_run(offset, end) : (Span){offset, end, bytes, stride};
}

// The index of the first row of a strided span that ends after `byte`.
static uint64_t first_row_after(const Span *span, uint64_t byte) {
    return byte < span->begin + span->row ? 0 : (byte - span->begin - span->row) / span->stride + 1;
}

static bool run_meets_rows(Span run, const Span *rows) {
    uint64_t begin = span_row(rows, first_row_after(rows, run.begin)).begin;
    return begin < rows->end && begin < run.end;
}

// The sum of (step * i + start) / divisor for i below count, modulo 2^64, by Euclid's descent.
static uint64_t floor_sum(uint64_t count, uint64_t divisor, uint64_t step, uint64_t start) {
    uint64_t sum = 0;
    for (;;) {
        uint64_t pairs = count % 2 ? (count - 1) / 2 * count : count / 2 * (count - 1);
        sum += pairs * (step / divisor) + count * (start / divisor);
        step %= divisor;
        uint64_t top = step * count + start % divisor;
        if (top < divisor || !step)
            return sum;
        count = top / divisor;
        start = top % divisor;
        uint64_t old = divisor;
        divisor = step;
        step = old;
    }
}

static bool rows_meet_rows(const Span *a, const Span *b) {
    uint64_t first = first_row_after(a, b->begin);
    uint64_t last = ((a->end < b->end ? a->end : b->end) - 1 - a->begin) / a->stride;
    if (first > last)
        return false;
    if (run_meets_rows(span_row(a, first), b) || run_meets_rows(span_row(a, last), b))
        return true;
    if (last - first < 2)
        return false;
    // The rows between lie within b's extent. One meets b if its last byte, modulo b's stride, is below `reach`.
    uint64_t reach = a->row + b->row - 1, count = last - first - 1;
    uint64_t start = span_row(a, first + 1).end - 1 - b->begin + b->stride;
    return reach >= b->stride ||
           floor_sum(count, b->stride, a->stride, start) != floor_sum(count, b->stride, a->stride, start - reach);
}

bool span_intersects(const Span *a, const Span *b) {
    if (a->begin >= b->end || b->begin >= a->end)
        return false;
    if (!a->stride)
        return !b->stride || run_meets_rows(*a, b);
    return b->stride ? rows_meet_rows(a, b) : run_meets_rows(*b, a);
}

bool span_covers(const Span *outer, const Span *inner) {
    if (inner->begin < outer->begin || inner->end > outer->end)
        return false;
    if (!outer->stride)
        return true;
    bool in_step = inner->stride && inner->stride % outer->stride == 0;
    uint64_t width = in_step ? inner->row : inner->end - inner->begin;
    return (inner->begin - outer->begin) % outer->stride + width <= outer->row;
}
