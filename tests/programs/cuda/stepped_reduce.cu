// An all-reduce that reads its peers' buffers through a table, between two barriers. Its PTX cannot be analysed, so
// stepped_reduce.json gives its steps. The broken form leaves out the second barrier, and the next fill then lands on a
// buffer that a peer still reads.
#include "common.cuh"

constexpr int kCount = 256;

__device__ void meet(int **signals, int rank, int world, int round) {
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x < world) {
        ((volatile int *)signals[threadIdx.x])[rank] = round;
        while (((volatile int *)signals[rank])[threadIdx.x] < round) {
        }
    }
    __syncthreads();
}

__global__ void reduce(float **buffers, int **signals, float *out, int rank, int world, int round, int meets_again) {
    meet(signals, rank, world, 2 * round + 1);
    for (int peer = 0; peer < world; peer++)
        out[element()] += buffers[peer][element()];
    if (meets_again)
        meet(signals, rank, world, 2 * round + 2);
}

template <class Item> static Item **upload(Item *(&pointers)[kGpus]) {
    Item **table;
    CHECK(cudaMalloc(&table, sizeof pointers));
    CHECK(cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyDefault));
    return table;
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    float *buffers[kGpus], *out[kGpus], **buffer_tables[kGpus];
    int *signals[kGpus], **signal_tables[kGpus];
    on_each_gpu([&](int gpu) {
        CHECK(cudaDeviceEnablePeerAccess(1 - gpu, 0));
        CHECK(cudaMalloc(&buffers[gpu], kCount * sizeof(float)));
        CHECK(cudaMalloc(&out[gpu], kCount * sizeof(float)));
        CHECK(cudaMalloc(&signals[gpu], kGpus * sizeof(int)));
        CHECK(cudaMemset(signals[gpu], 0, kGpus * sizeof(int)));
        CHECK(cudaDeviceSynchronize());
    });
    on_each_gpu([&](int gpu) { buffer_tables[gpu] = upload(buffers), signal_tables[gpu] = upload(signals); });
    for (int round = 0; round < 2; round++) {
        on_each_gpu([&](int gpu) {
            CHECK(cudaMemsetAsync(buffers[gpu], 0, kCount * sizeof(float)));
            reduce<<<1, kCount>>>(buffer_tables[gpu], signal_tables[gpu], out[gpu], gpu, kGpus, round, fixed);
        });
    }
    on_each_gpu([](int) { CHECK(cudaDeviceSynchronize()); });
}
