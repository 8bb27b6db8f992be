// The stamps that each read should see in the replay of sim/check/replay.h. On a real device a copy carries stamps
// along and NCCL sums them, so this follows their values, and not only who wrote them.
//
// There an NCCL op writes as it starts, perhaps before its partners have read. What it writes is unknown until they
// have. Only an op that races with it can meet that, and a second pass then knows it from the first.
#include "sim/check/replay.h"
#include "tools/hw/script/tape.h"

enum { MOST_RUNS = 1 << 22, MOST_STAMPS_NAMED = 16 };

typedef struct {
    Tape *input;  // what it read
    Tape *output; // what an NCCL op writes, once that is known
    bool pending; // its `dst` waits for that
} Flow;

typedef struct {
    Script *script;
    GHashTable *acts; // by their sites
    Tape **tapes;     // by allocation
    Flow *flows;      // by act
    GSList **pending; // by allocation: Act *
    bool raced;       // an op met a pending write
} StampReplay;

static guint act_hash(const void *site) {
    return (guint)id_hash(((const Site *)site)->position + id_hash(site_minor(site)));
}

static gboolean act_equal(const void *a, const void *b) {
    return site_same(a, b);
}

static uint32_t number_of(const StampReplay *replay, const Act *act) {
    return (uint32_t)(act - ACT(replay->script, 0));
}

static Flow *flow_of(const StampReplay *replay, const Act *act) {
    return &replay->flows[number_of(replay, act)];
}

static const Touch *touches_of(const StampReplay *replay, const Act *act) {
    return TOUCH(replay->script, PIECE(replay->script, act->piece)->first_touch);
}

// A write that follows a pending one is not to be overwritten by it.
static void meet_pending(StampReplay *replay, const Touch *touch) {
    for (const GSList *link = replay->pending[touch->buffer]; link; link = link->next) {
        const Touch *dst = touches_of(replay, link->data) + TOUCH_WRITE;
        if (dst->begin < touch->end && touch->begin < dst->end) {
            replay->raced = true;
            flow_of(replay, link->data)->pending &= touch_reads(touch);
        }
    }
}

static void expect(StampReplay *replay, const Act *act, uint32_t index) {
    Script *script = replay->script;
    const Touch *touch = touches_of(replay, act) + index;
    if (touch->begin == touch->end || ALLOCATION(script, touch->buffer)->scratch)
        return;
    meet_pending(replay, touch);
    const Tape *tape = replay->tapes[touch->buffer];
    uint32_t first = tape_find(tape, touch->begin), count = tape_find(tape, touch->end - 1) + 1 - first;
    if (script->runs->len + count <= MOST_RUNS) {
        g_array_index(script->meants, Meant, act->first_meant + index) = (Meant){script->runs->len, count};
        g_array_append_vals(script->runs, &g_array_index(tape, Run, first), count);
    }
}

// Takes `data`.
static void put(StampReplay *replay, const Touch *touch, Tape *data) {
    meet_pending(replay, touch);
    if (!ALLOCATION(replay->script, touch->buffer)->scratch)
        tape_put(replay->tapes[touch->buffer], touch, data);
    g_array_unref(data);
}

static Tape *made_by(const StampReplay *replay, const Act *act, Tape *data) {
    for (uint32_t i = 0; i < MIN(data->len, MOST_STAMPS_NAMED); i++)
        if (g_array_index(data, Run, i).known)
            g_hash_table_insert(replay->script->makers, GUINT_TO_POINTER(g_array_index(data, Run, i).stamp),
                                GUINT_TO_POINTER(number_of(replay, act) + 1));
    return data;
}

// A job makes all its reads, then its writes, then its atomics.
static void replay_work(StampReplay *replay, const Act *act, TouchMode mode) {
    for (uint32_t i = 0; i < PIECE(replay->script, act->piece)->touch_count; i++) {
        const Touch *touch = touches_of(replay, act) + i;
        if (touch->mode != mode)
            continue;
        if (touch_reads(touch)) {
            expect(replay, act, i);
            continue;
        }
        Tape *data = tape_filled(touch_size(touch), stamp_of(number_of(replay, act), STAMP_DONE));
        if (mode == TOUCH_ATOMIC) {
            g_autoptr(Tape) before = tape_take(replay->tapes[touch->buffer], touch);
            tape_add(data, before);
            made_by(replay, act, data);
        }
        put(replay, touch, data);
    }
}

static void read_input(StampReplay *replay, const Act *act) {
    const Touch *src = touches_of(replay, act);
    Flow *flow = flow_of(replay, act);
    if (flow->input)
        return;
    expect(replay, act, TOUCH_READ);
    flow->input = src->buffer == NO_INDEX ? tape_unknown(0) : tape_take(replay->tapes[src->buffer], src);
}

static bool sums(OpKind kind) {
    return kind == OP_ALL_REDUCE || kind == OP_REDUCE_SCATTER || kind == OP_REDUCE;
}

// Adds to `output` the share of one partner's input that the act gets. False if their sizes do not agree.
static bool receive(const Act *act, uint32_t seats, uint64_t length, const Tape *input, Tape *output) {
    OpKind kind = act->site.op->kind;
    uint64_t share = kind == OP_ALL_GATHER || kind == OP_ALL_TO_ALL ? length / seats : length;
    bool cut = kind == OP_REDUCE_SCATTER || kind == OP_ALL_TO_ALL;
    if (tape_length(input) != (cut ? share * seats : share))
        return false;
    uint64_t begin = cut ? act->seat * share : 0;
    g_autoptr(Tape) part = tape_take(input, &(Touch){.begin = begin, .end = begin + share});
    if (sums(kind) && output->len)
        tape_add(output, part);
    else
        tape_append(output, part, 0, share);
    return true;
}

// NULL until all whom its data comes from have read.
static Tape *find_output(const StampReplay *replay, const Act *act) {
    const GArray *seats = replay->script->meetings->pdata[act->meeting];
    OpKind kind = act->site.op->kind;
    uint32_t first = kind == OP_BROADCAST ? script_peer_place(replay->script, &act->site) : 0;
    uint32_t end = kind == OP_BROADCAST || kind == OP_RECV ? first + 1 : seats->len;
    for (uint32_t seat = first; seat < end; seat++)
        if (g_array_index(seats, uint32_t, seat) == NO_INDEX ||
            !replay->flows[g_array_index(seats, uint32_t, seat)].input)
            return NULL;
    uint64_t length = touch_size(touches_of(replay, act) + TOUCH_WRITE);
    g_autoptr(Tape) output = tape_unknown(0);
    for (uint32_t seat = first; seat < end; seat++)
        if (!receive(act, seats->len, length, replay->flows[g_array_index(seats, uint32_t, seat)].input, output))
            return tape_unknown(length);
    bool is_sum = seats->len > 1 && sums(kind);
    return is_sum ? made_by(replay, act, g_steal_pointer(&output)) : g_steal_pointer(&output);
}

static void try_to_deliver(StampReplay *replay, Act *act) {
    const Touch *dst = touches_of(replay, act) + TOUCH_WRITE;
    Tape *output =
        dst->buffer != NO_INDEX && g_slist_find(replay->pending[dst->buffer], act) ? find_output(replay, act) : NULL;
    if (!output)
        return;
    Flow *flow = flow_of(replay, act);
    replay->pending[dst->buffer] = g_slist_remove(replay->pending[dst->buffer], act);
    g_clear_pointer(&flow->output, g_array_unref);
    flow->output = output;
    if (flow->pending)
        put(replay, dst, g_array_ref(output));
}

static void replay_nccl(StampReplay *replay, Act *act) {
    const Touch *dst = touches_of(replay, act) + TOUCH_WRITE;
    Flow *flow = flow_of(replay, act);
    read_input(replay, act);
    if (dst->buffer != NO_INDEX && !ALLOCATION(replay->script, dst->buffer)->scratch) {
        put(replay, dst, flow->output ? g_array_ref(flow->output) : tape_unknown(touch_size(dst)));
        flow->pending = true;
        replay->pending[dst->buffer] = g_slist_prepend(replay->pending[dst->buffer], act);
    }
    const GArray *seats = replay->script->meetings->pdata[act->meeting];
    for (uint32_t seat = 0; seat < seats->len; seat++)
        if (g_array_index(seats, uint32_t, seat) != NO_INDEX)
            try_to_deliver(replay, ACT(replay->script, g_array_index(seats, uint32_t, seat)));
}

static void replay_part(StampReplay *replay, const Site *site) {
    Act *act = g_hash_table_lookup(replay->acts, site);
    if (!act)
        return;
    const Touch *touches = touches_of(replay, act);
    if (op_is_nccl(site->op->kind)) {
        replay_nccl(replay, act);
    } else if (site->op->kind == OP_MEMCPY) {
        read_input(replay, act);
        if (!site->on_host)
            put(replay, &touches[TOUCH_WRITE], g_steal_pointer(&flow_of(replay, act)->input));
    } else if (site->op->kind == OP_MEMSET) {
        put(replay, touches,
            made_by(replay, act, tape_filled(touch_size(touches), memset_byte(act->piece) * 0x01010101U)));
    } else if (site->early) {
        replay_work(replay, act, TOUCH_EARLY_READ);
    } else {
        for (TouchMode mode = TOUCH_READ; mode <= TOUCH_ATOMIC; mode++)
            replay_work(replay, act, mode);
    }
}

// A reference order that hangs leaves no final contents to expect.
static bool replay_all(StampReplay *replay, GError **error) {
    Script *script = replay->script;
    g_auto(Replay) order = {0};
    if (!replay_begin(&order, script->check, error))
        return false;
    const Node *node = NULL;
    do {
        if (!reference_next(order.reference, &node, error))
            return false;
        if (node)
            replay_part(replay, &node->site);
    } while (node);
    for (uint32_t i = 0; i < script->acts->len && findings_gravest(order.findings, true) == FINDING_RACE; i++)
        if (ACT(script, i)->final)
            expect(replay, ACT(script, i), 0);
    return true;
}

static bool make_pass(StampReplay *replay, GError **error) {
    Script *script = replay->script;
    g_array_set_size(script->runs, 0);

    for (uint32_t i = 0; i < script->allocations->len; i++) {
        const Allocation *allocation = ALLOCATION(script, i);
        replay->tapes[i] = allocation->scratch ? tape_unknown(allocation->probes)
                                               : tape_filled(allocation->probes, stamp_of(i, STAMP_FIRST));
    }
    for (uint32_t i = 0; i < script->meants->len; i++)
        g_array_index(script->meants, Meant, i) = (Meant){0};
    bool fine = replay_all(replay, error);
    for (uint32_t i = 0; i < script->allocations->len; i++) {
        g_array_unref(replay->tapes[i]);
        g_slist_free(g_steal_pointer(&replay->pending[i]));
    }
    for (uint32_t i = 0; i < script->acts->len; i++)
        g_clear_pointer(&replay->flows[i].input, g_array_unref);
    return fine;
}

static void count_unchecked(Script *script, const Act *act) {
    const Piece *piece = PIECE(script, act->piece);
    for (uint32_t i = 0; i < piece->touch_count && (piece->work != WORK_NONE || act->final); i++) {
        const Touch *touch = TOUCH(script, piece->first_touch + i);
        if (!touch_reads(touch) || touch->begin == touch->end || ALLOCATION(script, touch->buffer)->scratch)
            continue;
        Meant meant = g_array_index(script->meants, Meant, act->first_meant + i);
        bool known = meant.run_count;
        for (uint32_t run = 0; run < meant.run_count && known; run++)
            known = g_array_index(script->runs, Run, meant.first_run + run).known;
        script->unchecked += !known;
    }
}

bool expect_reads(Script *script, GError **error) {
    g_autoptr(GHashTable) acts = g_hash_table_new(act_hash, act_equal);
    g_autofree Tape **tapes = g_new(Tape *, script->allocations->len);
    g_autofree GSList **pending = g_new0(GSList *, script->allocations->len);
    g_autofree Flow *flows = g_new0(Flow, script->acts->len);
    for (uint32_t i = 0; i < script->acts->len; i++)
        if (PIECE(script, ACT(script, i)->piece)->work != WORK_NONE)
            g_hash_table_add(acts, ACT(script, i));
    StampReplay replay = {script, acts, tapes, flows, pending, false};
    bool fine = make_pass(&replay, error) && (!replay.raced || make_pass(&replay, error));
    for (uint32_t i = 0; i < script->acts->len; i++) {
        g_clear_pointer(&flows[i].output, g_array_unref);
        count_unchecked(script, ACT(script, i));
    }
    return fine;
}
