// Allocations, frees and copies: which of them wait for a stream, and which hold up the host.
#include "sim/order/state.h"

static bool refuse_captured(const Stepper *stepper, const Call *call, const char *what, GError **error) {
    return program_fail(stepper->program, call->site.op, error,
                        "stream `%s` is capturing, and a graph cannot hold %s; move this line out of the capture",
                        program_show(stepper->program, call->site.op->stream), what);
}

bool memory_alloc(Stepper *stepper, Call *call, GError **error) {
    Buffer *buffer = buffers_define(&stepper->buffers, &call->site, error);
    if (!buffer || call->site.op->kind == OP_VIEW || !call->site.op->has_stream)
        return buffer;
    if (call->stream->capture)
        return refuse_captured(stepper, call, "an `alloc`", error);
    capture_note_legacy(stepper, call);
    call_queue(stepper, call, NULL)->buffer = buffer_ref(buffer);
    return true;
}

bool memory_free(Stepper *stepper, const Call *call, GError **error) {
    const Op *op = call->site.op;
    Buffer *buffer = buffers_find(&stepper->buffers, &call->site, true, error);
    if (!buffer)
        return false;
    if (buffer->freed_on)
        return program_fail(stepper->program, op, error,
                            "`%s` was already freed on line %u%s; remove one `free`, or allocate it again between them",
                            program_show(stepper->program, op->object), buffer->freed_on,
                            buffer->freed_on == op->line ? ", in an earlier iteration or by another rank" : "");
    if (op->has_stream && call->stream->capture)
        return refuse_captured(stepper, call, "a `free`", error);
    buffer->freed_on = op->line;
    if (!op->has_stream) {
        if (buffer->alloc.op->space == SPACE_DEVICE && !buffer->alloc.op->has_stream)
            device_sync(stepper, call);
        call_on_host(stepper, call, ROLE_FREE, NULL)->buffer = buffer_ref(buffer);
        return true;
    }
    Node *node = node_new(&stepper->graph, &call->site, ROLE_FREE);
    node->buffer = buffer_ref(buffer);
    stream_precede(stepper, call->stream, &node->start);
    const Stream *stream = NULL;
    for (size_t at = 0; (stream = idmap_next(&buffer->streams, &at));)
        stream_precede(stepper, stream, &node->start);
    node_submit(&stepper->graph, node, call->thread);
    return true;
}

bool memory_record_stream(Stepper *stepper, const Call *call, GError **error) {
    Buffer *buffer = buffers_find(&stepper->buffers, &call->site, false, error);
    if (buffer)
        idmap_put(&buffer->streams, call->stream->chain->key, call->stream);
    return buffer;
}

static void warn_of_sizes(Stepper *stepper, const Call *call, const Place ends[2]) {
    Finding *warning = findings_note(stepper->findings, WARNING_COPY_SIZES, REASON_COPY_SIZES, &call->site, NULL);
    for (Mode mode = MODE_READ; warning && mode <= MODE_WRITE; mode++)
        warning->copy_bytes[mode] = ends[mode].bytes;
}

// The host's side of a copy with no regions is pinned, and its peer is the next GPU.
static Copy bare_copy(const Stepper *stepper, const Site *site) {
    Direction direction = site->op->direction;
    return (Copy){site->gpu, direction == COPY_TO_DEVICE || direction == COPY_IN_HOST ? SPACE_PINNED : SPACE_DEVICE,
                  (site->gpu + (direction == COPY_TO_PEER)) % stepper->plan->ranks,
                  direction == COPY_TO_HOST || direction == COPY_IN_HOST ? SPACE_PINNED : SPACE_DEVICE};
}

static Copy copy_between(const Place ends[2]) {
    const Site *from = &ends[MODE_READ].buffer->alloc, *to = &ends[MODE_WRITE].buffer->alloc;
    return (Copy){from->gpu, from->op->space, to->gpu, to->op->space};
}

bool memory_copy(Stepper *stepper, Call *call, GError **error) {
    const Op *op = call->site.op;
    Place ends[2] = {0};
    if (!call_locate(stepper, call, ends, error))
        return false;
    if (ends[MODE_READ].bytes != ends[MODE_WRITE].bytes && !op->has_guess)
        warn_of_sizes(stepper, call, ends);
    Copy copy = call->copy = op->region_count ? copy_between(ends) : bare_copy(stepper, &call->site);
    if (call->stream->capture && (copy.from_space == SPACE_PAGEABLE || copy.to_space == SPACE_PAGEABLE))
        return refuse_captured(stepper, call, "a copy of pageable memory", error);

    CopyRule rule = copy_rule(copy.from_space, copy.to_space, op->sync);
    Footprint *staging = NULL;
    if (stepper->options.footprints && op->region_count) {
        footprint_add(&stepper->buffers, rule.staged ? &staging : &call->footprint, op,
                      program_region(stepper->program, op, 0), &ends[MODE_READ]);
        footprint_add(&stepper->buffers, &call->footprint, op, program_region(stepper->program, op, 1),
                      &ends[MODE_WRITE]);
    }
    if (rule.waits_after)
        capture_forbid_sync(stepper, call, call->stream);
    if (capture_calls(stepper, call, 1))
        return true;
    if (rule.waits_before)
        stream_precede(stepper, call->stream, &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end);
    if (rule.staged)
        call_on_host(stepper, call, ROLE_HOST, staging);
    Node *node = call_queue(stepper, call, NULL);
    if (rule.waits_after)
        graph_after(&stepper->graph, node, &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end);
    return true;
}
