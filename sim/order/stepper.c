#include "sim/base/text.h"
#include "sim/order/state.h"

Stepper *stepper_new(const Plan *plan, const StepperOptions *options, Findings *findings, GError **error) {
    g_autoptr(Stepper) stepper = g_new0(Stepper, 1);
    stepper->plan = plan;
    stepper->program = plan->program;
    stepper->options = *options;
    stepper->findings = findings;
    if (options->doing)
        stepper->meter = meter_begin(plan->program->progress, options->doing, "ops", plan->op_count);
    cursors_init(&stepper->cursors, plan);
    stepper->graph = (Graph){.buffers = &stepper->buffers,
                             .timeless = !options->clocks,
                             .unlinked = options->census,
                             .unfinished_by_rank = g_new0(uint32_t, plan->ranks)};
    chains_init(&stepper->graph.chains, plan, options->exact_homes);
    stepper->threads = g_new0(Thread, plan->threads->len);
    stepper->first_thread = g_new0(uint32_t, plan->ranks);
    for (uint32_t i = plan->threads->len; i--;) {
        uint32_t rank = g_array_index(plan->threads, PlannedThread, i).rank;
        stepper->threads[i] = (Thread){.chain = chain_new(&stepper->graph.chains, rank), .index = i};
        stepper->first_thread[rank] = i;
    }
    stepper->devices = g_new0(Device, plan->ranks);
    stepper->groups = g_new0(Group, plan->threads->len);
    stepper->comm_order = comm_order_new(plan, !options->census && !options->checked);
    stepper->call_order = call_order_new(stepper);
    stepper->caches = caches_new(stepper);
    stepper->captures = g_ptr_array_new();
    stepper->orderings_met = g_new0(bool, options->orderings ? options->orderings->len : 0);
    return buffers_init(&stepper->buffers, plan, options->retire, options->context, error) ? g_steal_pointer(&stepper)
                                                                                           : NULL;
}

void stepper_free(Stepper *stepper) {
    if (!stepper)
        return;
    call_order_free(stepper->call_order);
    caches_free(stepper);
    captures_clear(stepper);
    groups_clear(stepper);
    comm_order_free(stepper->comm_order);
    matches_clear(stepper);
    events_clear(stepper);
    values_clear(stepper);
    streams_clear(stepper);
    graph_clear(&stepper->graph);
    buffers_clear(&stepper->buffers);
    cursors_clear(&stepper->cursors);
    for (uint32_t i = 0; i < stepper->plan->threads->len; i++)
        clock_unref(stepper->threads[i].clock);
    g_free(stepper->threads);
    g_free(stepper->first_thread);
    g_free(stepper);
}

const Buffers *stepper_buffers(const Stepper *stepper) {
    return &stepper->buffers;
}

Graph *stepper_graph(Stepper *stepper) {
    return &stepper->graph;
}

const Cursors *stepper_cursors(const Stepper *stepper) {
    return &stepper->cursors;
}

const Thread *stepper_thread(const Stepper *stepper, uint32_t index) {
    return &stepper->threads[index];
}

static Thread *find_thread(Stepper *stepper, uint32_t rank, Name name) {
    uint32_t index = stepper->first_thread[rank];
    if (g_array_index(stepper->plan->threads, PlannedThread, index).name != name)
        index = plan_thread(stepper->plan, rank, name);
    return &stepper->threads[index];
}

static bool queue_work(Stepper *stepper, Call *call, GError **error) {
    Place ends[2];
    if (!call_locate(stepper, call, ends, error))
        return false;
    if (call->site.op->breaks_capture)
        capture_forbid_call(stepper, call);
    if (call->site.op->kind == OP_HOST)
        call_on_host(stepper, call, ROLE_HOST, g_steal_pointer(&call->footprint));
    else if (!stepper->captures->len || !capture_calls(stepper, call, 1))
        call_queue(stepper, call, NULL);
    return true;
}

static bool make_call(Stepper *stepper, Call *call, GError **error) {
    const Op *op = call->site.op;
    switch ((OpKind)op->kind) {
    case OP_ALLOC:
    case OP_VIEW:
        return memory_alloc(stepper, call, error);
    case OP_FREE:
        return memory_free(stepper, call, error);
    case OP_RECORD_STREAM:
        return memory_record_stream(stepper, call, error);
    case OP_CACHE_ALLOC:
    case OP_CACHE_FREE:
        return cache_call(stepper, call, error);
    case OP_MEMCPY:
        return memory_copy(stepper, call, error);
    case OP_KERNEL:
    case OP_MEMSET:
    case OP_HOST:
    case OP_SIGNAL:
    case OP_WAIT_SIGNAL:
    case OP_WRITE_VALUE:
    case OP_WAIT_VALUE:
        return queue_work(stepper, call, error);
    case OP_STREAM:
        stream_declare(stepper, call->stream, op->blocking);
        call->stream->priority = (int8_t)CLAMP(op->value, INT8_MIN, INT8_MAX);
        return true;
    case OP_RECORD:
        return event_record(stepper, call, error);
    case OP_WAIT:
    case OP_EVENT_SYNC:
        event_wait(stepper, call);
        return true;
    case OP_STREAM_SYNC:
        capture_forbid_sync(stepper, call, call->stream);
        stream_sync(stepper, call->stream, &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end);
        return true;
    case OP_DEVICE_SYNC:
        if (op->comm_only)
            return nccl_drain(stepper, call, error);
        device_sync(stepper, call);
        return true;
    case OP_BARRIER:
    case OP_NOTIFY:
    case OP_AWAIT:
        if (op->kind == OP_BARRIER && !members_check(stepper, &call->site, error))
            return false;
        match_join(stepper, call_on_host(stepper, call, ROLE_BLOCK, NULL));
        return true;
    case OP_GROUP_START:
    case OP_GROUP_END:
        return group_call(stepper, call, error);
    case OP_CAPTURE_BEGIN:
        return capture_begin(stepper, call, error);
    case OP_CAPTURE_END:
        return capture_end(stepper, call, error);
    case OP_GRAPH_LAUNCH:
        return graph_launch(stepper, call, error);
    default:
        return nccl_call(stepper, call, error);
    }
}

bool stepper_foresee(Stepper *stepper, const Site *site, GError **error) {
    stepper->buffers.keeps_meanings = true;
    return (site->op->kind != OP_ALLOC && site->op->kind != OP_VIEW) || buffers_define(&stepper->buffers, site, error);
}

bool stepper_call(Stepper *stepper, const Site *site, GError **error) {
    const Op *op = site->op;
    Call call = {.site = *site,
                 .thread = find_thread(stepper, site->rank, op->thread),
                 .stream = stream_find(stepper, site->gpu, op->stream)};
    if (stepper->call_order)
        call_order_note(stepper, &call);
    bool made = make_call(stepper, &call, error);
    if (call.footprint || call.early)
        call_drop(stepper, &call);
    if (made && stepper->graph.unfinished + stepper->kept_calls > MAX_OPS_IN_FLIGHT)
        return program_fail(stepper->program, op, error,
                            "more than the limit of %s ops are unfinished at once; interleave the ranks and threads in "
                            "lock-step, or shorten the trace",
                            text_count(MAX_OPS_IN_FLIGHT).text);
    meter_count(&stepper->meter);
    return made;
}

bool stepper_read(Stepper *stepper, uint32_t index, GError **error) {
    Cursor *cursor = &stepper->cursors.all[index];
    uint32_t groups = stepper->open_groups;
    do {
        Site site = cursor_site(stepper->plan, cursor);
        if (!stepper_call(stepper, &site, error))
            return false;
        cursor_advance(&stepper->cursors, cursor);
    } while (stepper->open_groups > groups && cursor->op);
    return true;
}

void stepper_skip_steady(Stepper *stepper, uint32_t cursor, const bool *steady) {
    enum { ITERATIONS_READ = 2 }; // the first may differ from the rest, and the second stands for them
    Cursor *own = &stepper->cursors.all[cursor];
    for (uint32_t index = own->op ? own->op->loop : 0; index; index = program_loop(stepper->program, index)->parent) {
        const Loop *loop = program_loop(stepper->program, index);
        if (steady[index] && cursor_iteration(own, loop) == ITERATIONS_READ)
            cursor_skip(own, loop, loop->count - ITERATIONS_READ - 1);
    }
}

void stepper_take(Stepper *stepper, Step step) {
    OpKind kind = step.node->site.op->kind;
    if (step.phase == PHASE_CALL && (kind == OP_RECORD || kind == OP_WAIT || kind == OP_EVENT_SYNC) && step.node->event)
        event_called(stepper, step.node);
    if (step.phase == PHASE_START && step.node->first_use)
        caches_first_use(stepper, step.node);
    if (step.phase == PHASE_START && op_is_value(kind) && !stepper->options.census)
        value_started(stepper, step.node);
    if (step.phase == PHASE_END && kind == OP_WRITE_VALUE)
        value_written(stepper, step.node);
    else
        graph_take(&stepper->graph, step);
}

bool stepper_knows(Stepper *stepper, const Clock *clock, Epoch epoch) {
    Order order = clock_order(clock, epoch);
    if (order == ORDER_IN_DOUBT && stepper->options.doubted_homes)
        stepper->options.doubted_homes[chain_home(epoch.chain)] = true;
    return order == ORDER_CERTAIN;
}

void stepper_give_up(Stepper *stepper) {
    values_finish(stepper, false);
    if (stepper->options.choices)
        stepper->options.choices->lost = true;
}

bool stepper_finish(Stepper *stepper, GError **error) {
    if (values_finish(stepper, true))
        events_finish(stepper);
    matches_finish(stepper);
    return groups_finish(stepper, error) && captures_finish(stepper, error);
}
