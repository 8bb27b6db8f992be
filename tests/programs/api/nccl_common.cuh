#include "common.cuh"
#include <nccl.h>
#define EACH for (int g = 0; g < 2 && cudaSetDevice(g) == cudaSuccess; g++)
static ncclComm_t comm[2];
static cudaStream_t stream[2], side[2];
static float *data[2], *other[2];
static void allocate() {
    EACH {
        stream[g] = new_stream();
        side[g] = new_stream();
        data[g] = device_floats(2 * N);
        other[g] = device_floats(2 * N);
    }
}
static void set_up() {
    ncclCommInitAll(comm, 2, NULL);
    allocate();
}
static void finish() {
    EACH cudaDeviceSynchronize();
}
