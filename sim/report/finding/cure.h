// Which change to the program supplies a missing edge, as its author would make it. This is worked out from the calls
// around the two ops in a recording, and advice.c puts it into words.
#pragma once

#include "sim/order/findings.h"

typedef enum {
    CURE_WAIT_STREAM,   // the later op's stream waits for the earlier's
    CURE_WAIT_WORK,     // the program waits for an asynchronous collective
    CURE_RECORD_STREAM, // the allocator is told of the stream that uses a block
    CURE_KEEP_PINNED,   // a pinned block was handed out again while a copy may still use it
    CURE_SYNC_EVENT,    // the host waits for the earlier op
    CURE_COPY_IN_ORDER, // a batched copy reads its source in its stream's order
    CURE_ORDER_THREADS,
    CURE_ORDER_PROCESSES,
} CureKind;

typedef struct {
    CureKind kind;
    Name stream;       // the one to wait for, or to record
    const Op *freed;   // where the allocator took the block back, if it then handed it out again for the later op
    const Op *event;   // the program's own record of an event on that stream, between the two ops; or NULL
    const Op *entry;   // where the thread made the later op's stream current, if that is after the earlier op; or NULL
    const Op *reentry; // where it first made the earlier op's stream current again, between the two ops; or NULL
    bool rebound;      // between them, the variable of the earlier op's stream came to hold another stream
    bool enters_from_earlier; // at `entry`, the earlier op's stream seems to be the current one
    bool skips_iteration;     // between them, the later op's line ran, and then the earlier op's again
} Cure;

// For a finding whose reason is REASON_MISSING_EDGE.
Cure cure_of(const Finding *finding, const Program *program);

// The line that declares one of a rank's streams, or NULL.
const Op *stream_declaration(const Program *program, uint32_t rank, Name stream);
// The site's op, which may be NULL. A recording's group_end has no source line, so its last NCCL op stands for it.
const Op *op_in_source(const Program *program, const Site *site);
// The switch that made the site's stream current, or NULL.
const Op *stream_entry(const Program *program, const Site *site);
// Whether the op is on a stream that PyTorch keeps for NCCL, and which the program cannot name.
bool is_on_nccl_stream(const Program *program, const Site *site);
