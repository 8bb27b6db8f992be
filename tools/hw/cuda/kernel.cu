// All of the backend's device code. One kernel does every job, so that all can share an SM without changing its split
// of shared memory, which only an idle SM can do.
#include "tools/hw/cuda/kernel.h"
#include "tools/hw/stamps/stamps.h"

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, 4) skew_job(Tables tables, Job job) {
    job_run(&tables, &job, blockIdx.x, threadIdx.x, THREADS_PER_BLOCK);
}

const void *job_kernel(void) {
    return (const void *)skew_job;
}
