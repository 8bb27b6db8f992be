// The lines of a random trace that touch memory.
//
// A baton's buffers are `a` and `b` on the device, `p` pinned and `h` pageable; `v` is a view of `a`, and `w` of `v`.
#include "tests/twin/draft.h"

static int units_of(char buffer) {
    return buffer == 'a' ? 64 : buffer == 'w' ? 16 : 32;
}

static void add_views(Draft *d, Place at, int id) {
    at.stream = ON_HOST;
    draft_op(d, at, "view", ",'buf':'v%d','of':'a%d','offset':%d,'bytes':%d", id, id, 8 * d->unit * draft_below(d, 5),
             32 * d->unit);
    draft_op(d, at, "view", ",'buf':'w%d','of':'v%d','offset':%d", id, id, 16 * d->unit);
}

static void add_alloc(Draft *d, Place at, char buffer, int id) {
    const char *space = buffer == 'p' ? ",'space':'pinned'" : buffer == 'h' ? ",'space':'pageable'" : "";
    draft_op(d, at, "alloc", ",'buf':'%c%d','bytes':%d%s", buffer, id, units_of(buffer) * d->unit, space);
    if (buffer == 'a')
        add_views(d, at, id);
}

void draft_buffers(Draft *d, const Baton *baton) {
    for (const char *buffer = "abph"; *buffer; buffer++)
        add_alloc(d, (Place){.stream = ON_HOST, .period = 1}, *buffer, baton->id);
}

// The opening of a region on one of the GPUs whose buffers the baton owns.
static const char *open_region(Draft *d, const Baton *baton, char buffer) {
    int gpu = draft_chance(d, 75) ? 0 : draft_below(d, baton->at.period);
    const char *text = draft_text(d, "{'buf':'%c%d'", buffer, baton->id);
    if (gpu == baton->at.gpu)
        return text;
    return draft_text(d, "%s,'gpu':%s", text, draft_number(d, baton->at, baton->at.gpu, gpu));
}

// A region of exactly `size` units, in one piece or in rows.
static const char *sized_region(Draft *d, const char *opening, char buffer, int size, const char *extra) {
    int room = units_of(buffer), count = size > 0 && size % 4 == 0 && draft_chance(d, 35) ? 2 << draft_below(d, 2) : 1;
    int bytes = size / count;
    int stride = count > 1 ? bytes + draft_below(d, (room - size) / (count - 1) + 1) : bytes;
    int offset = draft_below(d, room - stride * (count - 1) - bytes + 1);
    const char *rows = count > 1 ? draft_text(d, ",'count':%d", count) : "";
    if (stride != bytes)
        rows = draft_text(d, "%s,'stride':%d", rows, stride * d->unit);
    return draft_text(d, "%s,'offset':%d,'bytes':%d%s%s}", opening, offset * d->unit, bytes * d->unit, rows, extra);
}

static const char *any_region(Draft *d, const Baton *baton, const char *buffers, bool may_be_empty) {
    char buffer = *draft_pick(d, buffers);
    const char *opening = open_region(d, baton, buffer);
    const char *guess = draft_may(d, RANDOM_GUESSES, 25) ? ",'guessed':true" : "";
    if (may_be_empty && !*guess && draft_chance(d, 3))
        return sized_region(d, opening, buffer, 0, "");
    if (draft_chance(d, 45))
        return sized_region(d, opening, buffer, 1 << draft_below(d, 5), guess);
    if (draft_chance(d, 20))
        return draft_text(d, "%s,'offset':%d%s}", opening, d->unit * draft_below(d, units_of(buffer)), guess);
    if (!*guess && !strchr(opening, ','))
        return draft_text(d, "'%c%d'", buffer, baton->id);
    return draft_text(d, "%s%s}", opening, guess);
}

static const char *region_list(Draft *d, const Baton *baton, const char *field, int percent, const char *buffers) {
    if (!draft_chance(d, percent))
        return "";
    const char *list = any_region(d, baton, buffers, !g_str_equal(field, "early_reads"));
    if (draft_chance(d, 25))
        list = draft_text(d, "%s,%s", list, any_region(d, baton, buffers, true));
    return draft_text(d, ",'%s':[%s]", field, list);
}

static void add_kernel(Draft *d, const Baton *baton, const char *early_reads, const char *written) {
    const char *cost = draft_text(d, ",'us':%d", 1 + draft_below(d, 60));
    if (draft_chance(d, 20))
        cost = draft_text(d, ",'flops':2e9,'mem_bytes':1e7,'dtype':'%s'", draft_pick(d, "fp32 tf32 fp16 bf16"));
    const char *sms = draft_chance(d, 15) ? draft_text(d, ",'sms':%d", 20 + draft_below(d, 80)) : "";
    const char *label = draft_chance(d, 10) ? ",'name':'step','at':['inner.py:1','outer.py:2'],'x_note':1" : "";
    const char *reads = region_list(d, baton, "reads", 60, "a a b v w p");
    const char *writes = region_list(d, baton, "writes", 65, written);
    const char *atomics = region_list(d, baton, "atomics", 20, written);
    draft_op(d, baton->at, "kernel", "%s%s%s%s%s%s%s", label, cost, sms, reads, writes, atomics, early_reads);
}

// A chain of dependent launches. The early reads are of `b`, which only a slip lets the chain write.
static void add_dependent_kernels(Draft *d, const Baton *baton) {
    if (draft_chance(d, 70))
        add_kernel(d, baton, "", draft_slips(d) ? "b" : "a v");
    for (int left = 1 + draft_below(d, 2); left > 0; left--) {
        const char *early_reads = region_list(d, baton, "early_reads", 100, "b");
        add_kernel(d, baton, early_reads, draft_slips(d) ? "b" : "a v");
    }
}

static void add_copy(Draft *d, const Baton *baton) {
    // The host reads a pageable source at the call, which is safe only if the call waits for the stream.
    char from = *draft_pick(d, d->capturing ? "a b v p" : "a b v p h");
    char to = *draft_pick(d, !d->capturing ? "a b w p h" : from == 'p' ? "a b w" : "a b w p");
    bool sync = !d->capturing && (from == 'h' ? !draft_slips(d) : draft_chance(d, 35));
    int size = 1 << draft_below(d, 5);
    const char *src = sized_region(d, open_region(d, baton, from), from, size, "");
    const char *dst = sized_region(d, open_region(d, baton, to), to, size, "");
    // The host then touches what the copy did, or what was queued before it. Only some copies make that safe.
    bool host_waits = to == 'h' || (strchr("ph", from) && to == 'p') || (sync && (from == 'p' || to == 'p'));
    bool staged = from == 'h' && !host_waits;
    const char *touched = NULL;
    if (!d->capturing && (host_waits || staged ? draft_chance(d, 60) : draft_slips(d))) {
        touched = draft_chance(d, 50) || (staged && !draft_slips(d)) ? src : dst;
        if (draft_chance(d, 50))
            draft_op(d, baton->at, "kernel", ",'us':5,'writes':[%s]", touched);
    }
    draft_op(d, baton->at, "memcpy", ",'src':%s,'dst':%s%s", src, dst, sync ? ",'sync':true" : "");
    if (touched)
        draft_op(d, draft_on(baton->at, ON_HOST), "host", ",'us':3,'writes':[%s]", touched);
}

void draft_work(Draft *d, const Baton *baton) {
    if (baton->at.stream == ON_HOST) {
        const char *reads = region_list(d, baton, "reads", 60, "p h");
        const char *writes = region_list(d, baton, "writes", 70, "p h");
        draft_op(d, baton->at, "host", ",'us':%d%s%s", 1 + draft_below(d, 40), reads, writes);
    } else if (draft_chance(d, 25)) {
        add_copy(d, baton);
    } else if (draft_chance(d, 12)) {
        draft_op(d, baton->at, "memset", ",'dst':%s", any_region(d, baton, "a b v w", true));
    } else if (draft_may(d, RANDOM_EARLY_READS, 15)) {
        add_dependent_kernels(d, baton);
    } else {
        add_kernel(d, baton, "", "a a b v w p");
    }
}

// A piece of one of the op's own buffers. Pieces in different slots do not overlap.
static const char *piece(Draft *d, const Baton *baton, char buffer, int slot, int size) {
    return draft_text(d, "{'buf':'%c%d','offset':%d,'bytes':%d}", buffer, baton->id, slot * 8 * d->unit,
                      size * d->unit);
}

static void add_nccl_op(Draft *d, const Baton *baton, Place at, int slot) {
    bool absolute = d->features & RANDOM_ABSOLUTE;
    int size = draft_chance(d, 6) ? 0 : 8;
    const char *src = piece(d, baton, 'a', slot, size);
    const char *dst = draft_chance(d, 30) ? src : piece(d, baton, 'b', slot, size);
    const char *extra = draft_pick(d, "   ,'dtype':'fp16' ,'dtype':'int8' ,'tag':'t'");
    if (draft_chance(d, 25)) {
        int ahead = 1 + draft_below(d, 2);
        draft_host_op(d, at, "group_start", "");
        draft_op(d, at, "send", ",'src':%s,'peer':'+%d'%s", src, ahead, extra);
        draft_op(d, at, "recv", ",'dst':%s,'peer':'-%d'", piece(d, baton, 'b', slot, size), ahead);
        draft_host_op(d, at, "group_end", "");
        return;
    }
    const char *op = draft_pick(d, absolute ? "all_reduce all_gather reduce_scatter all_to_all broadcast reduce"
                                            : "all_reduce all_gather reduce_scatter all_to_all");
    if (g_str_equal(op, "all_gather"))
        src = piece(d, baton, 'a', slot, size / 2);
    if (g_str_equal(op, "reduce_scatter"))
        dst = piece(d, baton, 'b', slot, size / 2);
    int root = draft_below(d, d->ranks);
    if (absolute && at.gpu == at.rank && draft_chance(d, 50)) {
        bool in_some = d->some >> root & 1;
        extra = draft_text(d, "%s,'comm':'%s'", extra, in_some ? "some" : root % 2 ? "odd" : "even");
    }
    if (g_str_equal(op, "broadcast") || g_str_equal(op, "reduce"))
        extra = draft_text(d, "%s,'root':%d", extra, root);
    draft_op(d, at, op, ",'src':%s,'dst':%s%s", src, dst, extra);
}

static int side_stream(Draft *d, int stream) {
    int side = ON_S1 + draft_below(d, STREAM_CHOICES - 1);
    return side != stream ? side : side == ON_S1 ? ON_S2 : ON_S1;
}

static void add_edge(Draft *d, Place from, Place to, const char *event) {
    draft_op(d, from, "record", ",'event':'%s'", event);
    draft_op(d, to, "wait", ",'event':'%s'", event);
}

// One NCCL op, or a group of them over two streams. Every rank must hold the baton, on a stream of its own GPU.
void draft_nccl(Draft *d, const Baton *baton) {
    if (draft_chance(d, 50)) {
        add_nccl_op(d, baton, baton->at, 0);
        return;
    }
    Place side = draft_on(baton->at, side_stream(d, baton->at.stream));
    if (d->capturing || !draft_slips(d))
        add_edge(d, baton->at, side, "group_fork");
    draft_host_op(d, baton->at, "group_start", "");
    for (int slot = draft_below(d, 3); slot >= 0; slot--) {
        Place at = draft_chance(d, 50) ? side : baton->at;
        add_nccl_op(d, baton, at, draft_slips(d) ? 0 : slot);
        if (slot > 0 && !d->capturing && draft_slips(d))
            draft_work(d, baton);
    }
    draft_host_op(d, baton->at, "group_end", "");
    // On another stream, this comes after only those ops of the group that share its communicator.
    if (!d->capturing && draft_slips(d))
        add_nccl_op(d, baton, draft_on(side, side_stream(d, side.stream)), 0);
    if (d->capturing || !draft_slips(d))
        add_edge(d, side, baton->at, "group_join");
}

// Two streams side by side, which share reads or atomics, or write interleaved tiles.
void draft_fork(Draft *d, const Baton *baton) {
    Place side = draft_on(baton->at, side_stream(d, baton->at.stream));
    // A capture must not reach into a stream that another rank is capturing.
    bool alone = side.period == d->ranks && d->features & RANDOM_ABSOLUTE;
    if ((alone || !d->capturing) && draft_may(d, RANDOM_THREADS, 15))
        side.gpu = draft_below(d, d->ranks);
    add_edge(d, baton->at, side, "fork");
    const char *field = draft_pick(d, "reads atomics writes");
    for (int half = 0; half < 2; half++) {
        Place at = half ? baton->at : side;
        int offset = g_str_equal(field, "writes") ? 4 * half : 0;
        if (half && draft_slips(d)) {
            offset = 3;
            field = draft_pick(d, "reads atomics writes");
        }
        const char *gpu = draft_number(d, at, at.gpu, 0);
        draft_op(d, at, "kernel", ",'us':%d,'%s':[{'buf':'a%d','gpu':%s,'offset':%d,'bytes':%d,'count':8,'stride':%d}]",
                 1 + draft_below(d, 30), field, baton->id, gpu, offset * d->unit, 4 * d->unit, 8 * d->unit);
    }
    bool late_join = draft_slips(d);
    if (late_join)
        draft_work(d, baton);
    add_edge(d, side, baton->at, "join");
}

void draft_reallocate(Draft *d, Baton *baton) {
    Place home = draft_place(d, baton->at.period);
    if (home.gpu == home.rank)
        home.rank = 0;
    home.gpu = 0;
    draft_move(d, baton, home);
    draft_work(d, baton);
    char buffer = *draft_pick(d, "a a a b b p h");
    bool on_device = buffer == 'a' || buffer == 'b';
    Place free_at = home;
    if (on_device && draft_chance(d, 30)) {
        free_at.stream = side_stream(d, home.stream);
        if (!draft_slips(d))
            draft_op(d, home, "record_stream", ",'buf':'%c%d'", buffer, baton->id);
        draft_work(d, baton);
    } else if (!on_device || draft_chance(d, 30)) {
        free_at.stream = ON_HOST;
        if (!draft_slips(d))
            draft_move(d, baton, free_at);
    }
    if (draft_chance(d, 90))
        draft_op(d, free_at, "free", ",'buf':'%c%d'", buffer, baton->id);
    if (draft_slips(d))
        draft_work(d, baton);
    Place alloc_at = draft_on(home, on_device && draft_chance(d, 65) ? home.stream : ON_HOST);
    baton->at = home;
    if (alloc_at.stream != ON_HOST && draft_slips(d))
        alloc_at.stream = side_stream(d, home.stream);
    add_alloc(d, alloc_at, buffer, baton->id);
    baton->has_graph = baton->has_graph && draft_slips(d);
}

// Lends every rank's buffers to its neighbour and takes them back, by signals alone.
static void add_loan(Draft *d, const Baton *baton) {
    Baton lent = *baton;
    lent.at.rank++;
    lent.at.gpu++;
    draft_op(d, baton->at, "signal", ",'flag':'lend','peer':'+1'");
    draft_op(d, baton->at, "wait_signal", ",'flag':'lend','peer':'-1'");
    draft_work(d, &lent);
    if (draft_slips(d))
        return;
    draft_op(d, baton->at, "signal", ",'flag':'back','peer':'-1'");
    draft_op(d, baton->at, "wait_signal", ",'flag':'back','peer':'+1'");
}

static void add_capture(Draft *d, Baton *baton) {
    Baton inside = *baton;
    inside.at.stream = side_stream(d, ON_HOST);
    bool everyone = inside.at.period == 1;
    draft_op(d, inside.at, "capture_begin", ",'graph':'g%d'", baton->id);
    d->capturing = true;
    for (int left = 1 + draft_below(d, 3); left > 0; left--) {
        if (everyone && inside.at.gpu == 0 && draft_chance(d, 50))
            draft_nccl(d, &inside);
        else if (everyone && draft_chance(d, 25))
            add_loan(d, &inside);
        else if (draft_chance(d, 30))
            draft_fork(d, &inside);
        else
            draft_work(d, &inside);
    }
    if (draft_slips(d)) {
        Baton left_out = inside;
        left_out.at.stream = ON_DEFAULT;
        draft_work(d, &left_out);
    }
    d->capturing = false;
    draft_op(d, inside.at, "capture_end", "");
    baton->has_graph = true;
    baton->graph_at = inside.at;
}

void draft_graph(Draft *d, Baton *baton) {
    if (!baton->has_graph || draft_chance(d, 30))
        add_capture(d, baton);
    draft_move(d, baton, draft_on(baton->graph_at, draft_below(d, STREAM_CHOICES)));
    draft_op(d, baton->at, "graph_launch", ",'graph':'g%d'", baton->id);
    if (draft_chance(d, 60))
        return;
    // A launch comes after the graph's previous one, whatever its stream.
    if (draft_slips(d))
        add_capture(d, baton);
    baton->at.stream = draft_below(d, STREAM_CHOICES);
    draft_op(d, baton->at, "graph_launch", ",'graph':'g%d'", baton->id);
}
