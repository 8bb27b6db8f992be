// Order within a stream, and between the legacy stream and the blocking ones.
#include "sim/order/state.h"

Stream *stream_new(Stepper *stepper, uint32_t gpu, Name name) {
    Stream *stream = idmap_ensure(&stepper->devices[gpu].named, name, sizeof(Stream));
    Device *device = stream->device = &stepper->devices[gpu];
    stream->chain = chain_new(&stepper->graph.chains, gpu);
    if (!device->streams) {
        device->streams = g_ptr_array_new();
        device->unfenced = g_ptr_array_new();
    }
    g_ptr_array_add(device->streams, stream);
    if (name == NAME_DEFAULT) {
        stream->kind = STREAM_LEGACY;
        device->legacy = stream;
    }
    return stream;
}

void streams_clear(Stepper *stepper) {
    for (uint32_t gpu = 0; gpu < stepper->plan->ranks; gpu++) {
        g_clear_pointer(&stepper->devices[gpu].streams, g_ptr_array_unref);
        g_clear_pointer(&stepper->devices[gpu].unfenced, g_ptr_array_unref);
        idmap_clear(&stepper->devices[gpu].named, g_free);
        idmap_clear(&stepper->devices[gpu].synced, g_free);
    }
    g_free(stepper->devices);
}

static void set_unfenced(Stream *stream, bool unfenced) {
    if (unfenced && !stream->unfenced)
        g_ptr_array_add(stream->device->unfenced, stream);
    else if (!unfenced && stream->unfenced)
        g_ptr_array_remove(stream->device->unfenced, stream);
    stream->unfenced = unfenced;
}

void stream_declare(Stream *stream, bool blocking) {
    if (stream->kind != STREAM_LEGACY)
        stream->kind = blocking ? STREAM_BLOCKING : STREAM_NON_BLOCKING;
    set_unfenced(stream, stream->kind == STREAM_BLOCKING);
}

G_GNUC_NO_INLINE void stream_precede_across(Stepper *stepper, const Stream *stream, Point *point) {
    if (stream_follows_implicitly(stream->kind, STREAM_LEGACY) && stream->device->legacy)
        graph_after(&stepper->graph, stream->device->legacy->tail, point);
    for (uint32_t i = 0; stream_follows_implicitly(stream->kind, STREAM_BLOCKING) && i < stream->device->unfenced->len;
         i++)
        graph_after(&stepper->graph, ((Stream *)stream->device->unfenced->pdata[i])->tail, point);
}

void stream_precede(Stepper *stepper, const Stream *stream, Point *point) {
    graph_after(&stepper->graph, stream->tail, point);
    if (stream->kind != STREAM_NON_BLOCKING)
        stream_precede_across(stepper, stream, point);
}

G_GNUC_NO_INLINE static void note_fences(Stream *stream) {
    if (stream->kind == STREAM_BLOCKING)
        set_unfenced(stream, true);
    GPtrArray *fenced = stream_follows_implicitly(stream->kind, STREAM_BLOCKING) ? stream->device->unfenced : NULL;
    while (fenced && fenced->len)
        ((Stream *)g_ptr_array_steal_index_fast(fenced, fenced->len - 1))->unfenced = false;
}

G_GNUC_NO_INLINE static void make_newest(Stream *stream) {
    Device *device = stream->device;
    stream->syncs = device->syncs;
    if (device->newest == stream)
        return;
    if (stream->newer)
        stream->newer->older = stream->older;
    if (stream->older)
        stream->older->newer = stream->newer;
    stream->newer = NULL;
    stream->older = device->newest;
    if (device->newest)
        device->newest->newer = stream;
    device->newest = stream;
}

void stream_advance(Stepper *stepper, Stream *stream, Node *node) {
    if (stream->device && (!stream->tail || stream->syncs != stream->device->syncs))
        make_newest(stream);
    node_hold(&stepper->graph, &stream->tail, node);
    node_hold(&stepper->graph, &stream->kernel, NULL);
    if (stream->kind != STREAM_NON_BLOCKING)
        note_fences(stream);
}

void stream_sync(Stepper *stepper, const Stream *stream, Point *point) {
    if (stream_sync_covers(stream->kind, STREAM_BLOCKING))
        stream_precede(stepper, stream, point);
    else
        graph_after(&stepper->graph, stream->tail, point);
}

// The thread has already waited for the streams that have had no op since it last did this.
void device_sync(Stepper *stepper, const Call *call) {
    Device *device = &stepper->devices[call->site.gpu];
    capture_forbid_sync(stepper, call, NULL);
    Point *end = &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end;
    uint64_t *synced = idmap_ensure(&device->synced, call->thread->index, sizeof *synced);
    for (const Stream *stream = device->newest; stream && stream->syncs >= *synced; stream = stream->older)
        graph_after(&stepper->graph, stream->tail, end);
    *synced = ++device->syncs;
}
