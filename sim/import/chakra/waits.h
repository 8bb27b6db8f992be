// The waits that give ordered turns their dependencies. A rank class's ops go in streams, each of which keeps its own
// order: the CPU, two streams, and a stream for the messages of each sender.
#pragma once

#include "sim/import/chakra/order.h"

enum { STREAM_CPU, STREAM_COMPUTE, STREAM_COMM, STREAM_FIRST_SENDER };

// Op 2t is that of turn t, and op 2t + 1 is the arrival, at its peer, of the message that turn t sends.
typedef struct {
    GArray *turns;
    bool *serial;      // for each rank class: compute and communication never overlap, so they share a stream
    uint32_t *first;   // for each turn and one more, where its list begins in `awaited`
    GArray *awaited;   // ops. Those of a turn that has no op are passed on to the turns that depend on it
    uint32_t *waiters; // for each op
} Waits;

// Takes over `turns`.
void et_waits_find(Waits *waits, const EtJob *job, GArray *turns);
void et_waits_clear(Waits *waits);

// False for a node that takes no time, such as a receive whose message comes by itself.
bool et_waits_has_op(const EtJob *job, ScheduledNode turn);
uint32_t et_waits_stream(const Waits *waits, const EtJob *job, uint32_t op);
