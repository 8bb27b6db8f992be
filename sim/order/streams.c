// Order within a stream, between the legacy stream and the blocking ones, and for a host that waits for many streams.
#include "sim/order/state.h"

// A host waits for up to so many streams directly.
enum { FEW_STREAMS = 8 };

Stream *stream_new(Stepper *stepper, uint32_t gpu, Name name) {
    Stream *stream = idmap_ensure(&stepper->devices[gpu].named, name, sizeof(Stream));
    Device *device = stream->device = &stepper->devices[gpu];
    stream->chain = chain_new(&stepper->graph.chains, gpu);
    if (!device->streams) {
        device->streams = g_ptr_array_new();
        for (TailsKind kind = 0; kind < TAILS_COUNT; kind++)
            device->tails[kind].recent = g_ptr_array_new();
    }
    g_ptr_array_add(device->streams, stream);
    if (name == NAME_DEFAULT) {
        stream->kind = STREAM_LEGACY;
        device->legacy = stream;
    }
    return stream;
}

void streams_clear(Stepper *stepper) {
    for (Device *device = stepper->devices; device < stepper->devices + stepper->plan->ranks; device++) {
        g_clear_pointer(&device->streams, g_ptr_array_unref);
        for (TailsKind kind = 0; kind < TAILS_COUNT; kind++)
            g_clear_pointer(&device->tails[kind].recent, g_ptr_array_unref);
        idmap_clear(&device->named, g_free);
    }
    g_free(stepper->devices);
}

static void tails_add(Stream *stream, TailsKind kind) {
    if (!stream->recent[kind])
        g_ptr_array_add(stream->device->tails[kind].recent, stream);
    stream->recent[kind] = true;
}

// Lets `node`, which may be NULL, stand for them all.
static void tails_reset(Stepper *stepper, Device *device, TailsKind kind, Node *node) {
    Tails *tails = &device->tails[kind];
    while (tails->recent->len)
        ((Stream *)g_ptr_array_steal_index_fast(tails->recent, tails->recent->len - 1))->recent[kind] = false;
    node_hold(&stepper->graph, &tails->older, node);
}

static void tails_precede(Stepper *stepper, const Tails *tails, Point *point) {
    graph_after(&stepper->graph, tails->older, point);
    for (uint32_t i = 0; i < tails->recent->len; i++)
        graph_after(&stepper->graph, ((Stream *)tails->recent->pdata[i])->tail, point);
}

// Before the host waits at `site`: joins many streams into one node, so that the next wait need not visit them again.
static void tails_gather(Stepper *stepper, Device *device, TailsKind kind, const Site *site) {
    if (device->tails[kind].recent->len <= FEW_STREAMS)
        return;
    Node *join = node_new(&stepper->graph, site, ROLE_GLUE);
    join->site.on_host = false;
    tails_precede(stepper, &device->tails[kind], &join->start);
    tails_reset(stepper, device, kind, join);
    node_submit(&stepper->graph, join, NULL);
}

// Takes a stream that is no longer blocking out of the blocking ones.
static void leave_blocking(Stepper *stepper, Stream *stream) {
    Device *device = stream->device;
    if (!device->tails[TAILS_BLOCKING].older) {
        g_ptr_array_remove(device->tails[TAILS_BLOCKING].recent, stream);
        stream->recent[TAILS_BLOCKING] = false;
        return;
    }
    tails_reset(stepper, device, TAILS_BLOCKING, NULL);
    for (uint32_t i = 0; i < device->streams->len; i++)
        if (((Stream *)device->streams->pdata[i])->kind == STREAM_BLOCKING)
            tails_add(device->streams->pdata[i], TAILS_BLOCKING);
}

void stream_declare(Stepper *stepper, Stream *stream, bool blocking) {
    if (stream->kind == STREAM_LEGACY || blocking == (stream->kind == STREAM_BLOCKING))
        return;
    stream->kind = blocking ? STREAM_BLOCKING : STREAM_NON_BLOCKING;
    if (blocking)
        tails_add(stream, TAILS_BLOCKING);
    else
        leave_blocking(stepper, stream);
}

G_GNUC_NO_INLINE void stream_precede_across(Stepper *stepper, const Stream *stream, Point *point) {
    if (stream_follows_implicitly(stream->kind, STREAM_LEGACY) && stream->device->legacy)
        graph_after(&stepper->graph, stream->device->legacy->tail, point);
    if (stream_follows_implicitly(stream->kind, STREAM_BLOCKING))
        tails_precede(stepper, &stream->device->tails[TAILS_BLOCKING], point);
}

void stream_precede(Stepper *stepper, const Stream *stream, Point *point) {
    graph_after(&stepper->graph, stream->tail, point);
    if (stream->kind != STREAM_NON_BLOCKING)
        stream_precede_across(stepper, stream, point);
}

G_GNUC_NO_INLINE static void note_implicit_order(Stepper *stepper, Stream *stream) {
    if (stream->kind == STREAM_BLOCKING)
        tails_add(stream, TAILS_BLOCKING);
    else
        tails_reset(stepper, stream->device, TAILS_BLOCKING, NULL);
}

void stream_advance(Stepper *stepper, Stream *stream, Node *node) {
    if (stream->device)
        tails_add(stream, TAILS_ALL);
    node_hold(&stepper->graph, &stream->tail, node);
    node_hold(&stepper->graph, &stream->kernel, NULL);
    if (stream->device && stream->kind != STREAM_NON_BLOCKING)
        note_implicit_order(stepper, stream);
}

void stream_sync(Stepper *stepper, const Stream *stream, Point *point) {
    graph_after(&stepper->graph, stream->tail, point);
    if (!stream_sync_covers(stream->kind, STREAM_BLOCKING))
        return;
    tails_gather(stepper, stream->device, TAILS_BLOCKING, &point_node(point)->site);
    stream_precede_across(stepper, stream, point);
}

void device_sync(Stepper *stepper, const Call *call) {
    Device *device = &stepper->devices[call->site.gpu];
    capture_forbid_sync(stepper, call, NULL);
    tails_gather(stepper, device, TAILS_ALL, &call->site);
    tails_precede(stepper, &device->tails[TAILS_ALL], &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end);
}
