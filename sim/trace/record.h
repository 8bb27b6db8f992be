// One line of a trace as typed data. Every producer of traces fills these in and hands them to emitter.h: the file
// reader, the workloads and the importers. The members are the fields of docs/trace-format.md, and a member that is
// zeroed is a field left out. A record borrows all that it points to.
//
// Numbers are doubles, as in JSON, so a size that is too large is refused and never wraps around.
#pragma once

#include "sim/trace/program.h"

// A number for which 0 differs from no number.
typedef struct {
    bool given;
    double value;
} OptionalNumber;

typedef struct {
    bool given;
    Peer value;
} OptionalPeer;

typedef struct {
    const char *const *items;
    uint32_t count;
} TextList;

typedef struct {
    const uint32_t *items;
    uint32_t count;
    bool all; // for `spans` alone
} RankList;

typedef struct {
    const char *buf;
    OptionalPeer gpu;
    double offset;
    OptionalNumber bytes, count, stride;
    bool guessed, possible;
} RegionRecord;

typedef struct {
    const RegionRecord *items;
    uint32_t count;
} RegionList;

typedef enum { CMP_AT_LEAST, CMP_EQUAL } Comparison;

typedef struct {
    OpKind kind;
    const char *name, *thread, *stream, *comm;
    TextList at;
    RankList rank;
    OptionalPeer gpu;
    OptionalPeer peer; // also its `root` or `from`

    const char *buf, *of, *event, *flag, *graph, *tag;
    OptionalNumber bytes;
    double offset, count, value, priority;
    Space space;
    Direction direction;
    Comparison cmp;
    bool sync, blocking, inferred;
    RankList ranks, spans;
    const char *rank_class; // its `class`
    double size;            // of each communicator of a family
    bool pair;

    RegionRecord src, dst;
    RegionList reads, writes, atomics, early_reads, early_writes;
    unsigned reduction; // in REDUCTION_NAMES
    bool breaks_capture, comm_only, keeps_src;

    HostCalls host_calls;
    const char *module;
    bool step;
    double launches, allocated_bytes, held_bytes;

    KernelShape shape;
    Dtype dtype;
    double flops, mem_bytes, sms;
    OptionalNumber us, call_us, wait_us, tail_us;
    double residual_us;
} OpRecord;

// The header's `recorded`.
typedef struct {
    RankList ranks;
    const char *gpu, *system;
    double gpu_span_us;
    OptionalNumber gap_us, kernels, memcpys, memsets, straggler;
} ProfileRecord;

typedef struct {
    bool set;
    const char *because; // or NULL
} FlagWithReason;

typedef struct {
    double version; // the emitter sets it
    double ranks;
    const char *name;
    bool incomplete, observed_order;
    FlagWithReason fixed_ranks;
    double tokens, model_flops, hbm_bytes;
    Dtype dtype;
    ProfileRecord recorded;
    TextList assumes, warnings;
    TextList command, record_flags;
    const char *folder;
} HeaderRecord;

static inline OptionalNumber given(double value) {
    return (OptionalNumber){true, value};
}

static inline OptionalPeer absolute_peer(uint32_t number) {
    return (OptionalPeer){true, {(int32_t)number, true}};
}

static inline OptionalPeer relative_peer(int32_t distance) {
    return (OptionalPeer){true, {distance, false}};
}

// Of an array of uint32_t.
static inline RankList rank_list(const GArray *ranks) {
    return (RankList){(const uint32_t *)ranks->data, ranks->len, false};
}

static inline TextList text_list(const GPtrArray *texts) {
    return (TextList){(const char *const *)texts->pdata, texts->len};
}

// Of an array of RegionRecord.
static inline RegionList region_list(const GArray *regions) {
    return (RegionList){(const RegionRecord *)regions->data, regions->len};
}
