// Right answer: broken (sum on one rank, max on the other) = mismatch, fixed = clean.
#include "nccl_common.cuh"
int main(int argc, char **argv) {
    set_up();
    ncclGroupStart();
    EACH ncclAllReduce(data[g], data[g], N, ncclFloat, g && is_broken(argc, argv) ? ncclMax : ncclSum, comm[g],
                       stream[g]);
    ncclGroupEnd();
    finish();
}
