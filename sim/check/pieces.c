// The pieces of a row cover it, and are a treap in order of their bytes. Each knows the digest of all below it, and
// their most telling writer, so a read of many pieces visits few.
#include "sim/check/pieces.h"

#include "sim/base/idmap.h"

#define PRIME ((UINT64_C(1) << 61) - 1)
#define WEIGHT_RATIO UINT64_C(0x1B873593CC9E2D51)

enum { OFFSET_BYTES = 7 };

struct Piece {
    uint64_t begin, end, data;
    uint64_t weight; // of its bytes together
    Site writer;
    Piece *below[2];
    // Of it and all below it.
    uint64_t digest;
    const Site *brightest;
};

static uint64_t plus(uint64_t a, uint64_t b) {
    return a + b >= PRIME ? a + b - PRIME : a + b;
}

// `b` is below the prime.
static uint64_t times(uint64_t a, uint64_t b) {
    __extension__ unsigned __int128 product = (unsigned __int128)plus(a & PRIME, a >> 61) * b;
    return plus((uint64_t)product & PRIME, (uint64_t)(product >> 61));
}

// WEIGHT_RATIO to the power of an offset.
static uint64_t power(uint64_t offset) {
    static uint64_t table[OFFSET_BYTES][256];
    static gsize filled;
    if (g_once_init_enter(&filled)) {
        for (int byte = 0; byte < OFFSET_BYTES; byte++) {
            uint64_t base = byte ? times(table[byte - 1][255], table[byte - 1][1]) : WEIGHT_RATIO;
            for (int digit = 0; digit < 256; digit++)
                table[byte][digit] = digit ? times(table[byte][digit - 1], base) : 1;
        }
        g_once_init_leave(&filled, 1);
    }
    uint64_t result = table[0][offset & 255];
    for (int byte = 1; byte < OFFSET_BYTES && (offset >>= 8); byte++)
        result = times(result, table[byte][offset & 255]);
    return result;
}

static uint64_t weight_of_run(uint64_t begin, uint64_t end) {
    return plus(power(end), PRIME - power(begin));
}

// The sum of the powers of each row's first offset, by doubling.
static uint64_t weight_of_rows(Rows rows) {
    uint64_t sum = 0, block = power(rows.begin), ratio = rows.count > 1 ? power(rows.stride) : 0;
    for (uint64_t left = rows.count; left; left >>= 1, ratio = times(ratio, ratio)) {
        if (left & 1)
            sum = plus(times(sum, ratio), block);
        block = plus(block, times(block, ratio));
    }
    return sum;
}

// Which of two writers is less likely to explain wrong data.
static bool is_duller(const Site *a, const Site *b) {
    if (!a->op || !b->op)
        return b->op != NULL;
    return a->spoiled != b->spoiled ? b->spoiled : site_before(a, b);
}

static Piece *refresh(Piece *piece) {
    piece->digest = times(piece->data, piece->weight);
    piece->brightest = &piece->writer;
    for (int side = 0; side < 2; side++) {
        const Piece *below = piece->below[side];
        piece->digest = below ? plus(piece->digest, below->digest) : piece->digest;
        if (below && is_duller(piece->brightest, below->brightest))
            piece->brightest = below->brightest;
    }
    return piece;
}

static Piece *piece_new(uint64_t begin, uint64_t end, uint64_t data, const Site *writer) {
    Piece piece = {begin, end, data, weight_of_run(begin, end), .writer = *writer};
    return refresh(g_memdup2(&piece, sizeof piece));
}

Piece *pieces_new(uint64_t width) {
    return piece_new(0, width, 0, &(Site){0});
}

Piece *pieces_copy(const Piece *row) {
    if (!row)
        return NULL;
    Piece *copy = g_memdup2(row, sizeof *row);
    copy->below[0] = pieces_copy(row->below[0]);
    copy->below[1] = pieces_copy(row->below[1]);
    return refresh(copy);
}

void pieces_free(Piece *row) {
    if (row) {
        pieces_free(row->below[0]);
        pieces_free(row->below[1]);
        g_free(row);
    }
}

static Piece *concatenate(Piece *left, Piece *right) {
    if (!left || !right)
        return left ? left : right;
    if (id_hash(left->begin + 1) > id_hash(right->begin + 1)) {
        left->below[1] = concatenate(left->below[1], right);
        return refresh(left);
    }
    right->below[0] = concatenate(left, right->below[0]);
    return refresh(right);
}

// Splits a tree by where its pieces begin. One that goes on past `byte` is cut there, and `rest` gets its second part.
static void split_whole(Piece *tree, uint64_t byte, Piece **left, Piece **right, Piece **rest) {
    if (!tree) {
        *left = *right = NULL;
        return;
    }
    if (tree->begin >= byte) {
        split_whole(tree->below[0], byte, left, &tree->below[0], rest);
        *right = refresh(tree);
        return;
    }
    if (tree->end > byte) {
        *rest = piece_new(byte, tree->end, tree->data, &tree->writer);
        tree->end = byte;
        tree->weight = plus(tree->weight, PRIME - (*rest)->weight);
    }
    split_whole(tree->below[1], byte, &tree->below[1], right, rest);
    *left = refresh(tree);
}

// Returns the pieces from `byte` on, and leaves those before it.
static Piece *cut_off(Piece **tree, uint64_t byte) {
    Piece *right = NULL, *rest = NULL;
    split_whole(*tree, byte, tree, &right, &rest);
    return concatenate(rest, right);
}

// Most writes are to the very bytes of an earlier one. Returns whether this is.
static bool rewrite(Piece *tree, uint64_t begin, uint64_t end, uint64_t data, const Site *writer) {
    if (!tree)
        return false;
    if (tree->begin == begin && tree->end == end) {
        tree->data = data;
        tree->writer = *writer;
    } else if (tree->begin == begin || !rewrite(tree->below[tree->begin < begin], begin, end, data, writer)) {
        return false;
    }
    refresh(tree);
    return true;
}

void pieces_write(Piece **row, uint64_t begin, uint64_t end, uint64_t data, const Site *writer) {
    static const Site nobody;
    writer = data ? writer : &nobody;
    if (rewrite(*row, begin, end, data, writer))
        return;
    Piece *after = cut_off(row, end);
    pieces_free(cut_off(row, begin));
    *row = concatenate(*row, concatenate(piece_new(begin, end, data, writer), after));
}

static Piece *add_to_all(Piece *tree, uint64_t data, const Site *writer) {
    if (!tree)
        return NULL;
    add_to_all(tree->below[0], data, writer);
    add_to_all(tree->below[1], data, writer);
    tree->data += data;
    tree->writer = *writer;
    return refresh(tree);
}

void pieces_add(Piece **row, uint64_t begin, uint64_t end, uint64_t data, const Site *writer) {
    Piece *after = cut_off(row, end), *within = cut_off(row, begin);
    *row = concatenate(*row, concatenate(add_to_all(within, data, writer), after));
}

bool reading_has_writer(const Reading *reading, const Site *writer) {
    for (const Site *known = reading->writers; known < reading->writers + reading->count; known++)
        if (known->op == writer->op && site_same(known, writer) && known->spoiled == writer->spoiled)
            return true;
    return false;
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

// It takes the brighter side first, so that the reading soon has writers which rule out most subtrees.
static void find_writers(const Piece *tree, uint64_t begin, uint64_t end, Reading *reading) {
    while (tree && (tree->end <= begin || tree->begin >= end))
        tree = tree->below[tree->end <= begin];
    if (!tree ||
        (reading->count == READING_WRITERS && !is_duller(&reading->writers[READING_WRITERS - 1], tree->brightest)))
        return;
    const Piece *below[] = {tree->begin > begin ? tree->below[0] : NULL, tree->end < end ? tree->below[1] : NULL};
    bool first = !below[0] || (below[1] && is_duller(below[0]->brightest, below[1]->brightest));
    find_writers(below[first], begin, end, reading);
    note_writer(reading, &tree->writer);
    find_writers(below[!first], begin, end, reading);
}

static uint64_t digest_before(const Piece *tree, uint64_t byte) {
    uint64_t sum = 0;
    for (; tree; tree = tree->below[tree->begin < byte]) {
        if (tree->begin >= byte)
            continue;
        uint64_t own = times(tree->data, tree->end <= byte ? tree->weight : weight_of_run(tree->begin, byte));
        sum = plus(plus(sum, own), tree->below[0] ? tree->below[0]->digest : 0);
    }
    return sum;
}

void pieces_read(const Piece *row, uint64_t begin, uint64_t end, Rows rows, Reading *reading) {
    uint64_t digest = plus(digest_before(row, end), PRIME - digest_before(row, begin));
    if (digest)
        reading->digest = plus(reading->digest, times(digest, weight_of_rows(rows)));
    find_writers(row, begin, end, reading);
}

void pieces_visit(const Piece *row, PieceVisitor *visit, void *context) {
    for (; row; row = row->below[1]) {
        pieces_visit(row->below[0], visit, context);
        if (row->writer.op)
            visit(context, row->begin, row->end, row->data, &row->writer);
    }
}
