// What all calls have in common: finding their regions, and becoming a node of a stream or of a host thread.
#include "sim/order/state.h"

// Only the root reads a broadcast's `src`, and only the root writes a reduce's `dst`.
static bool is_touched(const Stepper *stepper, const Site *site, const Region *region) {
    OpKind kind = site->op->kind;
    bool roots =
        (kind == OP_BROADCAST && region->mode == MODE_READ) || (kind == OP_REDUCE && region->mode == MODE_WRITE);
    return !roots || plan_resolve(stepper->plan, site->op->peer, site->gpu) == site->gpu;
}

static bool holds_run(const Op *op, const Place *whole, const Place *part) {
    return !op->has_guess && part->bytes && whole->buffer == part->buffer && !whole->span.stride &&
           !part->span.stride && span_covers(&whole->span, &part->span);
}

// Adds what is left of a run on either side of `kept`.
static void add_around(Stepper *stepper, Call *call, const Region *region, Place place, Span kept) {
    const Span sides[] = {span_of_run(place.span.begin, kept.begin), span_of_run(kept.end, place.span.end)};
    for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
        place.span = sides[i];
        place.bytes = sides[i].end - sides[i].begin;
        if (place.bytes)
            footprint_add(&stepper->buffers, &call->footprint, call->site.op, region, &place);
    }
}

bool call_locate(Stepper *stepper, Call *call, Place ends[2], GError **error) {
    const Op *op = call->site.op;
    const StepperOptions *options = &stepper->options;
    if (op->kind == OP_KERNEL || op->kind == OP_HOST)
        return (options->checked && !options->footprints) ||
               buffers_locate_all(&stepper->buffers, &call->site, options->footprints ? &call->footprint : NULL,
                                  &call->early, error);
    if (op->kind == OP_MEMCPY || op->kind == OP_MEMSET)
        call->bytes = op->bytes;
    for (uint32_t i = 0; i < op->region_count; i++) {
        const Region *region = program_region(stepper->program, op, i);
        Place place;
        if (!buffers_locate(&stepper->buffers, &call->site, region, &place, error))
            return false;
        call->bytes = MAX(call->bytes, place.bytes);
        if (!is_touched(stepper, &call->site, region))
            continue;
        ends[region->mode] = place;
        if (options->footprints && op->keeps_src && region->mode == MODE_WRITE &&
            holds_run(op, &place, &ends[MODE_READ]))
            add_around(stepper, call, region, place, ends[MODE_READ].span);
        else if (options->footprints && op->kind != OP_MEMCPY)
            footprint_add(&stepper->buffers, &call->footprint, op, region, &place);
    }
    return true;
}

void call_drop(Stepper *stepper, Call *call) {
    footprint_release(&stepper->buffers, g_steal_pointer(&call->footprint));
    footprint_release(&stepper->buffers, g_steal_pointer(&call->early));
}

// A kernel's early reads start with the kernel before it, if that is the stream's previous op, and end with their own.
static Node *queue_early_reads(Stepper *stepper, Call *call, Node *kernel) {
    Graph *graph = &stepper->graph;
    const Stream *stream = call->stream;
    Node *early = node_new(graph, &call->site, ROLE_EARLY);
    early->site.early = true;
    early->kernel = kernel;
    kernel->follows_early = true;
    node_set_footprint(early, g_steal_pointer(&call->early), kernel->epoch);
    if (stepper->caches && early->footprint)
        caches_note_accesses(stepper, early);
    if (kernel->footprint && early->footprint) {
        kernel->footprint->early = early->footprint;
        early->footprint->rest = footprint_ref(kernel->footprint);
    }
    if (stream->kernel)
        graph_link(graph, &stream->kernel->start, &early->start, true);
    else
        graph_after(graph, stream->tail, &early->start);
    stream_precede_across(stepper, stream, &early->start);
    graph_link(graph, &early->start, &kernel->start, true);
    graph_link(graph, &kernel->end, &early->end, false);
    node_submit(graph, early, call->thread);
    return early;
}

Node *call_queue(Stepper *stepper, Call *call, Node *after) {
    Graph *graph = &stepper->graph;
    const Op *op = call->site.op;
    Node *node = node_new(graph, &call->site, ROLE_STREAM);
    node->bytes = call->bytes;
    node->priority = call->stream->priority;
    node->advances = call->footprint || call->early || op->kind == OP_ALLOC || op_is_value(op->kind);
    if (node->advances)
        node->epoch = chain_next(call->stream->chain);
    node_set_footprint(node, g_steal_pointer(&call->footprint), node->epoch);
    if (stepper->caches && node->footprint)
        caches_note_accesses(stepper, node);
    Node *early = stepper->plan->has_early_reads && op_has_early_reads(stepper->program, op)
                      ? queue_early_reads(stepper, call, node)
                      : NULL;
    stream_precede(stepper, call->stream, &node->start);
    stream_advance(stepper, call->stream, node);
    graph_after(graph, after, &node->start);
    if (op->kind == OP_KERNEL && stepper->plan->has_early_reads)
        node_hold(graph, &call->stream->kernel, early ? early : node);
    else if (op->kind == OP_MEMCPY)
        node->copy = call->copy;
    else if (op->kind == OP_SIGNAL || op->kind == OP_WAIT_SIGNAL || op_is_nccl(op->kind))
        match_join(stepper, node);
    node_submit(graph, node, early ? NULL : call->thread);
    return node;
}

Node *call_on_host(Stepper *stepper, const Call *call, Role role, Footprint *footprint) {
    Node *node = node_new(&stepper->graph, &call->site, role);
    node->site.on_host = true;
    node->bytes = call->bytes;
    node->advances = footprint || role == ROLE_FREE;
    if (node->advances)
        node->epoch = chain_next(call->thread->chain);
    node_set_footprint(node, footprint, node->epoch);
    node_submit(&stepper->graph, node, call->thread);
    return node;
}
