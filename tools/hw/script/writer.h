// What the files that write a script share. They take the ops of all ranks in line order, in which a name, an event's
// record and a stream's tail have the meaning that the format gives them.
#pragma once

#include "sim/order/buffer.h"
#include "tools/hw/script/script.h"

// A thread has made this many calls. Zeroed, it is no call.
typedef struct {
    uint32_t thread, calls;
} Mark;

// A job that belongs to an op, and what each of its turns needs.
typedef struct {
    uint32_t job;
    uint8_t before, after; // a bit for each Phase whose delay goes there
    uint64_t hold_ns;
    struct Member *member; // of a JOB_AWAIT or JOB_RELEASE that keeps a communicator's order; NULL for a signal
} Duty;

enum { AT_START = 1 << PHASE_START, AT_END = 1 << PHASE_END };

// One op, or one GPU's ops of a group. Its pieces follow each other, and so do their touches.
typedef struct {
    uint32_t first_piece, piece_count;
    GArray *duties; // or NULL
} Bundle;

typedef struct {
    uint32_t graph;
    bool open;
    Site begin;
    GArray *bundles;
    Mark last; // its end, or its latest launch
} Recording;

typedef struct {
    uint32_t stream, gpu;
    StreamKind kind;
    bool used;         // so it is too late to change how it is made
    bool after_kernel; // its latest op is one
    bool unfenced;     // it is blocking, and has work that the default stream does not follow yet
    uint64_t ops;
    uint64_t default_ops; // how many of the default stream's it follows
    Recording *capture;
    Mark last;
    uint32_t calls, pacer; // since the job that the host will next wait for
} Lineup;

// One record of an event. Each has a CUDA event of its own, unless `from` names it.
typedef struct {
    uint32_t event;
    Recording *capture;
    Mark call;
} Signpost;

// A member's ops are in several streams, or some are in a graph.
enum { HABIT_SPREAD = 1, HABIT_CAPTURED = 2 };

// One GPU's part in a communicator.
typedef struct Member {
    Lineup *first_stream;
    Signpost ended; // its latest op, with HABIT_SPREAD
    Lineup *ended_on;
    uint32_t ticket; // the word that its latest op sets, with HABIT_CAPTURED
    Mark last;
    uint8_t habits;
} Member;

// What must be known from the start, and shows only later. A script is written again once it is.
typedef struct {
    IdMap members;  // (communicator, GPU) to a uint8_t
    bool redeclare; // a stream changes between blocking and not, which no real one can
    bool overtakes; // a thread feeds a GPU on a later line than another syncs it, so a real sync may wait for that too
    bool changed;
} Hindsight;

typedef struct {
    Script *script;
    const Program *program;
    const Plan *plan;
    const ScriptOptions *options;
    Hindsight *hindsight;
    Delays *delays;
    Buffers buffers;
    bool emulates;     // the legacy stream and device syncs, with streams and events
    bool defers_frees; // to the run's end
    bool inspects;     // the jobs beside a real call look at its buffers

    // The op at hand.
    uint32_t thread, piece;
    Site site;
    Bundle bundle;
    Lineup *stream;

    IdMap streams, events, graphs, flags, members, scratch, turns_taken, sequences;
    GPtrArray **streams_of; // by GPU
    uint32_t *synced_by;    // likewise: the latest thread to sync it, plus 1
    GPtrArray *recordings;
    GArray *lives;   // memory.c: by allocation
    GArray **held;   // groups.c: by thread
    uint32_t *depth; // of its groups
    GArray *turn_jobs;
} Writer;

// calls.c
ScriptCall *emit(Writer *writer, CallKind kind, Lineup *stream, uint32_t object);
// The same, for the piece's own call.
ScriptCall *emit_own(Writer *writer, CallKind kind, Lineup *stream, uint32_t object);
Mark mark_now(const Writer *writer);
// Holds this thread until another has made a call that line order puts first.
void follow(Writer *writer, Mark mark);
// The stream, made on first use.
Lineup *stream_named(Writer *writer, uint32_t gpu, Name name);
// Gives the stream's next op its order with the legacy stream, or with the blocking ones.
void stream_enter(Writer *writer, Lineup *stream);
Signpost signpost_set(Writer *writer, Lineup *stream);
void signpost_await(Writer *writer, const Signpost *signpost, Lineup *stream);
// Makes `then` wait for what `first` holds.
void stream_join(Writer *writer, Lineup *first, Lineup *then);
// The host waits for the stream's own ops, for its earlier work, or for all streams of the op's GPU.
void host_await_tail(Writer *writer, Lineup *stream);
void host_await_stream(Writer *writer, Lineup *stream);
void host_await_gpu(Writer *writer);
void write_stream(Writer *writer);
void write_record(Writer *writer);
void write_wait(Writer *writer);
void write_capture_begin(Writer *writer);
void write_capture_end(Writer *writer);
bool write_graph_launch(Writer *writer, GError **error);

// jobs.c
// Adds a piece, makes it the one at hand, and adds it to the bundle at hand.
Piece *piece_add(Writer *writer, const Site *site);
// Launches a job for the bundle at hand, on all its touches or none. With no stream, the host does it.
Duty *job_add(Writer *writer, JobKind kind, Lineup *stream, bool touches);
// Makes the job just added the last that times the bundle's pieces and, if there is none yet, the first.
void job_times(Writer *writer);
// Runs the bundle at hand now or, in a capture, at each launch.
void bundle_close(Writer *writer, Recording *capture);
// `launch` is NULL outside a graph.
void bundle_run(Writer *writer, const Bundle *bundle, const Site *launch);

typedef enum { SEQUENCE_SIGNAL, SEQUENCE_NOTIFY, SEQUENCE_BARRIER, SEQUENCE_COLLECTIVE, SEQUENCE_MESSAGE } Sequence;
// The k-th call for each `side` gets the same slot, which begins as NO_INDEX.
uint32_t *sequence_next(Writer *writer, Sequence sequence, uint32_t object, uint32_t from, uint32_t to, uint32_t side);

// The word of a `signal` or `wait_signal`. Each pair has its own.
uint32_t signal_word(Writer *writer, const Site *site);
// The delays for these phases (a bit each). An op that is not `called` has that of its call at its start.
uint64_t delay_ns(const Writer *writer, const Site *site, unsigned phases, bool called);
void pause_for(Writer *writer, uint64_t ns);
// Holds the stream for the delays of an op that has no job to take them.
void hold_stream(Writer *writer, unsigned phases);
// Sorts the turns by job, and gives each job its blocks.
void jobs_finish(Writer *writer);

// memory.c

// All of a scratch buffer, for an op that lacks a region. Ops that give the same `user`, size and mode share one, and
// so must follow each other.
Touch scratch_touch(Writer *writer, uint64_t user, uint32_t gpu, Space space, uint64_t bytes, TouchMode mode);
// Finds a region of the op at hand. Its touch counts bytes until the buffers are laid out.
bool touch_locate(Writer *writer, const Region *region, Touch *touch, GError **error);
// Adds it to the piece at hand. One that the op's GPU cannot reach is hidden.
Touch *touch_add(Writer *writer, Touch touch);
bool write_alloc(Writer *writer, GError **error);
bool write_free(Writer *writer, GError **error);
bool write_record_stream(Writer *writer, GError **error);
// The calls that give the buffers their first contents, and those that check their last.
void write_first_and_last(Writer *writer);
void memory_begin(Writer *writer);

// work.c
bool write_kernel(Writer *writer, GError **error);
bool write_memset(Writer *writer, GError **error);
bool write_copy(Writer *writer, GError **error);

// groups.c
bool write_nccl(Writer *writer, GError **error);
void write_group(Writer *writer);
// Seats an NCCL op's act opposite its partners.
void meeting_seat(Writer *writer, uint32_t index);
