// The stamps that each read should see in the replay of sim/check/replay.h. On a real device a copy carries stamps
// along and NCCL sums them, so this follows their values, and not only who wrote them.
//
// There an NCCL op writes as it starts, perhaps before its partners have read. What it writes is unknown until they
// have. Only an op that races with it can meet that, and a second pass then knows it from the first.
#include "sim/check/replay.h"
#include "tools/hw/script/stamp_runs.h"

enum { MOST_RUNS = 1 << 22, MOST_STAMPS_NAMED = 16 };

typedef struct {
    StampRuns *input;  // what it read
    StampRuns *output; // what an NCCL op writes, once that is known
    bool pending;      // its `dst` waits for that
} Flow;

typedef struct {
    Script *script;
    GHashTable *executions;  // by their sites
    StampRuns **stamp_lists; // by allocation
    Flow *flows;             // by execution
    GSList **pending;        // by allocation: OpExecution *
    bool raced;              // an op met a pending write
} StampReplay;

static guint execution_hash(const void *site) {
    return (guint)id_hash(((const Site *)site)->position + id_hash(site_minor(site)));
}

static gboolean execution_equal(const void *a, const void *b) {
    return site_same(a, b);
}

static uint32_t number_of(const StampReplay *replay, const OpExecution *execution) {
    return (uint32_t)(execution - EXECUTION(replay->script, 0));
}

static Flow *flow_of(const StampReplay *replay, const OpExecution *execution) {
    return &replay->flows[number_of(replay, execution)];
}

static const Touch *touches_of(const StampReplay *replay, const OpExecution *execution) {
    return TOUCH(replay->script, INSTANCE(replay->script, execution->instance)->first_touch);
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

static void expect(StampReplay *replay, const OpExecution *execution, uint32_t index) {
    Script *script = replay->script;
    const Touch *touch = touches_of(replay, execution) + index;
    if (touch->begin == touch->end || ALLOCATION(script, touch->buffer)->scratch)
        return;
    meet_pending(replay, touch);
    const StampRuns *stamp_runs = replay->stamp_lists[touch->buffer];
    uint32_t first = stamp_runs_find(stamp_runs, touch->begin),
             count = stamp_runs_find(stamp_runs, touch->end - 1) + 1 - first;
    if (script->runs->len + count <= MOST_RUNS) {
        g_array_index(script->expected_reads, ExpectedRead, execution->first_expected_read + index) =
            (ExpectedRead){script->runs->len, count};
        g_array_append_vals(script->runs, &g_array_index(stamp_runs, StampRun, first), count);
    }
}

// Takes `data`.
static void put(StampReplay *replay, const Touch *touch, StampRuns *data) {
    meet_pending(replay, touch);
    if (!ALLOCATION(replay->script, touch->buffer)->scratch)
        stamp_runs_put(replay->stamp_lists[touch->buffer], touch, data);
    g_array_unref(data);
}

static StampRuns *made_by(const StampReplay *replay, const OpExecution *execution, StampRuns *data) {
    for (uint32_t i = 0; i < MIN(data->len, MOST_STAMPS_NAMED); i++)
        if (g_array_index(data, StampRun, i).known)
            g_hash_table_insert(replay->script->makers, GUINT_TO_POINTER(g_array_index(data, StampRun, i).stamp),
                                GUINT_TO_POINTER(number_of(replay, execution) + 1));
    return data;
}

// A job makes all its reads, then its writes, then its atomics.
static void replay_work(StampReplay *replay, const OpExecution *execution, TouchMode mode) {
    for (uint32_t i = 0; i < INSTANCE(replay->script, execution->instance)->touch_count; i++) {
        const Touch *touch = touches_of(replay, execution) + i;
        if (touch->mode != mode)
            continue;
        if (touch_reads(touch)) {
            expect(replay, execution, i);
            continue;
        }
        StampRuns *data = stamp_runs_filled(touch_size(touch), stamp_of(number_of(replay, execution), STAMP_DONE));
        if (mode == TOUCH_ATOMIC) {
            g_autoptr(StampRuns) before = stamp_runs_take(replay->stamp_lists[touch->buffer], touch);
            stamp_runs_add(data, before);
            made_by(replay, execution, data);
        }
        put(replay, touch, data);
    }
}

static void read_input(StampReplay *replay, const OpExecution *execution) {
    const Touch *src = touches_of(replay, execution);
    Flow *flow = flow_of(replay, execution);
    if (flow->input)
        return;
    expect(replay, execution, TOUCH_READ);
    flow->input =
        src->buffer == NO_INDEX ? stamp_runs_unknown(0) : stamp_runs_take(replay->stamp_lists[src->buffer], src);
}

static bool sums(OpKind kind) {
    return kind == OP_ALL_REDUCE || kind == OP_REDUCE_SCATTER || kind == OP_REDUCE;
}

// Adds to `output` the share of one partner's input that the execution gets. False if their sizes do not agree.
static bool receive(const OpExecution *execution, uint32_t participants, uint64_t length, const StampRuns *input,
                    StampRuns *output) {
    OpKind kind = execution->site.op->kind;
    uint64_t share = kind == OP_ALL_GATHER || kind == OP_ALL_TO_ALL ? length / participants : length;
    bool cut = kind == OP_REDUCE_SCATTER || kind == OP_ALL_TO_ALL;
    if (stamp_runs_length(input) != (cut ? share * participants : share))
        return false;
    uint64_t begin = cut ? execution->participant * share : 0;
    g_autoptr(StampRuns) part = stamp_runs_take(input, &(Touch){.begin = begin, .end = begin + share});
    if (sums(kind) && output->len)
        stamp_runs_add(output, part);
    else
        stamp_runs_append(output, part, 0, share);
    return true;
}

// NULL until all whom its data comes from have read.
static StampRuns *find_output(const StampReplay *replay, const OpExecution *execution) {
    const GArray *participants = replay->script->matches->pdata[execution->match];
    OpKind kind = execution->site.op->kind;
    uint32_t first = kind == OP_BROADCAST ? script_peer_place(replay->script, &execution->site) : 0;
    uint32_t end = kind == OP_BROADCAST || kind == OP_RECV ? first + 1 : participants->len;
    for (uint32_t participant = first; participant < end; participant++)
        if (g_array_index(participants, uint32_t, participant) == NO_INDEX ||
            !replay->flows[g_array_index(participants, uint32_t, participant)].input)
            return NULL;
    uint64_t length = touch_size(touches_of(replay, execution) + TOUCH_WRITE);
    g_autoptr(StampRuns) output = stamp_runs_unknown(0);
    for (uint32_t participant = first; participant < end; participant++)
        if (!receive(execution, participants->len, length,
                     replay->flows[g_array_index(participants, uint32_t, participant)].input, output))
            return stamp_runs_unknown(length);
    bool is_sum = participants->len > 1 && sums(kind);
    return is_sum ? made_by(replay, execution, g_steal_pointer(&output)) : g_steal_pointer(&output);
}

static void try_to_deliver(StampReplay *replay, OpExecution *execution) {
    const Touch *dst = touches_of(replay, execution) + TOUCH_WRITE;
    StampRuns *output = dst->buffer != NO_INDEX && g_slist_find(replay->pending[dst->buffer], execution)
                            ? find_output(replay, execution)
                            : NULL;
    if (!output)
        return;
    Flow *flow = flow_of(replay, execution);
    replay->pending[dst->buffer] = g_slist_remove(replay->pending[dst->buffer], execution);
    g_clear_pointer(&flow->output, g_array_unref);
    flow->output = output;
    if (flow->pending)
        put(replay, dst, g_array_ref(output));
}

static void replay_nccl(StampReplay *replay, OpExecution *execution) {
    const Touch *dst = touches_of(replay, execution) + TOUCH_WRITE;
    Flow *flow = flow_of(replay, execution);
    read_input(replay, execution);
    if (dst->buffer != NO_INDEX && !ALLOCATION(replay->script, dst->buffer)->scratch) {
        put(replay, dst, flow->output ? g_array_ref(flow->output) : stamp_runs_unknown(touch_size(dst)));
        flow->pending = true;
        replay->pending[dst->buffer] = g_slist_prepend(replay->pending[dst->buffer], execution);
    }
    const GArray *participants = replay->script->matches->pdata[execution->match];
    for (uint32_t participant = 0; participant < participants->len; participant++)
        if (g_array_index(participants, uint32_t, participant) != NO_INDEX)
            try_to_deliver(replay, EXECUTION(replay->script, g_array_index(participants, uint32_t, participant)));
}

static void replay_part(StampReplay *replay, const Site *site) {
    OpExecution *execution = g_hash_table_lookup(replay->executions, site);
    if (!execution)
        return;
    const Touch *touches = touches_of(replay, execution);
    if (op_is_nccl(site->op->kind)) {
        replay_nccl(replay, execution);
    } else if (site->op->kind == OP_MEMCPY) {
        read_input(replay, execution);
        if (!site->on_host)
            put(replay, &touches[TOUCH_WRITE], g_steal_pointer(&flow_of(replay, execution)->input));
    } else if (site->op->kind == OP_MEMSET) {
        put(replay, touches,
            made_by(replay, execution,
                    stamp_runs_filled(touch_size(touches), memset_byte(execution->instance) * 0x01010101U)));
    } else if (site->early) {
        replay_work(replay, execution, TOUCH_EARLY_READ);
    } else {
        for (TouchMode mode = TOUCH_READ; mode <= TOUCH_ATOMIC; mode++)
            replay_work(replay, execution, mode);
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
    for (uint32_t i = 0; i < script->executions->len && findings_gravest(order.findings, true) == FINDING_RACE; i++)
        if (EXECUTION(script, i)->final)
            expect(replay, EXECUTION(script, i), 0);
    return true;
}

static bool make_pass(StampReplay *replay, GError **error) {
    Script *script = replay->script;
    g_array_set_size(script->runs, 0);

    for (uint32_t i = 0; i < script->allocations->len; i++) {
        const Allocation *allocation = ALLOCATION(script, i);
        replay->stamp_lists[i] = allocation->scratch ? stamp_runs_unknown(allocation->probes)
                                                     : stamp_runs_filled(allocation->probes, stamp_of(i, STAMP_FIRST));
    }
    for (uint32_t i = 0; i < script->expected_reads->len; i++)
        g_array_index(script->expected_reads, ExpectedRead, i) = (ExpectedRead){0};
    bool fine = replay_all(replay, error);
    for (uint32_t i = 0; i < script->allocations->len; i++) {
        g_array_unref(replay->stamp_lists[i]);
        g_slist_free(g_steal_pointer(&replay->pending[i]));
    }
    for (uint32_t i = 0; i < script->executions->len; i++)
        g_clear_pointer(&replay->flows[i].input, g_array_unref);
    return fine;
}

static void count_unchecked(Script *script, const OpExecution *execution) {
    const OpInstance *instance = INSTANCE(script, execution->instance);
    for (uint32_t i = 0; i < instance->touch_count && (instance->work != WORK_NONE || execution->final); i++) {
        const Touch *touch = TOUCH(script, instance->first_touch + i);
        if (!touch_reads(touch) || touch->begin == touch->end || ALLOCATION(script, touch->buffer)->scratch)
            continue;
        ExpectedRead expected_read =
            g_array_index(script->expected_reads, ExpectedRead, execution->first_expected_read + i);
        bool known = expected_read.run_count;
        for (uint32_t run = 0; run < expected_read.run_count && known; run++)
            known = g_array_index(script->runs, StampRun, expected_read.first_run + run).known;
        script->unchecked += !known;
    }
}

bool expect_reads(Script *script, GError **error) {
    g_autoptr(GHashTable) executions = g_hash_table_new(execution_hash, execution_equal);
    g_autofree StampRuns **stamp_lists = g_new(StampRuns *, script->allocations->len);
    g_autofree GSList **pending = g_new0(GSList *, script->allocations->len);
    g_autofree Flow *flows = g_new0(Flow, script->executions->len);
    for (uint32_t i = 0; i < script->executions->len; i++)
        if (INSTANCE(script, EXECUTION(script, i)->instance)->work != WORK_NONE)
            g_hash_table_add(executions, EXECUTION(script, i));
    StampReplay replay = {script, executions, stamp_lists, flows, pending, false};
    bool fine = make_pass(&replay, error) && (!replay.raced || make_pass(&replay, error));
    for (uint32_t i = 0; i < script->executions->len; i++) {
        g_clear_pointer(&flows[i].output, g_array_unref);
        count_unchecked(script, EXECUTION(script, i));
    }
    return fine;
}
