// The twin's picture of a trace. Calls become ops, ops have events, and happens-before is a graph of events.
#pragma once

#include "tests/twin/twin.h"

#include <cJSON.h>

typedef struct TwinOp TwinOp;
typedef struct TwinEvent TwinEvent;

typedef struct {
    const char *name, *space;
    TwinOp *alloc, *free;  // NULL if there from the start, or never freed
    GPtrArray *accesses;   // TwinAccess
    GPtrArray *also_after; // TwinStream, from record_stream
} TwinBuffer;

typedef struct {
    const char *field;
    TwinBuffer *buffer;
    uint64_t certain, possible; // a bit for each byte
} TwinRegion;

// One rank's call, in one iteration.
typedef struct {
    const cJSON *json;
    const char *op, *stream;
    int line, position, rank, gpu; // `position` counts lines with repeats unrolled
    TwinBuffer *buffer;            // what `buf` names
    GPtrArray *regions;            // TwinRegion
    int size;                      // as NCCL counts it
} TwinCall;

// One execution of a call. A captured call has one for each launch.
struct TwinOp {
    const TwinCall *call;
    int position;                    // the launch's, in a graph
    TwinEvent *called, *start, *end; // in a graph, `called` is the launch's start
    GPtrArray *accesses;             // TwinAccess
};

struct TwinEvent {
    int id;
    TwinOp *op;
    GPtrArray *after;      // TwinEvent
    GPtrArray *may_await;  // TwinEvent: what it can be held up by, with no promise of order
    GPtrArray *candidates; // TwinOp: the records, of which it comes after one, for `from`
    bool is_queuing;       // the host only hands work over, which takes no turn in reference order
    int word;              // if not 0, this event writes that word or sees it
};

typedef enum { TWIN_READ, TWIN_WRITE, TWIN_ATOMIC } TwinMode;

typedef struct {
    const TwinOp *op;
    const TwinRegion *region;
    TwinMode mode;
    const TwinEvent *start, *end;
} TwinAccess;

typedef struct TwinGraph TwinGraph;

typedef struct {
    const char *name;
    bool blocking;
    TwinEvent *last;         // the end of its previous op
    TwinEvent *kernel_begun; // if that is a kernel, when it or its early reads start
    GPtrArray *siblings;     // TwinStream: all of its GPU's
    TwinGraph *capture;
} TwinStream;

// Where stream ops go: to the GPUs' streams, or to the private streams of one launch of a graph.
typedef struct {
    int id;         // 0 outside graphs
    TwinOp *launch; // NULL outside graphs
} TwinScope;

typedef struct {
    Twin *result;
    TwinRule forgotten;
    int ranks, words;
    GPtrArray *records; // cJSON, by line; NULL for a blank or a comment
    GPtrArray *calls;   // TwinCall, by position and then by rank
    GPtrArray *events;  // TwinEvent, by id
    GPtrArray *buffers; // TwinBuffer
    GPtrArray *pairing; // TwinOp: those that have partners, as queued
    GHashTable *slots;
    GPtrArray *blocks, *lists; // everything allocated
} TwinModel;

// Which events come before which, in one interleaving.
typedef struct {
    size_t width;     // words in a row
    uint64_t *before; // a row of bits for each event
    int *turn;        // each event's place in reference order, or NULL
} TwinOrder;

// model.c: memory that lives as long as the model, tables with formatted keys, and the fields of a call.
void *model_alloc(TwinModel *m, size_t size);
GPtrArray *model_list(TwinModel *m);
void **model_slot(TwinModel *m, const char *key, ...) G_GNUC_PRINTF(2, 3);
GPtrArray *model_list_at(TwinModel *m, void **slot);
const char *model_text(const cJSON *json, const char *field, const char *fallback);
int model_number(const cJSON *json, const char *field, int fallback);
bool model_flag(const cJSON *json, const char *field);
int model_target(const TwinModel *m, const cJSON *json, const char *field, int own);
bool model_is(const TwinCall *call, const char *ops); // several have spaces between them
bool model_is_nccl(const TwinCall *call);
int model_compare_ops(const TwinOp *a, const TwinOp *b);
TwinEvent *model_event(TwinModel *m, TwinOp *op);
// Either event may be NULL, for no edge.
void model_edge(TwinModel *m, TwinRule rule, TwinEvent *before, TwinEvent *after);

// model_unroll.c: text to calls.
void model_unroll(TwinModel *m, const char *trace);
bool model_is_member(TwinModel *m, const cJSON *json, int gpu);

// model_host.c: calls to events.
void model_make_calls(TwinModel *m);

// model_stream.c: stream ops. A batch is one call, or the calls of a group on one GPU.
TwinStream *model_stream(TwinModel *m, TwinScope scope, const TwinCall *call);
TwinOp *model_op(TwinModel *m, TwinScope scope, const TwinCall *call);
void model_after_earlier_work(TwinModel *m, TwinRule rule, const TwinStream *stream, TwinEvent *event);
void model_await_record(TwinModel *m, TwinScope scope, TwinRule rule, TwinOp *op);
void model_access(TwinModel *m, TwinOp *op, const char *field, TwinMode mode, TwinEvent *start, TwinEvent *end);
bool model_is_staged(const TwinCall *call);
// Returns the op of the batch's last call.
TwinOp *model_enqueue(TwinModel *m, TwinScope scope, const GPtrArray *batch, TwinEvent *called);

// model_graph.c: capture and launch.
void model_begin_capture(TwinModel *m, const TwinCall *call);
void model_end_capture(TwinModel *m, const TwinCall *call);
// Whether a capture takes the batch.
bool model_capture(TwinModel *m, GPtrArray *batch);
bool model_event_is_captured(TwinModel *m, const TwinCall *call);
void model_launch(TwinModel *m, TwinOp *launch);

// model_partners.c: edges between the k-th ops of several ranks or GPUs.
void model_pair(TwinModel *m);

// model_explore.c: finds deadlock, and hands each finished interleaving to model_find_faults.
void model_explore(TwinModel *m);
bool model_before(const TwinOrder *order, const TwinEvent *a, const TwinEvent *b);

// model_faults.c: races and lifetime faults.
void model_find_faults(TwinModel *m, const TwinOrder *order);
