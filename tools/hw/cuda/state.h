// What the files of the CUDA driver share.
#pragma once

#include "tools/hw/run/driver.h"

#include <cuda_runtime_api.h>

typedef struct Nccl Nccl;

struct Driver {
    Machine machine;
    const Script *script;
    size_t *filling_bytes; // by device: the shared memory with which a block keeps another such off its SM
    cudaStream_t *streams;
    cudaEvent_t *events;
    cudaGraphExec_t *graphs;
    // cuStreamWriteValue64 and cuStreamWaitValue64, which the runtime does not have.
    int (*write_value)(cudaStream_t stream, void *word, uint64_t value, unsigned flags);
    int (*wait_value)(cudaStream_t stream, void *word, uint64_t value, unsigned flags);
    Nccl *nccl; // or NULL
};

// device.c

bool cuda_check(cudaError_t status, const char *call, GError **error);
#define CUDA(function, ...) cuda_check(function(__VA_ARGS__), #function, error)

// Makes it the calling thread's.
bool cuda_use(uint32_t device, GError **error);

// Libraries are never closed. One that is there already, as under `skew record`, goes before any file. NULL if there is
// neither.
void *library_open(const char *file, const char *symbol);

// nccl.c

// NULL if there is no NCCL. It appends its version to `software`.
Nccl *nccl_open(GString *software);
void nccl_close(Nccl *nccl);
bool nccl_connect(Driver *driver, GError **error);
bool nccl_request(const Driver *driver, const Request *request, cudaStream_t stream, GError **error);
