// The trace being written. The header depends on all that follows it, so a workload is made twice: a dry run, with no
// emitter, adds up its memory and meets every error, and then the real pass writes.
#pragma once

#include "models/system/dtype.h"
#include "sim/trace/emitter.h"

// Some bytes of a buffer. Sizes are doubles, so that none can wrap around. Zeroed, it is no part at all.
typedef struct {
    const char *buffer;
    double offset, bytes;
    double whole;   // the buffer's size
    double traffic; // how many of its bytes a kernel moves. In a rolled loop, a part covers every iteration's
} BufferPart;

enum { MOST_KERNEL_BUFFER_PARTS = 3 };

typedef struct {
    const char *name;
    Dtype dtype;
    BufferPart reads[MOST_KERNEL_BUFFER_PARTS], writes[MOST_KERNEL_BUFFER_PARTS];
    KernelShape shape; // without one, it is timed by the traffic of its parts
} Kernel;

// The caller set, cut into communicators of `size` members that are `stride` ranks apart. With no name it is `world`.
typedef struct {
    const char *name;
    uint32_t size, stride;
} Groups;

typedef struct {
    char title[256];
    const char *assumes;
    double tokens, model_flops;
    Dtype dtype;
    bool any_ranks; // the trace is right for any GPU count
} WorkloadHeader;

typedef struct {
    Emitter *emitter; // NULL during the dry run
    GError *error;    // the first; after it nothing is written
    uint32_t ranks;
    WorkloadHeader header;
    uint32_t first, count; // the caller set: the ranks that make the calls
    const char *stream;    // of kernels; NULL is the default stream, here and below
    Dtype payload;         // of NCCL's ops
    // The framework's host time for each kernel and each NCCL op. Where it is `batched`, one op stands for many calls.
    double kernel_us, collective_us, owed_us;
    bool batched;
    double held, most_held;
    uint32_t communicators; // that each rank of the caller set is in, besides `world`
    uint64_t ops;
} Writer;

Writer writer_dry_run(uint32_t ranks);
// Ends the dry run, and writes the header.
void writer_begin(Writer *writer, Emitter *emitter, const GPtrArray *warnings);
// From here on only these ranks make the calls, and they hold no memory yet.
void writer_caller_set(Writer *writer, uint32_t first, uint32_t count);

// The name must outlive the part. With no bytes there is no buffer.
BufferPart writer_alloc(Writer *writer, const char *name, double bytes);
// The same for a name whose bytes are counted elsewhere: it lies in another buffer, or does not live for the whole
// step.
BufferPart writer_alloc_uncounted(Writer *writer, const char *name, double bytes);
// Counts bytes that have no name.
void writer_hold(Writer *writer, double bytes);
// Counts what a GPU holds beside its tensors: the share of them that the allocator wastes, CUDA's context and NCCL's
// buffers. It comes last for a caller set.
void writer_hold_overheads(Writer *writer, double waste);
BufferPart buffer_part_slice(BufferPart part, double offset, double bytes);
BufferPart buffer_part_moving(BufferPart part, double traffic);

// A count of 1 writes nothing. Give `writer_end` the same.
void writer_repeat(Writer *writer, const char *name, uint64_t count);
void writer_end(Writer *writer, uint64_t count);

// Writes the host time that is owed. Each end of a repeat does so too.
void writer_pay_host(Writer *writer);
void writer_kernel(Writer *writer, const char *stream, const Kernel *kernel);
void writer_memset(Writer *writer, BufferPart part);
// Into the buffer of the GPU that is `peer` further on.
void writer_copy(Writer *writer, const char *stream, const char *name, BufferPart from, BufferPart to, int peer);

// Writes an op that the whole caller set calls.
void writer_call(Writer *writer, OpRecord record);
void writer_record(Writer *writer, const char *stream, const char *event);
void writer_wait(Writer *writer, const char *stream, const char *event);
// Makes `waiter` wait for what `stream` holds.
void writer_order(Writer *writer, const char *stream, const char *waiter, const char *event);
// Signals the GPU that is `peer` further on, and waits for the one as far back.
void writer_handshake(Writer *writer, const char *stream, const char *flag, int peer);

// Groups of one are not declared, and take no collective.
void writer_declare(Writer *writer, Groups groups);
// Declares the communicators that join the ranks at one place in each of these equal caller sets.
void writer_declare_pipelines(Writer *writer, uint32_t stages);
void writer_collective(Writer *writer, const char *stream, OpKind kind, const char *name, Groups groups,
                       BufferPart from, BufferPart to);
// A `send` or a `recv`. `peer` counts stages where there are several, and otherwise ranks.
void writer_transfer(Writer *writer, const char *stream, bool sends, const char *name, BufferPart part, int peer);
