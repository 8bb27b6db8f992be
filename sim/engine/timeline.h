// What ran when: plain data for the reports that draw a run, and for comparing it with a measured one.
//
// It is bounded. A run with too many ops keeps evenly spaced ranks and those of its findings, and then its beginning.
#pragma once

#include "sim/engine/critical_path.h"
#include "sim/order/site.h"

enum { MOST_SPANS = 4000000, MOST_LINK_LOADS = 2000000 };

typedef enum {
    SPAN_CALL,   // the host thread makes the call of a stream op
    SPAN_STREAM, // an op in a stream, from its start to its end, with any waiting
    SPAN_HOST,   // the host thread works
    SPAN_BLOCK,  // the host thread waits, or tells another
} SpanKind;

typedef struct {
    Site site;
    Picos start, end; // `end` is PICOS_NEVER if the run hung first
    // The spans whose end let it start and let it end, or NO_SPAN. The second is itself where it ended by its own
    // work. For a collective, it is the member that came last.
    uint32_t started_by, ended_by;
    uint8_t kind;
} TimeSpan;

// One transfer's use of one link.
typedef struct {
    Picos start, end;
    double bytes;
    uint32_t link;
} LinkLoad;

typedef struct {
    GArray *spans;    // TimeSpan, by start
    GArray *critical; // uint32_t: the spans on the critical path, in order
    GArray *loads;    // LinkLoad, by end; for the nodes of the ranks kept, and the spine
    GArray *ranks;    // uint32_t: the ranks kept, in order
    // From these times on, spans and loads are missing. PICOS_NEVER if none are.
    Picos spans_cut, loads_cut;
} Timeline;
