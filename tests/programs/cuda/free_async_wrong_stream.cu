// A temporary is handed from a producer stream to a consumer stream. Freeing it on the
// producer returns it to the pool while the consumer may still be reading it.
#include "common.cuh"

constexpr int kCount = 1 << 22, kBytes = kCount * sizeof(float);

__global__ void produce(float *out) {
    out[element()] = element();
}
__global__ void consume(const float *in, float *out) {
    out[element()] = 2 * in[element()];
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    float *temporary, *result;
    cudaStream_t producer, consumer;
    cudaEvent_t produced;
    CHECK(cudaMalloc(&result, kBytes));
    CHECK(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));

    CHECK(cudaMallocAsync(&temporary, kBytes, producer));
    produce<<<kCount / 256, 256, 0, producer>>>(temporary);
    CHECK(cudaEventRecord(produced, producer));
    CHECK(cudaStreamWaitEvent(consumer, produced));
    consume<<<kCount / 256, 256, 0, consumer>>>(temporary, result);
    CHECK(cudaFreeAsync(temporary, fixed ? consumer : producer));

    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(result));
}
