#include "tools/hw/script/tape.h"

#define RUN(tape, index) (&g_array_index(tape, Run, index))

uint64_t tape_length(const Tape *tape) {
    return tape->len ? RUN(tape, tape->len - 1)->end : 0;
}

static Tape *extend(Tape *tape, uint64_t length, Stamp stamp, bool known) {
    Run run = {tape_length(tape) + length, known ? stamp : 0, known},
        *last = tape->len ? RUN(tape, tape->len - 1) : NULL;
    if (last && last->stamp == run.stamp && last->known == run.known)
        last->end = run.end;
    else if (length)
        g_array_append_val(tape, run);
    return tape;
}

Tape *tape_filled(uint64_t length, Stamp stamp) {
    return extend(g_array_new(false, false, sizeof(Run)), length, stamp, true);
}

Tape *tape_unknown(uint64_t length) {
    return extend(tape_filled(0, 0), length, 0, false);
}

uint32_t tape_find(const Tape *tape, uint64_t at) {
    uint32_t low = 0, high = tape->len;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (RUN(tape, middle)->end <= at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void tape_append(Tape *tape, const Tape *from, uint64_t begin, uint64_t end) {
    for (uint32_t i = tape_find(from, begin); begin < end; i++) {
        uint64_t stop = MIN(RUN(from, i)->end, end);
        extend(tape, stop - begin, RUN(from, i)->stamp, RUN(from, i)->known);
        begin = stop;
    }
}

Tape *tape_take(const Tape *tape, const Touch *touch) {
    if (touch_rows(touch) > MOST_TAPE_RUNS)
        return tape_unknown(touch_size(touch));
    Tape *taken = tape_filled(0, 0);
    for (uint64_t row = 0, at = touch->begin; row < touch_rows(touch); row++, at += touch->stride)
        tape_append(taken, tape, at, at + touch_row_length(touch));
    return taken;
}

// Puts `made`, which it takes, in place of the runs from `first` up to `end`.
static void replace(Tape *tape, uint32_t first, uint32_t end, Tape *made) {
    uint64_t base = first ? RUN(tape, first - 1)->end : 0, length = tape_length(tape);
    for (uint32_t i = 0; i < made->len; i++)
        RUN(made, i)->end += base;
    uint32_t reused = MIN(made->len, end - first);
    g_array_remove_range(tape, first + reused, end - first - reused);
    g_array_insert_vals(tape, first + reused, RUN(made, reused), made->len - reused);
    for (uint32_t i = 0; i < reused; i++)
        *RUN(tape, first + i) = *RUN(made, i);
    g_array_unref(made);
    if (tape->len > 4 * MOST_TAPE_RUNS)
        extend(g_array_set_size(tape, 0), length, 0, false);
}

// It makes anew the runs that the touch meets, and one on each side, with which they may merge.
void tape_put(Tape *tape, const Touch *touch, const Tape *data) {
    if (touch->begin == touch->end)
        return;
    uint32_t first = tape_find(tape, touch->begin), end = tape_find(tape, touch->end - 1) + 1;
    first -= first > 0;
    end += end < tape->len;
    uint64_t base = first ? RUN(tape, first - 1)->end : 0, rows = touch_rows(touch), length = touch_row_length(touch);
    Tape *made = tape_filled(0, 0);
    for (uint64_t row = 0; row < rows && rows <= MOST_TAPE_RUNS; row++) {
        tape_append(made, tape, base + tape_length(made), touch->begin + row * touch->stride);
        tape_append(made, data, row * length, (row + 1) * length);
    }
    if (rows > MOST_TAPE_RUNS) {
        tape_append(made, tape, base, touch->begin);
        extend(made, touch->end - touch->begin, 0, false);
    }
    tape_append(made, tape, touch->end, RUN(tape, end - 1)->end);
    replace(tape, first, end, made);
}

void tape_add(Tape *tape, const Tape *data) {
    if (!tape->len)
        return;
    Tape *made = tape_filled(0, 0);
    for (uint32_t i = 0, j = 0; i < tape->len;) {
        const Run *left = RUN(tape, i), *right = RUN(data, j);
        extend(made, MIN(left->end, right->end) - tape_length(made), left->stamp + right->stamp,
               left->known && right->known);
        i += left->end <= right->end;
        j += right->end <= left->end;
    }
    replace(tape, 0, tape->len, made);
}
