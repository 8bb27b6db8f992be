// The stepper's state, and the functions of its parts. Only this folder includes it.
#pragma once

#include "sim/order/stepper.h"

typedef struct Stream Stream;
typedef struct Capture Capture;

// One host call, with its names looked up.
typedef struct {
    Site site;
    Thread *thread; // NULL when a graph replays it
    Stream *stream;
    Footprint *footprint, *early; // the call's own until a node takes them
    uint64_t bytes;
    Copy copy;
} Call;

// The latest ops of a set of streams, for a wait that is for them all. One node stands for those of long ago.
typedef struct {
    Node *older;       // comes after the latest op of each stream that is not in `recent`; may be NULL
    GPtrArray *recent; // Stream
} Tails;

// The blocking streams count only with work that no op on the legacy stream comes after yet.
typedef enum { TAILS_ALL, TAILS_BLOCKING, TAILS_COUNT } TailsKind;

// A GPU, and its rank.
typedef struct {
    IdMap named, members, events; // by name or communicator: its Stream, Member and Event objects
    GPtrArray *streams;
    Stream *legacy;
    Tails tails[TAILS_COUNT];
    uint32_t capturing; // how many of its streams are
} Device;

struct Stream {
    Device *device; // NULL for a stream of a graph
    Chain *chain;
    Node *tail;
    Node *kernel; // for early reads: if the tail is a kernel, the first part of it to start
    Capture *capture;
    uint32_t slot; // among the capture's streams
    StreamKind kind;
    bool recent[TAILS_COUNT];
    int8_t priority;
};

// One GPU's part in one communicator.
typedef struct {
    uint32_t place; // in the declared order
    Node *tail;
    Chain *chain;
    Node *join; // while a group is being queued
} Member;

// A thread's open NCCL group.
typedef struct {
    uint32_t depth;
    Site start;
    GArray *held;   // Call, or NULL
    Site ungrouped; // the thread's latest NCCL op outside a group
    bool warned;
} Group;

typedef struct Event {
    Node *record;              // the latest; NULL if there is none or it was captured
    Site captured;             // the latest, if it was captured; otherwise `op` is NULL
    uint64_t capture;          // then, the number of that capture
    uint32_t index;            // and the record's index in it
    struct SharedEvent *watch; // for an event that is used with `from`
} Event;

typedef enum {
    CHANNEL_COLLECTIVE,
    CHANNEL_BARRIER,
    CHANNEL_MESSAGE,
    CHANNEL_NOTIFY,
    CHANNEL_SIGNAL,
    CHANNEL_TYPES
} ChannelType;

struct Stepper {
    const Plan *plan;
    const Program *program;
    StepperOptions options;
    Findings *findings;
    Cursors cursors;
    Buffers buffers;
    Graph graph;
    Thread *threads;
    uint32_t *first_thread; // by rank
    uint64_t kept_calls;    // held by groups and graphs
    Meter meter;

    Device *devices; // streams.c

    IdMap waits; // events.c

    IdMap channels[CHANNEL_TYPES];    // matches.c
    Pool pair_channels, pair_matches; // those with up to two participants
    uint64_t open_participants;

    IdMap words; // values.c
    bool *orderings_met;

    Group *groups; // nccl.c; by thread
    uint32_t open_groups;
    struct CommOrder *comm_order;

    GPtrArray *captures; // capture.c: the open ones
    IdMap graphs, graph_chains;
    uint64_t capture_count;

    struct CallOrder *call_order; // call_order.c; NULL where line order is the program's
    struct Caches *caches;        // caches.c; NULL where no caching allocator is watched
};

// stepper.c
// Whether `epoch` certainly happens before `clock`. It passes a doubt on to the checker.
bool stepper_knows(Stepper *stepper, const Clock *clock, Epoch epoch);

// calls.c
// Finds the call's regions. `ends` gets those that a copy or an NCCL op reads and writes, at MODE_READ and MODE_WRITE.
bool call_locate(Stepper *stepper, Call *call, Place ends[2], GError **error);
void call_drop(Stepper *stepper, Call *call);
// Makes the node of a stream op, which also starts after `after` if that is not NULL. The caller may add what its end
// waits for.
Node *call_queue(Stepper *stepper, Call *call, Node *after);
// Makes a node that holds up the call's thread, and takes `footprint`, which may be NULL. The caller may add what its
// end waits for.
Node *call_on_host(Stepper *stepper, const Call *call, Role role, Footprint *footprint);

// memory.c
bool memory_alloc(Stepper *stepper, Call *call, GError **error);
bool memory_free(Stepper *stepper, const Call *call, GError **error);
bool memory_record_stream(Stepper *stepper, const Call *call, GError **error);
bool memory_copy(Stepper *stepper, Call *call, GError **error);

// streams.c
Stream *stream_new(Stepper *stepper, uint32_t gpu, Name name);

static inline Stream *stream_find(Stepper *stepper, uint32_t gpu, Name name) {
    Stream *stream = idmap_get(&stepper->devices[gpu].named, name);
    return stream ? stream : stream_new(stepper, gpu, name);
}
void streams_clear(Stepper *stepper);
void stream_declare(Stepper *stepper, Stream *stream, bool blocking);
// Makes `point` come after the stream's earlier work: all that its next op would come after.
void stream_precede(Stepper *stepper, const Stream *stream, Point *point);
// The same, but for the stream's own previous op.
void stream_precede_across(Stepper *stepper, const Stream *stream, Point *point);
// Makes `node` the stream's latest op.
void stream_advance(Stepper *stepper, Stream *stream, Node *node);
void stream_sync(Stepper *stepper, const Stream *stream, Point *point);
// Makes the call's thread wait for the call's GPU.
void device_sync(Stepper *stepper, const Call *call);

// events.c
bool event_record(Stepper *stepper, Call *call, GError **error);
// A `wait` or an `event_sync`.
void event_wait(Stepper *stepper, Call *call);
// Binds a wait with `from` as it is called, and notes the calls of the records that it may be bound to.
void event_called(Stepper *stepper, Node *node);
void event_note_wait(Stepper *stepper, const Site *site, bool recorded);
void events_finish(Stepper *stepper);
void events_clear(Stepper *stepper);

// values.c
void value_started(Stepper *stepper, Node *node);
// Takes the end of a write.
void value_written(Stepper *stepper, Node *node);
// Reports a wait that is stuck. Returns false if the imposed orderings are what stopped the program.
bool values_finish(Stepper *stepper, bool all_read);
void values_clear(Stepper *stepper);

// matches.c
// NULL if the GPU is no member.
Member *member_find(Stepper *stepper, uint32_t comm, uint32_t gpu);
// Fails unless the op's GPU, and its `peer` or `root`, belong to its communicator.
bool members_check(Stepper *stepper, const Site *site, GError **error);
// Matches the node of an NCCL op, barrier, notify, await, signal or wait_signal with those of its partners.
void match_join(Stepper *stepper, Node *node);
void matches_finish(Stepper *stepper);
void matches_clear(Stepper *stepper);

// nccl.c
bool nccl_call(Stepper *stepper, Call *call, GError **error);
// The host waits for its GPU's ops on the call's communicator.
bool nccl_drain(Stepper *stepper, const Call *call, GError **error);
bool group_call(Stepper *stepper, const Call *call, GError **error);
// Makes the nodes of one GPU's ops of a group, or of one op.
void nccl_queue(Stepper *stepper, Call *calls, uint32_t count);
bool groups_finish(Stepper *stepper, GError **error);
void groups_clear(Stepper *stepper);

// comm_order.c
// Unless its warnings are `wanted`, it notes nothing.
struct CommOrder *comm_order_new(const Plan *plan, bool wanted);
void comm_order_note(Stepper *stepper, const Site *site);
void comm_order_free(struct CommOrder *order);

// call_order.c
// NULL if no rank has threads whose order is open.
struct CallOrder *call_order_new(const Stepper *stepper);
// Takes each call, before it is made.
void call_order_note(Stepper *stepper, const Call *call);
// Takes each NCCL op that the latest call queues.
void call_order_note_nccl(Stepper *stepper, const Site *site);
void call_order_free(struct CallOrder *order);

// caches.c
// NULL if the program has no `cache_free`, or its warnings are not wanted.
struct Caches *caches_new(const Stepper *stepper);
// A `cache_alloc` or a `cache_free`.
bool cache_call(Stepper *stepper, const Call *call, GError **error);
// Takes each node of a stream that has a footprint, as it is made.
void caches_note_accesses(Stepper *stepper, Node *node);
// Takes a node that is a `first_use`, as it starts.
void caches_first_use(Stepper *stepper, const Node *node);
void caches_free(Stepper *stepper);

// capture.c
bool capture_begin(Stepper *stepper, const Call *call, GError **error);
bool capture_end(Stepper *stepper, const Call *call, GError **error);
// Records calls of one GPU, more than one being a group, if their streams are capturing. Returns whether it did.
bool capture_calls(Stepper *stepper, Call *calls, uint32_t count);
// These return whether the call was taken care of: captured, or reported as a fault.
bool capture_record(Stepper *stepper, Call *call, Event *event);
bool capture_wait(Stepper *stepper, Call *call, const Event *event);
// Reports the host's wait for `stream` or, if that is NULL, for the call's GPU, where a capture forbids it.
void capture_forbid_sync(Stepper *stepper, const Call *call, const Stream *stream);
void capture_forbid_call(Stepper *stepper, const Call *call);
void capture_note_legacy(Stepper *stepper, const Call *call);
void capture_report_crossing(Stepper *stepper, const Site *record, const Site *wait);
bool graph_launch(Stepper *stepper, const Call *call, GError **error);
bool captures_finish(Stepper *stepper, GError **error);
void captures_clear(Stepper *stepper);
