// The fields of the header, of ops and of regions.
#include "sim/trace/format_rows.h"

#define RECORD ProfileRecord
static const FieldFormat PROFILE_FIELDS[] = {
    {"ranks", PLAIN(ranks, RANKS)},
    {"gpu_span_us", NUMBER(gpu_span_us, REAL(MAX_US))},
    {"gpu", PLAIN(gpu, TEXT)},
    {"system", PLAIN(system, TEXT)},
    {"gap_us", OPTIONAL(gap_us, REAL(MAX_US))},
    {"kernels", OPTIONAL(kernels, SIZE)},
    {"memcpys", OPTIONAL(memcpys, SIZE)},
    {"memsets", OPTIONAL(memsets, SIZE)},
    {"straggler", OPTIONAL(straggler, WHOLE(0, MAX_RANKS - 1))},
};
const ObjectFormat PROFILE_FORMAT = {"`recorded`", "{\"ranks\":[0],\"gpu_span_us\":100}",
                                     FIELDS_REQUIRING(PROFILE_FIELDS, 2)};
#undef RECORD

#define RECORD HeaderRecord
static const FieldFormat HEADER_FIELDS[] = {
    {"skew", NUMBER(version, WHOLE(1, TRACE_VERSION))},
    {"ranks", NUMBER(ranks, WHOLE(1, MAX_RANKS))},
    {"name", PLAIN(name, TEXT)},
    {"complete", PLAIN(incomplete, NEGATED_FLAG)},
    {"observed_order", PLAIN(observed_order, FLAG)},
    {"fixed_ranks", PLAIN(fixed_ranks, FLAG_WITH_REASON)},
    {"tokens", NUMBER(tokens, REAL(1e24))},
    {"model_flops", NUMBER(model_flops, REAL(1e30))},
    {"dtype", CHOICE(dtype, DTYPE_NAMES)},
    {"hbm_bytes", NUMBER(hbm_bytes, REAL(1e21))},
    {"recorded", PLAIN(recorded, OBJECT), .object = &PROFILE_FORMAT},
    {"command", PLAIN(command, TEXTS)},
    {"record_flags", PLAIN(record_flags, TEXTS)},
    {"folder", PLAIN(folder, TEXT)},
    {"assumes", PLAIN(assumes, TEXTS)},
    {"warnings", PLAIN(warnings, TEXTS)},
};
const ObjectFormat HEADER_FORMAT = {"the header", "{\"skew\":1,\"ranks\":N}", FIELDS_REQUIRING(HEADER_FIELDS, 2)};
#undef RECORD

#define RECORD RegionRecord
static const FieldFormat REGION_FIELDS[] = {
    {"buf", PLAIN(buf, TEXT)},         {"gpu", PLAIN(gpu, PEER)},           {"offset", NUMBER(offset, SIZE)},
    {"bytes", OPTIONAL(bytes, SIZE)},  {"count", OPTIONAL(count, SIZE)},    {"stride", OPTIONAL(stride, SIZE)},
    {"guessed", PLAIN(guessed, FLAG)}, {"possible", PLAIN(possible, FLAG)},
};
const ObjectFormat REGION_FORMAT = {"a region", "{\"buf\":\"x\",\"bytes\":64}", FIELDS_REQUIRING(REGION_FIELDS, 1)};
#undef RECORD

static const char *const SPACE_NAMES[] = {"device", "pinned", "pageable"}, *const COMPARISON_NAMES[] = {">=", "=="};

// The common ones come first, since a name is looked up from the front. Fields are written in this order.
enum {
    F_OP,
    F_NAME,
    F_RANK,
    F_CLASS,
    F_THREAD,
    F_GPU,
    F_STREAM,
    F_US,
    F_READS,
    F_WRITES,
    F_EVENT,
    F_BUF,
    F_OF,
    F_OFFSET,
    F_BYTES,
    F_COMM,
    F_SRC,
    F_DST,
    F_CALL_US,
    F_RESIDUAL_US,
    F_SHAPE,
    F_FLOPS,
    F_MEM_BYTES,
    F_DTYPE,
    F_FLAG,
    F_PEER,
    F_AT,
    F_HOST_CALLS,
    F_MODULE,
    F_LAUNCHES,
    F_STEP,
    F_ALLOCATED_BYTES,
    F_HELD_BYTES,
    F_COUNT,
    F_SMS,
    F_ATOMICS,
    F_EARLY_READS,
    F_EARLY_WRITES,
    F_REDUCTION,
    F_BREAKS_CAPTURE,
    F_COMM_ONLY,
    F_SIZE,
    F_PAIR,
    F_KEEPS_SRC,
    F_SPACE,
    F_SYNC,
    F_FROM,
    F_ROOT,
    F_TAG,
    F_GRAPH,
    F_BLOCKING,
    F_VALUE,
    F_CMP,
    F_PRIORITY,
    F_RANKS,
    F_WAIT_US,
    F_TAIL_US,
    F_INFERRED,
    F_DIRECTION,
    F_SPANS
};

#define RECORD OpRecord
static const FieldFormat OP_FIELDS[] = {
    [F_OP] = {"op", CHOICE(kind, OP_NAMES)},
    [F_NAME] = {"name", PLAIN(name, TEXT)},
    [F_RANK] = {"rank", PLAIN(rank, RANKS), .brief = true},
    [F_THREAD] = {"thread", PLAIN(thread, TEXT)},
    [F_GPU] = {"gpu", PLAIN(gpu, PEER)},
    [F_STREAM] = {"stream", PLAIN(stream, TEXT)},
    [F_US] = {"us", OPTIONAL(us, REAL(MAX_US))},
    [F_READS] = {"reads", PLAIN(reads, REGIONS)},
    [F_WRITES] = {"writes", PLAIN(writes, REGIONS)},
    [F_EVENT] = {"event", PLAIN(event, TEXT)},
    [F_BUF] = {"buf", PLAIN(buf, TEXT)},
    [F_OF] = {"of", PLAIN(of, TEXT)},
    [F_OFFSET] = {"offset", NUMBER(offset, SIZE)},
    [F_BYTES] = {"bytes", OPTIONAL(bytes, SIZE)},
    [F_COMM] = {"comm", PLAIN(comm, TEXT)},
    [F_SRC] = {"src", PLAIN(src, REGION)},
    [F_DST] = {"dst", PLAIN(dst, REGION)},
    [F_CALL_US] = {"call_us", OPTIONAL(call_us, REAL(MAX_US))},
    [F_RESIDUAL_US] = {"residual_us", NUMBER(residual_us, .least = -MAX_US, .most = MAX_US)},
    [F_SHAPE] = {"shape", PLAIN(shape, OBJECT), .object = &SHAPE_FORMAT},
    [F_FLOPS] = {"flops", NUMBER(flops, REAL(1e24))},
    [F_MEM_BYTES] = {"mem_bytes", NUMBER(mem_bytes, REAL(1e21))},
    [F_DTYPE] = {"dtype", CHOICE(dtype, DTYPE_NAMES)},
    [F_FLAG] = {"flag", PLAIN(flag, TEXT)},
    [F_PEER] = {"peer", PLAIN(peer, PEER)},
    [F_AT] = {"at", PLAIN(at, TEXTS)},
    [F_HOST_CALLS] = {"host_calls", PLAIN(host_calls, OBJECT), .object = &HOST_CALLS_FORMAT},
    [F_MODULE] = {"module", PLAIN(module, TEXT)},
    [F_LAUNCHES] = {"launches", NUMBER(launches, WHOLE(1, INT32_MAX))},
    [F_STEP] = {"step", PLAIN(step, FLAG)},
    [F_ALLOCATED_BYTES] = {"allocated_bytes", NUMBER(allocated_bytes, SIZE)},
    [F_HELD_BYTES] = {"held_bytes", NUMBER(held_bytes, SIZE)},
    [F_COUNT] = {"count", NUMBER(count, WHOLE(0, MAX_UNROLLED_OPS))},
    [F_SMS] = {"sms", NUMBER(sms, WHOLE(1, INT32_MAX))},
    [F_ATOMICS] = {"atomics", PLAIN(atomics, REGIONS)},
    [F_EARLY_READS] = {"early_reads", PLAIN(early_reads, REGIONS)},
    [F_EARLY_WRITES] = {"early_writes", PLAIN(early_writes, REGIONS)},
    [F_REDUCTION] = {"reduction", CHOICE(reduction, REDUCTION_NAMES)},
    [F_BREAKS_CAPTURE] = {"breaks_capture", PLAIN(breaks_capture, FLAG)},
    [F_COMM_ONLY] = {"comm_only", PLAIN(comm_only, FLAG)},
    [F_CLASS] = {"class", PLAIN(rank_class, TEXT)},
    [F_SIZE] = {"size", NUMBER(size, WHOLE(1, MAX_RANKS))},
    [F_PAIR] = {"pair", PLAIN(pair, FLAG)},
    [F_KEEPS_SRC] = {"keeps_src", PLAIN(keeps_src, FLAG)},
    [F_SPACE] = {"space", CHOICE(space, SPACE_NAMES)},
    [F_SYNC] = {"sync", PLAIN(sync, FLAG)},
    [F_FROM] = {"from", PLAIN(peer, PEER)},
    [F_ROOT] = {"root", PLAIN(peer, PEER)},
    [F_TAG] = {"tag", PLAIN(tag, TEXT)},
    [F_GRAPH] = {"graph", PLAIN(graph, TEXT)},
    [F_BLOCKING] = {"blocking", PLAIN(blocking, FLAG)},
    [F_VALUE] = {"value", NUMBER(value, SIGNED)},
    [F_CMP] = {"cmp", CHOICE(cmp, COMPARISON_NAMES)},
    [F_PRIORITY] = {"priority", NUMBER(priority, SIGNED)},
    [F_RANKS] = {"ranks", PLAIN(ranks, RANK_LIST)},
    [F_WAIT_US] = {"wait_us", OPTIONAL(wait_us, REAL(MAX_US))},
    [F_TAIL_US] = {"tail_us", OPTIONAL(tail_us, REAL(MAX_US))},
    [F_INFERRED] = {"inferred", PLAIN(inferred, FLAG)},
    [F_DIRECTION] = {"direction", CHOICE(direction, DIRECTION_NAMES)},
    [F_SPANS] = {"spans", PLAIN(spans, RANKS_OR_ALL)},
};
#undef RECORD

#define CALL (FIELD(RANK) | FIELD(CLASS) | FIELD(COMM) | FIELD(THREAD) | FIELD(GPU) | FIELD(STREAM) | FIELD(CALL_US))
#define TIMES (FIELD(US) | FIELD(RESIDUAL_US))
#define NCCL_FIELDS (FIELD(BYTES) | FIELD(DTYPE) | FIELD(TAG) | TIMES | FIELD(WAIT_US) | FIELD(TAIL_US))
#define COLLECTIVE_FIELDS (NCCL_FIELDS | FIELD(SRC) | FIELD(DST) | FIELD(REDUCTION) | FIELD(KEEPS_SRC))

static const Grammar OP_KINDS[OP_KIND_COUNT] = {
    [OP_ALLOC] = {FIELD(BUF) | FIELD(BYTES), CALL | FIELD(SPACE)},
    [OP_VIEW] = {FIELD(BUF) | FIELD(OF), CALL | FIELD(OFFSET) | FIELD(BYTES)},
    [OP_FREE] = {FIELD(BUF), CALL},
    [OP_RECORD_STREAM] = {FIELD(BUF), CALL},
    [OP_CACHE_ALLOC] = {FIELD(DST), CALL},
    [OP_CACHE_FREE] = {FIELD(DST), CALL},
    [OP_KERNEL] = {0, CALL | TIMES | FIELD(FLOPS) | FIELD(MEM_BYTES) | FIELD(DTYPE) | FIELD(SMS) | FIELD(SHAPE) |
                          FIELD(READS) | FIELD(WRITES) | FIELD(ATOMICS) | FIELD(EARLY_READS) | FIELD(EARLY_WRITES) |
                          FIELD(HOST_CALLS) | FIELD(MODULE) | FIELD(LAUNCHES)},
    [OP_MEMCPY] = {0, CALL | FIELD(SRC) | FIELD(DST) | FIELD(SYNC) | FIELD(BYTES) | FIELD(DIRECTION) | TIMES},
    [OP_MEMSET] = {0, CALL | FIELD(DST) | FIELD(BYTES) | TIMES},
    [OP_HOST] = {0, CALL | FIELD(BREAKS_CAPTURE) | FIELD(US) | FIELD(READS) | FIELD(WRITES) | FIELD(HOST_CALLS) |
                        FIELD(STEP) | FIELD(ALLOCATED_BYTES) | FIELD(HELD_BYTES)},
    [OP_STREAM] = {FIELD(STREAM), CALL | FIELD(BLOCKING) | FIELD(PRIORITY)},
    [OP_RECORD] = {FIELD(EVENT), CALL},
    [OP_WAIT] = {FIELD(EVENT), CALL | FIELD(FROM) | FIELD(INFERRED)},
    [OP_EVENT_SYNC] = {FIELD(EVENT), CALL | FIELD(FROM) | FIELD(INFERRED)},
    [OP_STREAM_SYNC] = {0, CALL | FIELD(INFERRED)},
    [OP_NOTIFY] = {FIELD(FLAG), CALL | FIELD(PEER)},
    [OP_AWAIT] = {FIELD(FLAG), CALL | FIELD(PEER)},
    [OP_SIGNAL] = {FIELD(FLAG), CALL | FIELD(PEER)},
    [OP_WAIT_SIGNAL] = {FIELD(FLAG), CALL | FIELD(PEER)},
    [OP_WRITE_VALUE] = {FIELD(FLAG) | FIELD(VALUE), CALL | FIELD(PEER)},
    [OP_WAIT_VALUE] = {FIELD(FLAG) | FIELD(VALUE), CALL | FIELD(CMP)},
    [OP_ALL_REDUCE] = {0, CALL | COLLECTIVE_FIELDS},
    [OP_ALL_GATHER] = {0, CALL | COLLECTIVE_FIELDS},
    [OP_REDUCE_SCATTER] = {0, CALL | COLLECTIVE_FIELDS},
    [OP_ALL_TO_ALL] = {0, CALL | COLLECTIVE_FIELDS},
    [OP_BROADCAST] = {FIELD(ROOT), CALL | COLLECTIVE_FIELDS},
    [OP_REDUCE] = {FIELD(ROOT), CALL | COLLECTIVE_FIELDS},
    [OP_SEND] = {FIELD(PEER), CALL | NCCL_FIELDS | FIELD(SRC) | FIELD(PAIR)},
    [OP_RECV] = {FIELD(PEER), CALL | NCCL_FIELDS | FIELD(DST) | FIELD(PAIR)},
    [OP_CAPTURE_BEGIN] = {FIELD(GRAPH), CALL},
    [OP_GRAPH_LAUNCH] = {FIELD(GRAPH), CALL},
    [OP_COMM] = {FIELD(COMM) | FIELD(RANKS), CALL | FIELD(SPANS) | FIELD(SIZE)},
    [OP_REPEAT] = {FIELD(COUNT), 0},
    [OP_DEVICE_SYNC] = {0, CALL | FIELD(COMM_ONLY)},
    [OP_BARRIER] = {0, CALL},
    [OP_GROUP_START] = {0, CALL},
    [OP_GROUP_END] = {0, CALL},
    [OP_CAPTURE_END] = {0, CALL},
};

const ObjectFormat OP_FORMAT = {
    "the record", "{\"op\":\"kernel\"}", OP_FIELDS, G_N_ELEMENTS(OP_FIELDS), {FIELD(OP), FIELD(NAME) | FIELD(AT)},
    OP_KINDS};

FieldSet op_required_fields(OpKind kind, FieldSet present, FieldSet *excluded) {
    if (kind != OP_MEMCPY && kind != OP_MEMSET)
        return 0;
    bool copy = kind == OP_MEMCPY;
    FieldSet regions = FIELD(DST) | (copy ? FIELD(SRC) : 0), size = FIELD(BYTES) | (copy ? FIELD(DIRECTION) : 0);
    bool by_size = present & size && !(present & regions);
    *excluded = by_size ? 0 : size;
    return by_size ? size : regions;
}
