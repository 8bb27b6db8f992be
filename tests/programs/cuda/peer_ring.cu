// Each GPU pushes a block into its neighbour's inbox, as in openxla/xla#19555. Without a
// handshake, the copy races with the neighbour's reads of that inbox, before and after.
#include "common.cuh"

constexpr int kCount = 1 << 22, kBytes = kCount * sizeof(float);

__global__ void fill(float *out, float value) {
    out[element()] = value;
}
__global__ void step(const float *inbox, float *outbox) {
    outbox[element()] = inbox[element()] + 1;
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    float *inbox[kGpus], *outbox[kGpus];
    cudaStream_t stream[kGpus];
    cudaEvent_t ready[kGpus], sent[kGpus];
    on_each_gpu([&](int g) {
        CHECK(cudaMalloc(&inbox[g], kBytes));
        CHECK(cudaMalloc(&outbox[g], kBytes));
        CHECK(cudaStreamCreateWithFlags(&stream[g], cudaStreamNonBlocking));
        CHECK(cudaEventCreate(&ready[g]));
        CHECK(cudaEventCreate(&sent[g]));
        fill<<<kCount / 256, 256, 0, stream[g]>>>(inbox[g], g);
        CHECK(cudaStreamSynchronize(stream[g]));
    });
    for (int round = 0; round < 3; round++) {
        on_each_gpu([&](int g) {
            step<<<kCount / 256, 256, 0, stream[g]>>>(inbox[g], outbox[g]);
            CHECK(cudaEventRecord(ready[g], stream[g]));
        });
        on_each_gpu([&](int g) {
            const int next = (g + 1) % kGpus;
            if (fixed)
                CHECK(cudaStreamWaitEvent(stream[g], ready[next]));
            CHECK(cudaMemcpyPeerAsync(inbox[next], next, outbox[g], g, kBytes, stream[g]));
            CHECK(cudaEventRecord(sent[g], stream[g]));
        });
        on_each_gpu([&](int g) {
            if (fixed)
                CHECK(cudaStreamWaitEvent(stream[g], sent[(g + kGpus - 1) % kGpus]));
        });
    }
    on_each_gpu([](int) { CHECK(cudaDeviceSynchronize()); });
}
