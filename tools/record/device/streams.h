// Streams, and how much of each is known to be finished.
//
// Nothing runs, so the device chooses when work is done. Saying so early would add order and hide races. Work is done
// only when the program has waited for it, or keeps asking.
#pragma once

#include "calls.h"
#include "polls.h"
#include "sim/trace/cuda_rules.h"

typedef struct Stream Stream;
typedef struct Graph Graph;

// For each of some streams, a number of its ops.
typedef struct {
    struct Tick *ticks;
    size_t count;
} Progress;

// The indices of some nodes of one graph.
typedef struct {
    size_t *all, count;
} NodeSet;

// All that a kernel may write, if that is `known`.
typedef struct {
    struct Interval {
        uintptr_t begin, end;
    } * all;
    size_t count;
    bool known;
} Written;

struct Stream {
    uint32_t magic;
    Place place;
    StreamKind kind;
    int priority;
    uint64_t ops, done;
    int done_for;     // the trace thread that waited for `done`
    Progress follows; // of other streams
    Graph *capture;   // or NULL
    NodeSet tails;    // those of the capture that its next op follows
    bool triggers;    // its latest op is a kernel that lets a dependent launch begin before it ends
    Written written;  // by its latest op
    bool continues;   // its next call is part of the same kernel, and so of the same node of a capture
    Polls polls;
    uint64_t callbacks, callbacks_done; // host functions
    int callback_trace_thread;          // plus 1
    uint64_t first_callback_op;         // `ops` at the launch of the first that has not returned
    Stream *next;                       // of its GPU
};

// A cudaStream_t, or one of the constants.
typedef void *Handle;
#define STREAM_PER_THREAD ((Handle)2)

// Exports `name`, and its form for programs with per-thread default streams. `call` uses the parameter `stream`.
#define STREAM_API(name, call, ...)                                                                                    \
    API int name(__VA_ARGS__) {                                                                                        \
        LOCKED;                                                                                                        \
        return call;                                                                                                   \
    }                                                                                                                  \
    API int name##_ptsz(__VA_ARGS__) {                                                                                 \
        LOCKED;                                                                                                        \
        stream = stream ? stream : STREAM_PER_THREAD;                                                                  \
        return call;                                                                                                   \
    }
#define STREAM_ALIAS(other, name) ALIAS(other, name) ALIAS(other##_ptsz, name##_ptsz)

// The same for a call that has no such parameter, and uses the default stream.
#define DEFAULT_STREAM_API(name, call, ...)                                                                            \
    API int name(__VA_ARGS__) {                                                                                        \
        LOCKED;                                                                                                        \
        Handle stream = NULL;                                                                                          \
        return call;                                                                                                   \
    }                                                                                                                  \
    API int name##_ptds(__VA_ARGS__) {                                                                                 \
        LOCKED;                                                                                                        \
        Handle stream = STREAM_PER_THREAD;                                                                             \
        return call;                                                                                                   \
    }

// NULL for a bad handle. A default stream is that of `gpu`, or of the current one.
Stream *stream_on(Handle handle, int gpu);
Stream *stream_of(Handle handle);
Stream *stream_new(int gpu, bool blocking, int priority);
Stream *streams_of_gpu(int gpu);

// Writes a call that adds an op to the stream.
void stream_call(Stream *stream, const char *op, const char *name, const Text *fields);
// Makes `stream` wait for what `other` holds, through an event of its own.
void stream_follow(Stream *stream, Stream *other);
// Notes that the host has waited for a stream.
void stream_finish(Stream *stream);
// The host waits for a stream, or for a GPU, in the call with this name, which may be NULL.
void stream_synchronize(Stream *stream, const char *name);
void gpu_synchronize(int gpu, const char *name);

// Adds to `progress` all that the stream's next op follows.
void progress_add_stream(Progress *progress, Stream *stream);
void progress_add(Progress *progress, const Progress *more);
// It waits for host functions, and lets other threads into the device meanwhile.
void progress_finish(const Progress *progress);
void progress_clear(Progress *progress);

// Answers a query. If the answer tells this thread something new, it writes the call `op`.
int progress_query(const Progress *progress, Polls *polls, const char *op, const Place *place, const Text *fields);
