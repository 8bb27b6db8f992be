// A Chakra workload: its ranks in rank classes that share a graph, and what each node does. Ranks are the files'
// numbers; GPUs number those that are present from 0.
#pragma once

#include "sim/import/chakra/files.h"
#include "sim/import/chakra/graph.h"
#include "sim/trace/program.h"

typedef struct {
    char *name;            // of its communicator
    GArray *gpus;          // uint32_t
    bool partial;          // some of its ranks have no file
    uint32_t index;        // in the job; 0 is the world
    uint32_t rank_classes; // that have a member in it
} Communicator;

typedef enum {
    TASK_NOTHING,
    TASK_HOST,
    TASK_KERNEL,
    TASK_REPLAY, // communication that is known only by its duration
    TASK_COPY,
    TASK_COLLECTIVE,
    TASK_SEND,
    TASK_RECEIVE,
} TaskKind;

typedef struct {
    TaskKind kind;
    uint32_t other; // a collective's communicator, or the GPU of a peer
} Task;

// GPUs that make the same calls. A GPU that sends or receives is a rank class of its own.
typedef struct {
    const EtGraph *graph;
    GArray *gpus; // uint32_t
    Task *tasks;  // for each node
} RankClass;

typedef struct {
    RankFiles files;
    uint32_t gpus;
    bool copied; // all GPUs run the one graph, and there are not as many files
    GStringChunk *strings;
    GPtrArray *graphs, *rank_classes, *communicators;
    uint32_t *rank_class_of;           // for each GPU
    GPtrArray *warnings, *assumptions; // at most one of each kind
    GHashTable *said;                  // those kinds
} EtJob;

// `gpus` is 0 for as many as there are files.
EtJob *et_job_read(const char *path, uint32_t gpus, GError **error);
void et_job_free(EtJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EtJob, et_job_free)

static inline uint32_t rank_class_gpu(const RankClass *rank_class) {
    return g_array_index(rank_class->gpus, uint32_t, 0);
}

static inline uint32_t et_job_rank(const EtJob *job, uint32_t gpu) {
    return job->copied ? gpu : g_array_index(job->files.ranks, RankFile, gpu).rank;
}

// NO_RANK if the rank has no file.
uint32_t et_job_gpu(const EtJob *job, uint64_t rank);

// Adds a sentence to the job's `warnings` or `assumptions`, unless one with the same format is there.
void et_job_say(EtJob *job, GPtrArray *list, const char *format, ...) G_GNUC_PRINTF(3, 4);
