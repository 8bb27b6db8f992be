// Small copies and memsets are carried out, since programs pass sizes and pickles through the device. Large ones are
// only recorded, so that they touch no page.
#include "copies.h"

#include "capture.h"
#include "mail.h"
#include "ordinals.h"
#include "regions.h"
#include "values.h"
#include "xla.h"

enum { MOST_MOVED_BYTES = 1 << 20, KIND_BY_ADDRESS = 4 };

// Of the call. The last two are cudaMemcpyPeer, and a copy whose source the host has read already.
typedef enum { ASYNCHRONOUS, SYNCHRONOUS, PEER, STAGED } Form;

// One side of a copy, in the buffer that the log has for it.
typedef struct {
    Range range;
    Allocation buffer;
    Space space;
} Side;

static bool is_in_graph(const Stream *stream) {
    return stream->capture || call_is_diverted();
}

// Pageable memory that nobody has named is touched only during the call, so one stand-in buffer serves a thread's
// reads, and another its writes.
static Side unknown_side(Range range, const Stream *stream, bool written) {
    static _Thread_local Allocation scratch[2];
    Allocation *buffer = &scratch[written];
    uint64_t bytes = range.bytes * range.count;
    if (buffer->bytes < bytes || buffer->gpu != stream->place.gpu) {
        *buffer = (Allocation){.bytes = bytes, .gpu = stream->place.gpu, .space = SPACE_PAGEABLE};
        memory_announce(buffer);
    }
    return (Side){{.bytes = bytes}, *buffer, SPACE_PAGEABLE};
}

static bool fits(Range range) {
    const Allocation *allocation = memory_find((const void *)range.address);
    if (allocation && allocation->space != SPACE_PAGEABLE)
        return range_fits(range, allocation);
    return range_reach(range) < UINT64_C(1) << 47;
}

// A graph touches pageable memory long after the call, so that becomes a buffer.
static Side side_of(Range range, const Stream *stream, bool written) {
    Allocation *allocation = memory_find((const void *)range.address);
    if (!allocation || !range_fits(range, allocation)) {
        if (!is_in_graph(stream))
            return unknown_side(range, stream, written);
        allocation = memory_borrow((const void *)range.address, range_reach(range), SPACE_PAGEABLE, stream->place.gpu);
        memory_announce(allocation);
    }
    return (Side){range, *allocation, allocation->space == SPACE_MANAGED ? SPACE_DEVICE : allocation->space};
}

// In a graph no copy involves the host. A trace's copy between host buffers, or of pageable memory, always does, so
// there it is a kernel.
static void write_copy(const Side *from, const Side *to, Stream *stream, bool sync) {
    TEXT fields = {0};
    CopyRule rule = copy_rule(from->space, to->space, false);
    if (is_in_graph(stream) && (rule.staged || rule.waits_after)) {
        region_add_list(&fields, "reads", from->range, &from->buffer);
        region_add_list(&fields, "writes", to->range, &to->buffer);
        cost_add(&fields, &(SkewWork){.mem_bytes = 2 * (double)range_reach(to->range)});
        stream_call(stream, "kernel", "copy of host memory", &fields);
        return;
    }
    region_add(&fields, "src", from->range, &from->buffer);
    region_add(&fields, "dst", to->range, &to->buffer);
    text_add(&fields, "%s", sync ? ",\"sync\":true" : "");
    stream_call(stream, "memcpy", NULL, &fields);
}

static bool is_own_device_memory(const Side *side) {
    return side->buffer.space == SPACE_DEVICE && !side->buffer.borrowed;
}

// CUDA serialises a copy between two devices in the legacy stream with the work of both. That of their legacy streams
// is what a trace can say.
static void write_copy_in_order(const Side *from, const Side *to, Stream *stream, Form form) {
    bool crosses = is_own_device_memory(from) && is_own_device_memory(to) && from->buffer.gpu != to->buffer.gpu;
    bool serialises = form == PEER || (form == SYNCHRONOUS && stream->kind == STREAM_LEGACY && crosses);
    const int gpus[] = {from->buffer.gpu, to->buffer.gpu};
    for (size_t i = 0; serialises && i < COUNT(gpus); i++)
        stream_follow(stream, stream_on(NULL, gpus[i]));
    write_copy(from, to, stream, form == SYNCHRONOUS || form == PEER);
    for (size_t i = 0; serialises && i < COUNT(gpus); i++)
        stream_follow(stream_on(NULL, gpus[i]), stream);
}

static Range range_of(Rows rows, size_t width, size_t height) {
    return (Range){.address = (uintptr_t)rows.address,
                   .bytes = width,
                   .count = height,
                   .stride = rows.pitch,
                   .name = scope_name_of(rows.address)};
}

static int copy(Rows to, Rows from, size_t width, size_t height, Stream *stream, Form form) {
    bool sync = form == SYNCHRONOUS || form == PEER;
    Range source = range_of(from, width, height), target = range_of(to, width, height);
    if (!stream)
        return fault(INVALID_HANDLE);
    if (!width || !height)
        return SUCCESS;
    if (!to.address || !from.address || !fits(source) || !fits(target) || width > to.pitch || width > from.pitch)
        return fault(INVALID_VALUE);
    Side read = (form == STAGED ? unknown_side : side_of)(source, stream, false),
         written = side_of(target, stream, true);
    Space from_space = read.space, to_space = written.space;
    write_copy_in_order(&read, &written, stream, form);
    if (stream->capture) {
        capture_latest_node(stream)->type = NODE_MEMCPY;
        capture_latest_node(stream)->copy = box_of_rows(to, from, width, height);
    }
    if (stream->capture && sync)
        capture_break(stream, "cudaMemcpy");
    if (is_in_graph(stream) || from_space == SPACE_DEVICE)
        values_note_unknown_write(target, "memcpy", is_in_graph(stream));
    if (is_in_graph(stream))
        return SUCCESS;
    CopyRule rule = copy_rule(from_space, to_space, sync);
    if (rule.waits_before || rule.waits_after)
        stream_finish(stream);
    mail_settle(from.address, range_reach(source));
    mail_cancel(to.address, range_reach(target));
    bool moved = width * height <= MOST_MOVED_BYTES;
    for (size_t row = 0; moved && row < height; row++)
        memmove((char *)to.address + row * to.pitch, (char *)from.address + row * from.pitch, width);
    // An op that reads back what its own kernel was to compute, such as a count, must not get what the memory held
    // before.
    if (moved && height == 1 && from_space == SPACE_DEVICE && to_space != SPACE_DEVICE && scope_launches())
        memset(to.address, 0, width);
    if (from_space == SPACE_DEVICE && to_space != SPACE_DEVICE)
        xla_choose_path(to.address, width, stream->place.gpu);
    if (from_space != SPACE_DEVICE)
        values_note_overwrite(stream, to.address, range_reach(target));
    return SUCCESS;
}

int copy_rows(Rows to, Rows from, size_t width, size_t height, Stream *stream, bool sync) {
    return copy(to, from, width, height, stream, sync ? SYNCHRONOUS : ASYNCHRONOUS);
}

int copy_staged(void *to, const void *from, size_t bytes, Stream *stream) {
    return copy((Rows){to, bytes}, (Rows){(void *)from, bytes}, bytes, 1, stream, STAGED);
}

int copy_bytes(void *to, const void *from, size_t bytes, Stream *stream, bool sync) {
    return copy_rows((Rows){to, bytes}, (Rows){(void *)from, bytes}, bytes, 1, stream, sync);
}

static Rows plane_of(const struct CopySide *side, size_t plane) {
    size_t row = (side->z + plane) * side->height + side->y;
    return (Rows){(char *)side->rows.address + row * side->rows.pitch + side->x, MAX(side->rows.pitch, side->width)};
}

static int copy_planes(const Copy3D *box, Stream *stream, Form form) {
    if (box->from.array || box->to.array)
        return session_refuse("copies of CUDA arrays");
    int status = SUCCESS;
    for (size_t plane = 0; plane < box->depth && status == SUCCESS; plane++) {
        status = copy(plane_of(&box->to, plane), plane_of(&box->from, plane), box->width, box->height, stream, form);
        if (status == SUCCESS && stream->capture && box->width && box->height) {
            capture_latest_node(stream)->copy = *box;
            stream->continues = true;
        }
    }
    if (stream)
        stream->continues = false;
    return status;
}

int copy_box(const Copy3D *box, Stream *stream, bool sync) {
    return copy_planes(box, stream, sync ? SYNCHRONOUS : ASYNCHRONOUS);
}

Copy3D box_of_rows(Rows to, Rows from, size_t width, size_t height) {
    return (Copy3D){{.rows = from, width, height}, {.rows = to, width, height}, width, height, 1, KIND_BY_ADDRESS};
}

static struct CopySide side_of_driver(const struct DriverCopySide *side, size_t width) {
    enum { HOST = 1, ARRAY = 3 };
    Rows rows = {side->memory_type == HOST ? side->host : side->device, side->pitch};
    return (struct CopySide){
        side->memory_type == ARRAY ? side->array : NULL, side->x, side->y, side->z, rows, width, side->height};
}

Copy3D box_of_driver(const DriverCopy3D *box) {
    return (Copy3D){side_of_driver(&box->from, box->width),
                    side_of_driver(&box->to, box->width),
                    box->width,
                    box->height,
                    box->depth,
                    KIND_BY_ADDRESS};
}

int fill_rows(Rows to, uint32_t value, size_t element_bytes, size_t width, size_t height, Stream *stream) {
    Range range = range_of(to, width * element_bytes, height);
    const Allocation *allocation = memory_find(to.address);
    if (!stream)
        return fault(INVALID_HANDLE);
    if (!range.bytes || !height)
        return SUCCESS;
    if (!allocation || !range_fits(range, allocation) || element_bytes > sizeof value)
        return fault(INVALID_VALUE);
    TEXT fields = {0};
    region_add(&fields, "dst", range, allocation);
    stream_call(stream, "memset", NULL, &fields);
    if (stream->capture)
        capture_latest_node(stream)->fill = (FillNode){to, value, (uint32_t)element_bytes, width, height};
    if (is_in_graph(stream)) {
        values_note_unknown_write(range, "memset", true);
        return SUCCESS;
    }
    mail_cancel(to.address, range_reach(range));
    if (!value && height == 1 && !allocation->borrowed)
        memory_zero(to.address, range.bytes);
    else
        for (size_t i = 0; range.bytes * height <= MOST_MOVED_BYTES && i < width * height; i++)
            memcpy((char *)to.address + i / width * to.pitch + i % width * element_bytes, &value, element_bytes);
    values_note_overwrite(stream, to.address, range_reach(range));
    return SUCCESS;
}

// A memset that is not asynchronous by name holds up the host only if its target is pinned.
static int finish_fill(int status, const void *address, Stream *stream) {
    const Allocation *allocation = memory_find(address);
    if (status == SUCCESS && allocation && allocation->space == SPACE_PINNED)
        stream_synchronize(stream, "cudaMemset");
    return status;
}

// Every address tells its own space, so no call needs its `kind` or its devices.
#define COPY(sync) copy_bytes(to, from, bytes, stream_of(stream), sync)
#define COPY_2D(sync) copy_rows((Rows){to, to_pitch}, (Rows){from, from_pitch}, width, height, stream_of(stream), sync)
#define FILL(element_bytes) fill_rows((Rows){to, 0}, value, element_bytes, count, 1, stream_of(stream))
#define FILL_2D fill_rows((Rows){to, pitch}, value, 1, width, height, stream_of(stream))
#define FINISHED(fill) finish_fill(fill, to, stream_of(stream))

DEFAULT_STREAM_API(cudaMemcpy, COPY(true), void *to, const void *from, size_t bytes, UNUSED int kind)
STREAM_API(cudaMemcpyAsync, COPY(false), void *to, const void *from, size_t bytes, UNUSED int kind, Handle stream)
STREAM_API(cudaMemcpyPeerAsync, COPY(false), void *to, UNUSED int to_device, const void *from, UNUSED int from_device,
           size_t bytes, Handle stream)
DEFAULT_STREAM_API(cudaMemcpy2D, COPY_2D(true), void *to, size_t to_pitch, void *from, size_t from_pitch, size_t width,
                   size_t height, UNUSED int kind)
STREAM_API(cudaMemcpy2DAsync, COPY_2D(false), void *to, size_t to_pitch, void *from, size_t from_pitch, size_t width,
           size_t height, UNUSED int kind, Handle stream)
DEFAULT_STREAM_API(cudaMemcpy3D, copy_box(box, stream_of(stream), true), const Copy3D *box)
STREAM_API(cudaMemcpy3DAsync, copy_box(box, stream_of(stream), false), const Copy3D *box, Handle stream)
DEFAULT_STREAM_API(cudaMemset, FINISHED(FILL(1)), void *to, uint32_t value, size_t count)
STREAM_API(cudaMemsetAsync, FILL(1), void *to, uint32_t value, size_t count, Handle stream)
DEFAULT_STREAM_API(cudaMemset2D, FINISHED(FILL_2D), void *to, size_t pitch, uint32_t value, size_t width, size_t height)
STREAM_API(cudaMemset2DAsync, FILL_2D, void *to, size_t pitch, uint32_t value, size_t width, size_t height,
           Handle stream)

#define DRIVER_COPIES(sync, async)                                                                                     \
    DEFAULT_STREAM_API(sync, COPY(true), void *to, const void *from, size_t bytes)                                     \
    STREAM_API(async, COPY(false), void *to, const void *from, size_t bytes, Handle stream)
DRIVER_COPIES(cuMemcpy, cuMemcpyAsync)
DRIVER_COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2)
DRIVER_COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2)
DRIVER_COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2)
STREAM_API(cuMemcpyPeerAsync, COPY(false), void *to, UNUSED void *to_context, const void *from,
           UNUSED void *from_context, size_t bytes, Handle stream)

#define DRIVER_FILLS(bits)                                                                                             \
    DEFAULT_STREAM_API(cuMemsetD##bits##_v2, FINISHED(FILL((bits) / 8)), void *to, uint##bits##_t value, size_t count) \
    STREAM_API(cuMemsetD##bits##Async, FILL((bits) / 8), void *to, uint##bits##_t value, size_t count, Handle stream)
DRIVER_FILLS(8)
DRIVER_FILLS(16)
DRIVER_FILLS(32)

#define DRIVER_FILL_2D(bits) fill_rows((Rows){to, pitch}, value, (bits) / 8, width, height, stream_of(stream))
#define DRIVER_FILLS_2D(bits)                                                                                          \
    DEFAULT_STREAM_API(cuMemsetD2D##bits##_v2, FINISHED(DRIVER_FILL_2D(bits)), void *to, size_t pitch,                 \
                       uint##bits##_t value, size_t width, size_t height)                                              \
    STREAM_API(cuMemsetD2D##bits##Async, DRIVER_FILL_2D(bits), void *to, size_t pitch, uint##bits##_t value,           \
               size_t width, size_t height, Handle stream)
DRIVER_FILLS_2D(8)
DRIVER_FILLS_2D(16)
DRIVER_FILLS_2D(32)

// CUDA_MEMCPY2D.
typedef struct {
    struct DriverRows {
        size_t x, y;
        int memory_type;
        char *host, *device;
        void *array;
        size_t pitch;
    } from, to;
    size_t width, height;
} DriverCopy2D;

static struct DriverCopySide plane_of_driver(const struct DriverRows *rows) {
    return (struct DriverCopySide){rows->x,     rows->y, 0,           0, rows->memory_type, rows->host, rows->device,
                                   rows->array, NULL,    rows->pitch, 0};
}

static int copy_driver_box(const DriverCopy3D *driver_box, Stream *stream, bool sync) {
    Copy3D box = box_of_driver(driver_box);
    return copy_box(&box, stream, sync);
}

static int copy_driver_rows(const DriverCopy2D *rows, Stream *stream, bool sync) {
    DriverCopy3D box = {plane_of_driver(&rows->from), plane_of_driver(&rows->to), rows->width, rows->height, 1};
    return copy_driver_box(&box, stream, sync);
}
DEFAULT_STREAM_API(cuMemcpy2D_v2, copy_driver_rows(rows, stream_of(stream), true), const DriverCopy2D *rows)
ALIAS(cuMemcpy2DUnaligned_v2, cuMemcpy2D_v2)
ALIAS(cuMemcpy2DUnaligned_v2_ptds, cuMemcpy2D_v2_ptds)
STREAM_API(cuMemcpy2DAsync_v2, copy_driver_rows(rows, stream_of(stream), false), const DriverCopy2D *rows,
           Handle stream)
DEFAULT_STREAM_API(cuMemcpy3D_v2, copy_driver_box(box, stream_of(stream), true), const DriverCopy3D *box)
STREAM_API(cuMemcpy3DAsync_v2, copy_driver_box(box, stream_of(stream), false), const DriverCopy3D *box, Handle stream)

// cudaMemcpy3DPeerParms.
typedef struct {
    struct CopySide from;
    int from_device;
    struct CopySide to;
    int to_device;
    size_t width, height, depth;
} PeerCopy3D;

#define PEER_COPY_3D(form)                                                                                             \
    copy_planes(&(Copy3D){box->from, box->to, box->width, box->height, box->depth, KIND_BY_ADDRESS},                   \
                stream_of(stream), form)
DEFAULT_STREAM_API(cudaMemcpy3DPeer, PEER_COPY_3D(PEER), const PeerCopy3D *box)
STREAM_API(cudaMemcpy3DPeerAsync, PEER_COPY_3D(ASYNCHRONOUS), const PeerCopy3D *box, Handle stream)

DEFAULT_STREAM_API(cuMemcpyPeer, copy((Rows){to, bytes}, (Rows){from, bytes}, bytes, 1, stream_of(stream), PEER),
                   void *to, UNUSED void *to_context, void *from, UNUSED void *from_context, size_t bytes)

static int fill_box(Pitched box, uint32_t value, Extent extent, Stream *stream) {
    int status = SUCCESS;
    for (size_t plane = 0; plane < extent.depth && status == SUCCESS; plane++) {
        Rows rows = {(char *)box.rows.address + plane * box.height * box.rows.pitch, box.rows.pitch};
        status = fill_rows(rows, value, 1, extent.width, extent.height, stream);
    }
    return status;
}
DEFAULT_STREAM_API(cudaMemset3D,
                   finish_fill(fill_box(box, value, extent, stream_of(stream)), box.rows.address, stream_of(stream)),
                   Pitched box, uint32_t value, Extent extent)
STREAM_API(cudaMemset3DAsync, fill_box(box, value, extent, stream_of(stream)), Pitched box, uint32_t value,
           Extent extent, Handle stream)

API int cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t bytes) {
    LOCKED;
    if (device_gpu(to_device) < 0 || device_gpu(from_device) < 0)
        return fault(INVALID_DEVICE);
    return copy((Rows){to, bytes}, (Rows){(void *)from, bytes}, bytes, 1, stream_of(NULL), PEER);
}
