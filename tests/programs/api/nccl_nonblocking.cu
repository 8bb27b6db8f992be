// Right answer: broken = race (or at least unknown), fixed = clean.
// On a communicator with blocking = 0, ncclGroupEnd may return before the kernels are in their streams; the program
// must poll ncclCommGetAsyncError first (NCCL docs/userguide/source/usage/groups.rst:175-183).
#include "nccl_common.cuh"
static void poll() {
    EACH for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) ncclCommGetAsyncError(comm[g], &state);
}
int main(int argc, char **argv) {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclGetUniqueId(&id);
    ncclGroupStart();
    EACH ncclCommInitRankConfig(&comm[g], 2, id, g, &config);
    ncclGroupEnd();
    poll();
    allocate();
    ncclGroupStart();
    EACH ncclAllReduce(data[g], data[g], N, ncclFloat, ncclSum, comm[g], stream[g]);
    ncclGroupEnd();
    if (!is_broken(argc, argv))
        poll();
    EACH copy<<<1, N, 0, stream[g]>>>(other[g], data[g]);
    finish();
}
