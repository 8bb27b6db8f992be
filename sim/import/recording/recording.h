// What a first pass learns from all the logs, and a second needs in order to write each call as a line of the trace.
#pragma once

#include "sim/base/idmap.h"
#include "sim/base/json.h"
#include "sim/import/recording/log.h"
#include "sim/import/recording/merge.h"
#include "sim/import/recording/places.h"

typedef struct Process Process;

typedef struct {
    Process *process;
    int rank; // -1 unless it is declared
    char *name;
    uint64_t calls;     // written so far
    IdMap followers;    // position to a GPtrArray of the trace threads that follow that many calls
    GTree *free_events; // the numbers of names that it may use again (events.h), or NULL
} TraceThread;

struct Process {
    char *path;
    FILE *log;
    uint32_t number, line;
    IdMap trace_threads;
    GHashTable *last_uses;          // the lines after which an event's record is not needed
    uint64_t work[RECORD_MAX_GPUS]; // kernels, copies and the like, by GPU
    bool uses[RECORD_MAX_GPUS];     // its streams
    int rank;
    int first_rank;  // of its node, if it `has_node`
    int working_gpu; // in a virtual world: the GPU that it last gave work, plus 1
    char *prefix;    // of its threads' names, since a rank may have several processes
    bool exited, has_calls, has_node, declares_threads;
};

typedef struct {
    Process *process;
    int gpu;
    uint64_t bytes;
    char *space, *wanted_name;
    const char *name; // NULL until it is in the trace
    bool stream_ordered;
} LoggedBuffer;

typedef struct {
    int priority;
    bool blocking;
    cJSON *at; // where it was made, or NULL
    char *wanted_name;
    const char *name;
} LoggedStream;

typedef struct {
    GArray *gpus; // by NCCL rank; -1 for a member that never came
    uint64_t id;
    const char *name;
    bool unusable;
    bool by_place; // as rank_trace.h has it
} LoggedComm;

typedef struct {
    const Placement *placement;
    GPtrArray *processes;
    IdMap buffers, streams, comms, events;
    GHashTable *words;                // see words.h
    Process *owners[RECORD_MAX_GPUS]; // whose legacy stream is a GPU's `default`
    bool shared[RECORD_MAX_GPUS];     // by several processes
    Places places;
    int ranks;
    uint32_t callers; // processes that made calls
    bool cut_short, has_ipc, declares_order;
    GPtrArray *gaps, *assumptions;
    GPtrArray *open_gaps; // that a later line may yet close
} Recording;

bool recording_load(Recording *recording, const char *folder, const Placement *placement, GError **error);
void recording_clear(Recording *recording);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Recording, recording_clear)

// Adds a sentence that is not there yet, and takes it.
void sentences_add(GPtrArray *sentences, char *sentence);
void sentences_add_all(GPtrArray *sentences, const GPtrArray *more);

// The process's next line, or NULL at the end of its log or on an error. A last line that is cut short is left out.
cJSON *process_next(Recording *recording, Process *process, GError **error);
void process_rewind(Process *process);
// NULL for a line that is a fact.
TraceThread *process_trace_thread_of(Process *process, const cJSON *line);
TraceThread *process_trace_thread(Process *process, uint64_t number);
// The trace thread that an `after` line of `follower` names.
TraceThread *recording_followed(const Recording *recording, const TraceThread *follower, const cJSON *line);

const cJSON *line_item(const cJSON *line, const char *key);
bool line_has(const cJSON *line, const char *key);
// A field that is missing, or of another type, gives 0 or "".
uint64_t line_number(const cJSON *line, const char *key);
const char *line_text(const cJSON *line, const char *key);
bool line_is(const cJSON *line, const char *op);
// A GPU or a rank, which is in range.
int line_gpu(const cJSON *line, const char *key);
// From a region's first byte to its last.
uint64_t region_reach(const cJSON *region);
