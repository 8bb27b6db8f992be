// What each call does on its host thread, and what the host waits for.
#include "tests/twin/model.h"

static const TwinScope live = {0};

typedef struct {
    TwinEvent *last;
    int group_depth;
    GPtrArray *held; // TwinCall
} Thread;

static void sync_stream(TwinModel *m, TwinRule rule, const TwinStream *stream, TwinOp *op) {
    m->result->capture |= stream->capture != NULL;
    model_edge(m, rule, stream->last, op->end);
}

// For the ops of one stream, or with `whole_gpu` of all.
static void sync_streams(TwinModel *m, TwinRule rule, TwinOp *op, bool whole_gpu) {
    const TwinStream *own = model_stream(m, live, op->call);
    for (guint i = 0; i < own->siblings->len; i++) {
        const TwinStream *other = own->siblings->pdata[i];
        if (whole_gpu || other == own || (other->blocking && g_str_equal(own->name, "default")))
            sync_stream(m, rule, other, op);
    }
}

static void free_buffer(TwinModel *m, TwinOp *op) {
    TwinBuffer *buffer = op->call->buffer;
    buffer->free = op;
    if (!model_text(op->call->json, "stream", NULL)) {
        if (g_str_equal(buffer->space, "device") && !buffer->alloc)
            sync_streams(m, RULE_FREE_BLOCKS, op, true);
        return;
    }
    TwinOp *queued = buffer->free = model_op(m, live, op->call);
    queued->start = queued->end = model_event(m, queued);
    model_edge(m, RULE_CALL, op->called, queued->start);
    model_after_earlier_work(m, RULE_FREE_IN_STREAM, model_stream(m, live, op->call), queued->start);
    for (guint i = 0; i < buffer->also_after->len; i++)
        model_after_earlier_work(m, RULE_RECORD_STREAM, buffer->also_after->pdata[i], queued->start);
}

// Returns NULL if the batch is captured.
static TwinOp *submit(TwinModel *m, GPtrArray *batch, TwinEvent *called) {
    return model_capture(m, batch) ? NULL : model_enqueue(m, live, batch, called);
}

static TwinOp *submit_one(TwinModel *m, const TwinCall *call, TwinEvent *called) {
    GPtrArray *batch = model_list(m);
    g_ptr_array_add(batch, (void *)call);
    return submit(m, batch, called);
}

static void end_group(TwinModel *m, Thread *thread, TwinEvent *called) {
    for (int gpu = 0; gpu < m->ranks; gpu++) {
        GPtrArray *batch = model_list(m);
        for (guint i = 0; i < thread->held->len; i++)
            if (((TwinCall *)thread->held->pdata[i])->gpu == gpu)
                g_ptr_array_add(batch, thread->held->pdata[i]);
        if (batch->len)
            submit(m, batch, called);
    }
    g_ptr_array_set_size(thread->held, 0);
}

static const char *space_of(const TwinCall *call, int region) {
    return ((TwinRegion *)call->regions->pdata[region])->buffer->space;
}

bool model_is_staged(const TwinCall *call) {
    return model_is(call, "memcpy") && g_str_equal(space_of(call, 0), "pageable") &&
           g_str_equal(space_of(call, 1), "device");
}

static void copy(TwinModel *m, TwinOp *op) {
    const TwinCall *call = op->call;
    bool sync = model_flag(call->json, "sync");
    if (model_is_staged(call)) {
        TwinEvent *reading = model_event(m, op);
        model_edge(m, RULE_NONE, op->called, reading);
        if (sync)
            model_after_earlier_work(m, RULE_STAGING_WAITS, model_stream(m, live, call), reading);
        model_edge(m, RULE_NONE, reading, op->end);
        model_access(m, submit_one(m, call, op->end), "src", TWIN_READ, reading, op->end);
        return;
    }
    bool from_device = g_str_equal(space_of(call, 0), "device"), to_device = g_str_equal(space_of(call, 1), "device");
    bool waits = g_str_equal(space_of(call, 1), "pageable") || (!from_device && !to_device) ||
                 (sync && from_device != to_device);
    TwinOp *queued = submit_one(m, call, op->called);
    if (waits && queued)
        model_edge(m, RULE_COPY_WAITS, queued->end, op->end);
    m->result->capture |= waits && !queued;
}

static void make_call(TwinModel *m, Thread *thread, TwinOp *op) {
    const TwinCall *call = op->call;
    if (model_is(call, "host")) {
        model_access(m, op, "reads", TWIN_READ, op->start, op->end);
        model_access(m, op, "writes", TWIN_WRITE, op->start, op->end);
    } else if (model_is(call, "stream")) {
        model_stream(m, live, call)->blocking = model_flag(call->json, "blocking");
    } else if (model_is(call, "alloc")) {
        if (model_text(call->json, "stream", NULL))
            call->buffer->alloc = submit_one(m, call, op->called);
    } else if (model_is(call, "free")) {
        free_buffer(m, op);
    } else if (model_is(call, "record_stream")) {
        g_ptr_array_add(call->buffer->also_after, model_stream(m, live, call));
    } else if (model_is(call, "memcpy")) {
        copy(m, op);
    } else if (model_is(call, "stream_sync")) {
        sync_streams(m, RULE_STREAM_SYNC, op, false);
    } else if (model_is(call, "device_sync")) {
        sync_streams(m, RULE_DEVICE_SYNC, op, true);
    } else if (model_is(call, "event_sync")) {
        m->result->capture |= model_event_is_captured(m, call);
        model_await_record(m, live, RULE_EVENT_SYNC, op);
    } else if (model_is(call, "barrier notify await")) {
        g_ptr_array_add(m->pairing, op);
    } else if (model_is(call, "group_start")) {
        thread->group_depth++;
    } else if (model_is(call, "group_end")) {
        if (--thread->group_depth == 0)
            end_group(m, thread, op->called);
    } else if (model_is(call, "capture_begin")) {
        model_begin_capture(m, call);
    } else if (model_is(call, "capture_end")) {
        model_end_capture(m, call);
    } else if (model_is_nccl(call) && thread->group_depth > 0) {
        g_ptr_array_add(thread->held, (void *)call);
    } else {
        submit_one(m, call, op->called);
    }
}

void model_make_calls(TwinModel *m) {
    for (guint i = 0; i < m->calls->len; i++) {
        const TwinCall *call = m->calls->pdata[i];
        if (model_is(call, "view") || (model_is_nccl(call) && call->size == 0))
            continue;
        void **slot = model_slot(m, "thread %d %s", call->rank, model_text(call->json, "thread", "main"));
        if (!*slot) {
            *slot = model_alloc(m, sizeof(Thread));
            ((Thread *)*slot)->held = model_list(m);
        }
        // On the host, an op starts with its call and ends with its return.
        Thread *thread = *slot;
        TwinOp *op = model_op(m, live, call);
        op->called = op->start = model_event(m, op);
        op->end = model_event(m, op);
        model_edge(m, RULE_THREAD, thread->last, op->start);
        model_edge(m, RULE_NONE, op->start, op->end);
        op->start->is_queuing = op->end->is_queuing = !model_is(call, "host barrier notify await free");
        thread->last = op->end;
        make_call(m, thread, op);
    }
}
