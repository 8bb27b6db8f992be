// The second pass: names for the things that calls mention, and the lines that declare them on first use.
#pragma once

#include "sim/import/recording/recording.h"

typedef struct {
    Recording *recording;
    Emitter *emitter;
    MergeSummary *summary;
    GStringChunk *texts;
    GHashTable *counts; // "GPU:kind:name" to the number of things that have wanted it
    GHashTable *views;  // "GPU:name" to what it names now
    GHashTable *barriers;
    IdMap numbered; // the id of an event or a graph to its name
    IdMap guests;   // a process and a GPU that it shares, to a GPtrArray of its streams' names
} Scribe;

void scribe_init(Scribe *scribe, Recording *recording, Emitter *emitter, MergeSummary *summary);
void scribe_clear(Scribe *scribe);

// A line of the lane. A negative `gpu` is its rank's own.
OpRecord scribe_begin(Scribe *scribe, Lane *lane, OpKind kind, int gpu);

// These give the name in the trace, which lasts as long as the scribe.
const char *scribe_thread(Scribe *scribe, Lane *lane);
const char *scribe_stream(Scribe *scribe, Lane *lane, uint64_t id, int gpu);
const char *scribe_numbered(Scribe *scribe, const char *kind, uint64_t id, int rank);
const char *scribe_comm(Scribe *scribe, LoggedComm *comm);
const char *scribe_barrier(Scribe *scribe, const char *name, const cJSON *ranks);
// The streams that the lane's process has used on a GPU that it shares, or NULL.
const GPtrArray *scribe_own_streams(Scribe *scribe, const Lane *lane, int gpu);

// NULL if no log declares it.
LoggedBuffer *scribe_buffer(Scribe *scribe, uint64_t id);
// Gives the buffer its name, and adds the fields of its `alloc` to `line`.
void scribe_name_buffer(Scribe *scribe, LoggedBuffer *buffer, OpRecord *line);
// Writes an `alloc` if there has been none.
void scribe_declare_buffer(Scribe *scribe, Lane *lane, LoggedBuffer *buffer);
// The region of an op on `gpu`; it has no `buf` if no log declares it. `named` holds the views that the op uses
// already.
RegionRecord scribe_region(Scribe *scribe, Lane *lane, const cJSON *region, int gpu, GPtrArray *named);

int lane_rank(const Lane *lane);
