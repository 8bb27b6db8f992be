// The kernel that runs a Job. Its parameters are a Tables and a Job, and its blocks have THREADS_PER_BLOCK threads.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

const void *job_kernel(void);

#ifdef __cplusplus
}
#endif
