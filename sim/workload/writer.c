#include "sim/workload/writer.h"

#include "sim/base/text.h"
#include "sim/trace/program.h"

#include <math.h>

// A line on a family of communicators counts once for each of them.
enum { MOST_OPS = 10000000 };

static const char PIPELINES[] = "pp";

// Both are assumed. The first is the driver's share of HBM, the loaded kernels and the libraries' workspaces. The
// second is some 24 channels with a ring's and a tree's buffers, which take 9.2 MiB for the three protocols.
static const double CONTEXT_BYTES = 1.5 * 0x1p30, COMMUNICATOR_BYTES = 0.45 * 0x1p30;

Writer writer_dry_run(uint32_t ranks) {
    return (Writer){.ranks = ranks, .count = ranks};
}

static void count_ops(Writer *writer, uint32_t ops) {
    writer->ops += ops;
    if (writer->ops > MOST_OPS && !writer->error)
        fail(&writer->error,
             "the workload needs more than the limit of %s ops; lower --gpus, `work.layers` or "
             "`work.interleave`",
             text_count(MOST_OPS).text);
}

static bool is_writing(const Writer *writer) {
    return writer->emitter && !writer->error;
}

static void put(Writer *writer, const OpRecord *record) {
    if (is_writing(writer))
        emit_op(writer->emitter, record);
    count_ops(writer, 1);
}

static ShortText caller_set_name(const Writer *writer) {
    return text_format("stage %u", writer->first / writer->count);
}

void writer_call(Writer *writer, OpRecord record) {
    ShortText caller_set =
        writer->count < writer->ranks && is_writing(writer) ? caller_set_name(writer) : (ShortText){0};
    record.comm = *caller_set.text ? caller_set.text : NULL;
    put(writer, &record);
}

// Member `i` of `count` ranks from `first` on, where each group's members stand together.
static uint32_t grouped_rank(uint32_t first, Groups groups, uint32_t i) {
    uint32_t group = i / groups.size, place = i % groups.size;
    return first + group / groups.stride * groups.stride * groups.size + group % groups.stride + place * groups.stride;
}

// Declares `count` ranks from `first` on as one communicator or, if `groups` is smaller, as a family.
static void put_comm(Writer *writer, const char *name, uint32_t first, uint32_t count, Groups groups) {
    g_autofree uint32_t *ranks = is_writing(writer) ? g_new(uint32_t, count) : NULL;
    for (uint32_t i = 0; ranks && i < count; i++)
        ranks[i] = grouped_rank(first, groups, i);
    put(writer,
        &(OpRecord){OP_COMM, .comm = name, .ranks = {ranks, count, false}, .size = groups.name ? groups.size : 0});
}

// An NCCL op on a communicator that may have other members than the caller set. It stands for `copies` ops.
static void put_nccl(Writer *writer, OpRecord record, uint32_t copies) {
    ShortText caller_set = caller_set_name(writer);
    record.rank_class = writer->count < writer->ranks ? caller_set.text : NULL;
    put(writer, &record);
    count_ops(writer, copies - 1);
}

void writer_begin(Writer *writer, Emitter *emitter, const GPtrArray *warnings) {
    const WorkloadHeader *header = &writer->header;
    emit_header(emitter, &(HeaderRecord){.ranks = writer->ranks,
                                         .name = header->title,
                                         .fixed_ranks = {.set = !header->any_ranks},
                                         .tokens = header->tokens,
                                         .model_flops = header->model_flops,
                                         .dtype = header->dtype,
                                         .hbm_bytes = writer->most_held,
                                         .assumes = {&header->assumes, header->assumes != NULL},
                                         .warnings = text_list(warnings)});
    *writer = (Writer){emitter, .ranks = writer->ranks, .count = writer->ranks, .ops = 1};
}

void writer_caller_set(Writer *writer, uint32_t first, uint32_t count) {
    writer->first = first;
    writer->count = count;
    writer->held = 0;
    writer->communicators = 0;
    if (count < writer->ranks)
        put_comm(writer, caller_set_name(writer).text, first, count, (Groups){NULL, count, 1});
}

void writer_hold(Writer *writer, double bytes) {
    writer->held += bytes;
    writer->most_held = MAX(writer->most_held, writer->held);
}

void writer_hold_overheads(Writer *writer, double waste) {
    uint32_t communicators = writer->communicators + (writer->ranks > 1);
    writer_hold(writer, ceil(writer->held * waste + CONTEXT_BYTES + communicators * COMMUNICATOR_BYTES));
}

BufferPart writer_alloc(Writer *writer, const char *name, double bytes) {
    writer_hold(writer, bytes);
    return writer_alloc_uncounted(writer, name, bytes);
}

BufferPart writer_alloc_uncounted(Writer *writer, const char *name, double bytes) {
    if (bytes <= 0)
        return (BufferPart){0};
    if (bytes >= (double)MAX_BYTES && !writer->error)
        fail(&writer->error, "`%s` would take %.3g bytes on one GPU, past the limit of 2^53; lower the `work.*` sizes",
             name, bytes);
    writer_call(writer, (OpRecord){OP_ALLOC, .buf = name, .bytes = given(bytes)});
    return (BufferPart){name, 0, bytes, bytes, bytes};
}

BufferPart buffer_part_slice(BufferPart part, double offset, double bytes) {
    return bytes > 0 ? (BufferPart){part.buffer, part.offset + offset, bytes, part.whole, bytes} : (BufferPart){0};
}

BufferPart buffer_part_moving(BufferPart part, double traffic) {
    part.traffic = traffic;
    return part;
}

static RegionRecord region_of(BufferPart part, int peer) {
    return (RegionRecord){part.buffer,
                          {peer != 0, relative_peer(peer).value},
                          part.offset,
                          .bytes = {part.bytes < part.whole, part.bytes}};
}

// Fills `regions`, and adds to `traffic`.
static RegionList regions_of(const BufferPart *parts, RegionRecord *regions, double *traffic) {
    RegionList list = {regions, 0};
    for (const BufferPart *part = parts; part < parts + MOST_KERNEL_BUFFER_PARTS; part++) {
        if (part->buffer)
            regions[list.count++] = region_of(*part, 0);
        *traffic += part->buffer ? part->traffic : 0;
    }
    return list;
}

void writer_pay_host(Writer *writer) {
    if (writer->owed_us > 0)
        writer_call(writer, (OpRecord){OP_HOST, "dispatch", .us = given(writer->owed_us)});
    writer->owed_us = 0;
}

void writer_repeat(Writer *writer, const char *name, uint64_t count) {
    writer_pay_host(writer);
    if (count != 1)
        put(writer, &(OpRecord){OP_REPEAT, name, .count = (double)count});
}

void writer_end(Writer *writer, uint64_t count) {
    writer_pay_host(writer);
    if (count != 1)
        put(writer, &(OpRecord){.kind = OP_END});
}

void writer_kernel(Writer *writer, const char *stream, const Kernel *kernel) {
    writer->owed_us += writer->kernel_us;
    if (!writer->batched)
        writer_pay_host(writer);
    RegionRecord reads[MOST_KERNEL_BUFFER_PARTS], writes[MOST_KERNEL_BUFFER_PARTS];
    OpRecord record = {OP_KERNEL, kernel->name, .stream = stream, .shape = kernel->shape, .dtype = kernel->dtype};
    double traffic = 0;
    record.reads = regions_of(kernel->reads, reads, &traffic);
    record.writes = regions_of(kernel->writes, writes, &traffic);
    record.mem_bytes = kernel->shape.kind ? 0 : traffic;
    writer_call(writer, record);
}

void writer_memset(Writer *writer, BufferPart part) {
    if (part.buffer)
        writer_call(writer, (OpRecord){OP_MEMSET, .stream = writer->stream, .dst = region_of(part, 0)});
}

void writer_copy(Writer *writer, const char *stream, const char *name, BufferPart from, BufferPart to, int peer) {
    writer_call(writer,
                (OpRecord){OP_MEMCPY, name, .stream = stream, .src = region_of(from, 0), .dst = region_of(to, peer)});
}

void writer_record(Writer *writer, const char *stream, const char *event) {
    writer_call(writer, (OpRecord){OP_RECORD, .stream = stream, .event = event});
}

void writer_wait(Writer *writer, const char *stream, const char *event) {
    writer_call(writer, (OpRecord){OP_WAIT, .stream = stream, .event = event});
}

void writer_order(Writer *writer, const char *stream, const char *waiter, const char *event) {
    writer_record(writer, stream, event);
    writer_wait(writer, waiter, event);
}

void writer_handshake(Writer *writer, const char *stream, const char *flag, int peer) {
    writer_call(writer, (OpRecord){OP_SIGNAL, .stream = stream, .flag = flag, .peer = relative_peer(peer)});
    writer_call(writer, (OpRecord){OP_WAIT_SIGNAL, .stream = stream, .flag = flag, .peer = relative_peer(-peer)});
}

static ShortText family_name(const Writer *writer, Groups groups) {
    return writer->count < writer->ranks ? text_format("%s of %s", groups.name, caller_set_name(writer).text)
                                         : text_format("%s", groups.name);
}

void writer_declare(Writer *writer, Groups groups) {
    if (!groups.name || groups.size == 1)
        return;
    writer->communicators++;
    put_comm(writer, family_name(writer, groups).text, writer->first, writer->count, groups);
}

void writer_declare_pipelines(Writer *writer, uint32_t stages) {
    if (stages > 1)
        put_comm(writer, PIPELINES, 0, writer->ranks, (Groups){PIPELINES, stages, writer->ranks / stages});
}

void writer_collective(Writer *writer, const char *stream, OpKind kind, const char *name, Groups groups,
                       BufferPart from, BufferPart to) {
    if (groups.name && groups.size == 1)
        return;
    OpRecord record = {
        kind, name, .stream = stream, .dtype = writer->payload, .src = region_of(from, 0), .dst = region_of(to, 0)};
    ShortText family = groups.name ? family_name(writer, groups) : (ShortText){0};
    record.comm = groups.name ? family.text : NULL;
    put_nccl(writer, record, groups.name ? writer->count / groups.size : 1);
    writer->owed_us += writer->collective_us;
}

void writer_transfer(Writer *writer, const char *stream, bool sends, const char *name, BufferPart part, int peer) {
    bool staged = writer->count < writer->ranks;
    OpRecord record = {sends ? OP_SEND : OP_RECV,         name,           .stream = stream,
                       .comm = staged ? PIPELINES : NULL, .pair = staged, .peer = relative_peer(peer),
                       .dtype = writer->payload};
    *(sends ? &record.src : &record.dst) = region_of(part, 0);
    put_nccl(writer, record, staged ? writer->count : 1);
}
