#include "sim/check/contents.h"

#include "sim/base/idmap.h"

// Pieces do not overlap, and are ordered by their end.
typedef struct {
    uint64_t end, begin, data;
    Site writer;
} ByteRun;

static int compare_ends(const void *a, const void *b, G_GNUC_UNUSED void *context) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

uint64_t data_of(const Site *writer) {
    return id_hash(id_hash(writer->position + 1) + site_minor(writer)) | 1;
}

// The first piece that has a byte of the run from `begin` to `end`, or NULL.
static ByteRun *first_piece(const Contents *contents, uint64_t begin, uint64_t end) {
    GTreeNode *node = contents->pieces && begin < end ? g_tree_upper_bound(contents->pieces, &begin) : NULL;
    ByteRun *piece = node ? g_tree_node_key(node) : NULL;
    return piece && piece->begin < end ? piece : NULL;
}

static void insert(Contents *contents, ByteRun piece) {
    if (!contents->pieces)
        contents->pieces = g_tree_new_full(compare_ends, NULL, g_free, NULL);
    g_tree_insert(contents->pieces, g_memdup2(&piece, sizeof piece), NULL);
}

static void cut_at(Contents *contents, uint64_t byte) {
    ByteRun *piece = first_piece(contents, byte, byte + 1);
    if (piece && piece->begin < byte) {
        insert(contents, (ByteRun){byte, piece->begin, piece->data, piece->writer});
        piece->begin = byte;
    }
}

void contents_write(Contents *contents, const Span *span, uint64_t data, const Site *writer) {
    for (uint64_t row = 0, rows = span_rows(span); row < rows; row++) {
        Span run = span_row(span, row);
        ByteRun fresh = {run.end, run.begin, data, *writer}, *piece = first_piece(contents, run.begin, run.end);
        if (piece && piece->begin == run.begin && piece->end == run.end && data) {
            *piece = fresh;
            continue;
        }
        cut_at(contents, run.begin);
        cut_at(contents, run.end);
        while ((piece = first_piece(contents, run.begin, run.end)))
            g_tree_remove(contents->pieces, piece);
        if (data)
            insert(contents, fresh);
    }
}

void contents_add(Contents *contents, const Span *span, uint64_t data, const Site *writer) {
    for (uint64_t row = 0, rows = span_rows(span); row < rows; row++) {
        Span run = span_row(span, row);
        cut_at(contents, run.begin);
        cut_at(contents, run.end);
        for (uint64_t at = run.begin; at < run.end;) {
            ByteRun *piece = first_piece(contents, at, run.end);
            uint64_t gap_end = piece ? piece->begin : run.end;
            if (at < gap_end)
                insert(contents, (ByteRun){gap_end, at, data, *writer});
            if (piece)
                *piece = (ByteRun){piece->end, piece->begin, piece->data + data, *writer};
            at = piece ? piece->end : run.end;
        }
    }
}

bool reading_has_writer(const Reading *reading, const Site *writer) {
    for (const Site *known = reading->writers; known < reading->writers + reading->count; known++)
        if (known->op == writer->op && site_same(known, writer) && known->spoiled == writer->spoiled)
            return true;
    return false;
}

// Which of two writers is less likely to explain wrong data.
static bool is_duller(const Site *a, const Site *b) {
    return a->spoiled != b->spoiled ? b->spoiled : site_before(a, b);
}

static void note_writer(Reading *reading, const Site *writer) {
    if (reading_has_writer(reading, writer))
        return;
    uint32_t at = reading->count;
    reading->count = MIN(at + 1, READING_WRITERS);
    for (; at && is_duller(&reading->writers[at - 1], writer); at--)
        if (at < READING_WRITERS)
            reading->writers[at] = reading->writers[at - 1];
    if (at < READING_WRITERS)
        reading->writers[at] = *writer;
}

// A run adds its data times a difference of hashes, so that cutting it in two changes nothing.
Reading contents_read(const Contents *contents, const Span *span) {
    Reading reading = {0};
    for (uint64_t row = 0, rows = span_rows(span); row < rows; row++) {
        Span run = span_row(span, row);
        for (uint64_t at = run.begin; at < run.end;) {
            const ByteRun *piece = first_piece(contents, at, run.end);
            if (!piece || at < piece->begin)
                note_writer(&reading, &(Site){0});
            if (!piece)
                break;
            uint64_t end = MIN(piece->end, run.end);
            reading.digest += piece->data * (id_hash(end) - id_hash(MAX(piece->begin, at)));
            note_writer(&reading, &piece->writer);
            at = end;
        }
    }
    return reading;
}

void contents_clear(Contents *contents) {
    g_clear_pointer(&contents->pieces, g_tree_unref);
}
