// A buffer is laid out as rows of its stride, and consecutive rows that hold the same are one band. So a span of that
// stride is a rectangle, which costs a step for each band and none for each row. Until it has a stride, a buffer is a
// single row.
#include "sim/check/contents.h"

#include "sim/base/idmap.h"

// The bands cover all rows, and are ordered by their end.
typedef struct {
    uint64_t end, begin;
    Piece *pieces;
} Band;

typedef struct {
    uint64_t first_row, end_row;
    uint64_t begin, end; // within each row
} Rectangle;

// What to do with each rectangle of a span: a change, or else a read.
typedef struct {
    const Contents *contents;
    void (*change)(Piece **row, uint64_t begin, uint64_t end, uint64_t data, const Site *writer);
    uint64_t data;
    const Site *writer;
    Reading *reading;
} Task;

uint64_t data_of(const Site *writer) {
    return id_hash(id_hash(writer->position + 1) + site_minor(writer)) | 1;
}

static uint64_t width_of(const Contents *contents) {
    return contents->stride ? contents->stride : MAX_BYTES;
}

static int compare_ends(const void *a, const void *b, G_GNUC_UNUSED void *context) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void band_free(void *band) {
    pieces_free(((Band *)band)->pieces);
    g_free(band);
}

static void add_band(const Contents *contents, Band band) {
    g_tree_insert(contents->pieces, g_memdup2(&band, sizeof band), NULL);
}

static Band *band_at(const Contents *contents, uint64_t row) {
    return g_tree_node_key(g_tree_upper_bound(contents->pieces, &row));
}

static void cut_at(const Contents *contents, uint64_t row) {
    Band *band = band_at(contents, row);
    if (band->begin < row) {
        add_band(contents, (Band){row, band->begin, pieces_copy(band->pieces)});
        band->begin = row;
    }
}

// Makes one band of rows that are about to be overwritten whole.
static void unite(const Contents *contents, uint64_t first_row, uint64_t end_row) {
    Band *band = NULL;
    while ((band = band_at(contents, first_row))->end < end_row)
        g_tree_remove(contents->pieces, band);
    band->begin = first_row;
}

static void do_rectangle(const Task *task, Rectangle area) {
    const Contents *contents = task->contents;
    uint64_t width = width_of(contents);
    if (area.first_row >= area.end_row || area.begin >= area.end)
        return;
    if (task->change && contents->stride) {
        cut_at(contents, area.first_row);
        cut_at(contents, area.end_row);
    }
    if (task->change == pieces_write && area.end - area.begin == contents->stride)
        unite(contents, area.first_row, area.end_row);
    for (uint64_t row = area.first_row; row < area.end_row;) {
        Band *band = band_at(contents, row);
        Rows rows = {row * width, width, MIN(band->end, area.end_row) - row};
        if (task->change)
            task->change(&band->pieces, area.begin, area.end, task->data, task->writer);
        else
            pieces_read(band->pieces, area.begin, area.end, rows, task->reading);
        row = band->end;
    }
}

static void do_run(const Task *task, Span run) {
    uint64_t width = width_of(task->contents), first = run.begin / width, last = run.end / width;
    if (first == last) {
        do_rectangle(task, (Rectangle){first, first + 1, run.begin % width, run.end % width});
        return;
    }
    if (run.begin % width) {
        do_rectangle(task, (Rectangle){first, first + 1, run.begin % width, width});
        first++;
    }
    do_rectangle(task, (Rectangle){first, last, 0, width});
    do_rectangle(task, (Rectangle){last, last + 1, 0, run.end % width});
}

static void do_span(const Task *task, const Span *span) {
    uint64_t rows = span_rows(span), stride = span->stride;
    if (!stride || stride != task->contents->stride) {
        for (uint64_t row = 0; row < rows; row++)
            do_run(task, span_row(span, row));
        return;
    }
    uint64_t first = span->begin / stride, begin = span->begin % stride, end = begin + span->row;
    do_rectangle(task, (Rectangle){first, first + rows, begin, MIN(end, stride)});
    if (end > stride)
        do_rectangle(task, (Rectangle){first + 1, first + rows + 1, 0, end - stride});
}

static void write_again(void *contents, uint64_t begin, uint64_t end, uint64_t data, const Site *writer) {
    do_run(&(Task){contents, pieces_write, data, writer, NULL}, span_of_run(begin, end));
}

// Gives the contents bands, and the span's stride if they have none yet.
static void lay_out(Contents *contents, const Span *span) {
    if (contents->pieces && (contents->stride || !span->stride))
        return;
    Contents old = *contents;
    *contents = (Contents){g_tree_new_full(compare_ends, NULL, band_free, NULL), span->stride};
    add_band(contents, (Band){UINT64_MAX, 0, pieces_new(width_of(contents))});
    if (old.pieces)
        pieces_visit(band_at(&old, 0)->pieces, write_again, contents);
    contents_clear(&old);
}

void contents_write(Contents *contents, const Span *span, uint64_t data, const Site *writer) {
    if (!contents->pieces && !data)
        return;
    lay_out(contents, span);
    do_span(&(Task){contents, pieces_write, data, writer, NULL}, span);
}

void contents_add(Contents *contents, const Span *span, uint64_t data, const Site *writer) {
    lay_out(contents, span);
    do_span(&(Task){contents, pieces_add, data, writer, NULL}, span);
}

Reading contents_read(const Contents *contents, const Span *span) {
    Reading reading = {.count = !contents->pieces && span->begin < span->end};
    if (contents->pieces)
        do_span(&(Task){contents, .reading = &reading}, span);
    return reading;
}

void contents_clear(Contents *contents) {
    g_clear_pointer(&contents->pieces, g_tree_unref);
    contents->stride = 0;
}
