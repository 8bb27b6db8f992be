// Two streams each scale their own slice of one allocation, and both read one table through
// a non-const pointer. That is correct unless the first slice runs into the second.
#include "common.cuh"

constexpr int kSlice = 1 << 20, kTable = 256;

__global__ void fill(float *out, float value, int count) {
    if (element() < count)
        out[element()] = value;
}
__global__ void scale(float *slice, float *table, int count) {
    if (element() < count)
        slice[element()] *= table[element() % kTable];
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    float *data, *table;
    CHECK(cudaMalloc(&data, 2 * kSlice * sizeof(float)));
    CHECK(cudaMalloc(&table, kTable * sizeof(float)));
    fill<<<2 * kSlice / 256, 256>>>(data, 1, 2 * kSlice);
    fill<<<kTable / 256, 256>>>(table, 3, kTable);
    CHECK(cudaDeviceSynchronize());

    const int counts[2] = {fixed ? kSlice : kSlice + 1024, kSlice};
    cudaStream_t streams[2];
    for (int i = 0; i < 2; i++) {
        CHECK(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
        scale<<<(counts[i] + 255) / 256, 256, 0, streams[i]>>>(data + i * kSlice, table, counts[i]);
    }

    for (cudaStream_t stream : streams)
        CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaFree(data));
    CHECK(cudaFree(table));
}
