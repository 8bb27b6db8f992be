// Order within a stream, and between the legacy stream and the blocking ones.
#include "sim/order/state.h"

Stream *stream_new(Stepper *stepper, uint32_t gpu, Name name) {
    Stream *stream = idmap_ensure(&stepper->devices[gpu].named, name, sizeof(Stream));
    Device *device = stream->device = &stepper->devices[gpu];
    stream->lane = lane_new(&stepper->graph.lanes, gpu);
    if (!device->streams) {
        device->streams = g_ptr_array_new();
        device->unfenced = g_ptr_array_new();
    }
    g_ptr_array_add(device->streams, stream);
    if (name == NAME_DEFAULT)
        device->legacy = stream;
    return stream;
}

void streams_clear(Stepper *stepper) {
    for (uint32_t gpu = 0; gpu < stepper->plan->ranks; gpu++) {
        g_clear_pointer(&stepper->devices[gpu].streams, g_ptr_array_unref);
        g_clear_pointer(&stepper->devices[gpu].unfenced, g_ptr_array_unref);
        idmap_clear(&stepper->devices[gpu].named, g_free);
    }
    g_free(stepper->devices);
}

static bool is_legacy(const Stream *stream) {
    return stream->device && stream->device->legacy == stream;
}

static void set_unfenced(Stream *stream, bool unfenced) {
    if (unfenced && !stream->unfenced)
        g_ptr_array_add(stream->device->unfenced, stream);
    else if (!unfenced && stream->unfenced)
        g_ptr_array_remove(stream->device->unfenced, stream);
    stream->unfenced = unfenced;
}

void stream_declare(Stream *stream, bool blocking) {
    stream->blocking = blocking && !is_legacy(stream);
    set_unfenced(stream, stream->blocking);
}

G_GNUC_NO_INLINE void stream_precede_across(Stepper *stepper, const Stream *stream, Point *point) {
    if (stream->blocking && stream->device->legacy)
        graph_after(&stepper->graph, stream->device->legacy->tail, point);
    for (uint32_t i = 0; is_legacy(stream) && i < stream->device->unfenced->len; i++)
        graph_after(&stepper->graph, ((Stream *)stream->device->unfenced->pdata[i])->tail, point);
}

void stream_precede(Stepper *stepper, const Stream *stream, Point *point) {
    graph_after(&stepper->graph, stream->tail, point);
    if (stream->blocking || is_legacy(stream))
        stream_precede_across(stepper, stream, point);
}

G_GNUC_NO_INLINE static void note_fences(Stream *stream) {
    if (stream->blocking)
        set_unfenced(stream, true);
    GPtrArray *fenced = is_legacy(stream) ? stream->device->unfenced : NULL;
    while (fenced && fenced->len)
        ((Stream *)g_ptr_array_steal_index_fast(fenced, fenced->len - 1))->unfenced = false;
}

void stream_advance(Stepper *stepper, Stream *stream, Node *node) {
    node_hold(&stepper->graph, &stream->tail, node);
    node_hold(&stepper->graph, &stream->kernel, NULL);
    if (stream->blocking || is_legacy(stream))
        note_fences(stream);
}

void stream_sync(Stepper *stepper, const Stream *stream, Point *point) {
    if (is_legacy(stream))
        stream_precede(stepper, stream, point);
    else
        graph_after(&stepper->graph, stream->tail, point);
}

void device_sync(Stepper *stepper, uint32_t gpu, Point *point) {
    const GPtrArray *streams = stepper->devices[gpu].streams;
    for (uint32_t i = 0; streams && i < streams->len; i++)
        graph_after(&stepper->graph, ((Stream *)streams->pdata[i])->tail, point);
}
