// Forked workers that each take one request at a time, and answer with a line of text. A worker lives from one
// request to the next, so it can keep what it has read. One that dies loses its request alone, and is replaced.
#pragma once

#include "sim/base/error.h"

typedef struct {
    size_t request_size;
    // In a worker, which has its own copy of `context`: the answer, from g_malloc and with no line break.
    char *(*work)(void *context, const void *request);
    // In the caller. Without an `answer`, `error` says why.
    void (*done)(void *context, const void *request, const char *answer, const GError *error);
    void *context;
} WorkerPoolWork;

typedef struct WorkerPool WorkerPool;

// The processors that this process may use, and at most its share of the machine's, among `sharers` like it.
uint32_t worker_pool_usual_size(uint32_t sharers);

// Workers start as they are needed.
WorkerPool *worker_pool_new(WorkerPoolWork work);
void worker_pool_free(WorkerPool *worker_pool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WorkerPool, worker_pool_free)

// Begins the requests in order, at most `jobs` at once, and returns when all are done.
void worker_pool_run(WorkerPool *worker_pool, const GArray *requests, uint32_t jobs);
// Ends the workers, and so frees their memory.
void worker_pool_dismiss(WorkerPool *worker_pool);
