// The events and accesses of the ops in a stream.
#include "tests/twin/model.h"

TwinStream *model_stream(TwinModel *m, TwinScope scope, const TwinCall *call) {
    void **slot = model_slot(m, "stream %d %d %s", scope.id, call->gpu, call->stream);
    if (!*slot) {
        TwinStream *stream = *slot = model_alloc(m, sizeof *stream);
        stream->name = call->stream;
        stream->siblings = model_list_at(m, model_slot(m, "streams %d %d", scope.id, call->gpu));
        g_ptr_array_add(stream->siblings, stream);
    }
    return *slot;
}

TwinOp *model_op(TwinModel *m, TwinScope scope, const TwinCall *call) {
    TwinOp *op = model_alloc(m, sizeof *op);
    *op = (TwinOp){.call = call, .position = scope.launch ? scope.launch->position : call->position};
    return op;
}

static void after_legacy_work(TwinModel *m, const TwinStream *stream, TwinEvent *event) {
    for (guint i = 0; i < stream->siblings->len; i++) {
        const TwinStream *other = stream->siblings->pdata[i];
        if (other->blocking && g_str_equal(stream->name, "default"))
            model_edge(m, RULE_DEFAULT_AFTER_BLOCKING, other->last, event);
        if (stream->blocking && g_str_equal(other->name, "default"))
            model_edge(m, RULE_BLOCKING_AFTER_DEFAULT, other->last, event);
    }
}

void model_after_earlier_work(TwinModel *m, TwinRule rule, const TwinStream *stream, TwinEvent *event) {
    model_edge(m, rule, stream->last, event);
    after_legacy_work(m, stream, event);
}

void model_await_record(TwinModel *m, TwinScope scope, TwinRule rule, TwinOp *op) {
    const cJSON *json = op->call->json;
    int rank = model_target(m, json, "from", op->call->rank);
    GPtrArray *records =
        model_list_at(m, model_slot(m, "records %d %d %s", scope.id, rank, model_text(json, "event", NULL)));
    if (cJSON_HasObjectItem(json, "from"))
        op->end->candidates = m->forgotten == RULE_FROM ? NULL : records;
    else if (records->len)
        model_edge(m, rule, ((TwinOp *)records->pdata[records->len - 1])->end, op->end);
}

void model_access(TwinModel *m, TwinOp *op, const char *field, TwinMode mode, TwinEvent *start, TwinEvent *end) {
    for (guint i = 0; i < op->call->regions->len; i++) {
        const TwinRegion *region = op->call->regions->pdata[i];
        if (!g_str_equal(region->field, field) || !region->certain)
            continue;
        TwinAccess *access = model_alloc(m, sizeof *access);
        *access = (TwinAccess){op, region, mode, start, end};
        g_ptr_array_add(region->buffer->accesses, access);
        g_ptr_array_add(model_list_at(m, (void **)&op->accesses), access);
    }
}

static void add_accesses(TwinModel *m, TwinOp *op) {
    const TwinCall *call = op->call;
    bool is_root = model_target(m, call->json, "root", call->gpu) == call->gpu;
    if (!model_is_staged(call) && (is_root || !model_is(call, "broadcast")))
        model_access(m, op, "src", TWIN_READ, op->start, op->end);
    if (is_root || !model_is(call, "reduce"))
        model_access(m, op, "dst", TWIN_WRITE, op->start, op->end);
    model_access(m, op, "reads", TWIN_READ, op->start, op->end);
    model_access(m, op, "writes", TWIN_WRITE, op->start, op->end);
    model_access(m, op, "atomics", TWIN_ATOMIC, op->start, op->end);
}

// Returns the moment at which the kernel's first access may begin.
static TwinEvent *begin_kernel(TwinModel *m, const TwinStream *stream, TwinOp *op) {
    if (!cJSON_HasObjectItem(op->call->json, "early_reads"))
        return op->start;
    TwinEvent *early = model_event(m, op);
    model_edge(m, RULE_CALL, op->called, early);
    model_edge(m, RULE_EARLY_READS, stream->kernel_begun ? stream->kernel_begun : stream->last, early);
    after_legacy_work(m, stream, early);
    model_edge(m, RULE_NONE, early, op->start);
    model_access(m, op, "early_reads", TWIN_READ, early, op->end);
    return early;
}

static int word_of(TwinModel *m, const TwinCall *call) {
    int gpu = model_target(m, call->json, "peer", call->gpu);
    void **slot = model_slot(m, "word %d %s", gpu, model_text(call->json, "flag", NULL));
    if (!*slot)
        *slot = GINT_TO_POINTER(++m->words);
    m->result->has_values = true;
    return GPOINTER_TO_INT(*slot);
}

static void add_meaning(TwinModel *m, TwinScope scope, TwinOp *op) {
    const TwinCall *call = op->call;
    if (model_is(call, "record")) {
        void **slot = model_slot(m, "records %d %d %s", scope.id, call->rank, model_text(call->json, "event", NULL));
        g_ptr_array_add(model_list_at(m, slot), op);
    } else if (model_is(call, "wait")) {
        model_await_record(m, scope, RULE_EVENT, op);
    } else if (model_is(call, "write_value")) {
        op->start->word = word_of(m, call);
    } else if (model_is(call, "wait_value")) {
        op->end->word = word_of(m, call);
    } else if (model_is(call, "graph_launch")) {
        model_launch(m, op);
    } else if (model_is(call, "signal wait_signal") || model_is_nccl(call)) {
        g_ptr_array_add(m->pairing, op);
    }
    add_accesses(m, op);
}

// The ends of the GPU's latest batch of ops on the call's communicator.
static GPtrArray *latest_on_communicator(TwinModel *m, const TwinCall *call) {
    return model_list_at(m, model_slot(m, "latest %d %s", call->gpu, model_text(call->json, "comm", "world")));
}

static void follow_communicators(TwinModel *m, const GPtrArray *ops, TwinEvent *start) {
    for (guint i = 0; i < ops->len; i++) {
        const TwinOp *op = ops->pdata[i];
        GPtrArray *latest = latest_on_communicator(m, op->call);
        while (latest->len)
            model_edge(m, RULE_COMMUNICATOR, g_ptr_array_steal_index(latest, 0), start);
    }
    for (guint i = 0; i < ops->len; i++) {
        const TwinOp *op = ops->pdata[i];
        g_ptr_array_add(latest_on_communicator(m, op->call), op->end);
    }
}

TwinOp *model_enqueue(TwinModel *m, TwinScope scope, const GPtrArray *batch, TwinEvent *called) {
    g_autoptr(GPtrArray) ops = g_ptr_array_new();
    for (guint i = 0; i < batch->len; i++)
        g_ptr_array_add(ops, model_op(m, scope, batch->pdata[i]));
    TwinOp *first = ops->pdata[0];
    TwinEvent *start = model_event(m, first), *begun = NULL;
    model_edge(m, scope.launch ? RULE_GRAPH_START : RULE_CALL, called, start);
    for (guint i = 0; i < ops->len; i++) {
        TwinOp *op = ops->pdata[i];
        op->called = called;
        op->start = start;
        // A group's ops may all start at once, but each takes its own turn in reference order.
        if (ops->len > 1) {
            op->start = model_event(m, op);
            model_edge(m, RULE_NONE, start, op->start);
        }
        op->end = model_event(m, op);
        model_edge(m, RULE_NONE, op->start, op->end);
        const TwinStream *stream = model_stream(m, scope, op->call);
        model_after_earlier_work(m, RULE_STREAM, stream, start);
        if (model_is(op->call, "kernel"))
            begun = begin_kernel(m, stream, op);
        add_meaning(m, scope, op);
    }
    if (model_is_nccl(first->call))
        follow_communicators(m, ops, start);

    TwinEvent *end = ops->len > 1 ? model_event(m, first) : first->end;
    for (guint i = 0; i < ops->len; i++) {
        const TwinOp *op = ops->pdata[i];
        if (end != op->end)
            model_edge(m, i > 0 ? RULE_GROUP_END : RULE_NONE, op->end, end);
        TwinStream *stream = model_stream(m, scope, op->call);
        stream->last = end;
        stream->kernel_begun = begun;
    }
    if (scope.launch)
        model_edge(m, RULE_GRAPH_END, end, scope.launch->end);
    return ops->pdata[ops->len - 1];
}
