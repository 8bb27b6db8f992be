// Right answer: broken = race, fixed = clean.
// ncclCommFinalize and ncclCommDestroy wait for the communicator's ops (nccl.h; src/init.cc, commDestroySync).
#include "nccl_common.cuh"
int main(int argc, char **argv) {
    set_up();
    ncclGroupStart();
    EACH ncclAllReduce(data[g], data[g], N, ncclFloat, ncclSum, comm[g], stream[g]);
    ncclGroupEnd();
    if (!is_broken(argc, argv))
        EACH ncclCommDestroy(comm[g]);
    float host[N];
    EACH cudaMemcpy(host, data[g], BYTES, cudaMemcpyDeviceToHost);
    finish();
}
