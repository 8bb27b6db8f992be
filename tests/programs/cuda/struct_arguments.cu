// Kernels take their pointers inside a struct. Two streams may share the input, but the
// second must wait before it reads the output of the first.
#include "common.cuh"
#include <initializer_list>

constexpr int kCount = 1 << 22, kBytes = kCount * sizeof(float);

struct ScaleArgs {
    float factor;
    const float *in;
    float *out;
};

__global__ void scale(ScaleArgs args) {
    args.out[element()] = args.factor * args.in[element()];
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    float *input, *hidden, *skip, *output;
    for (float **buffer : {&input, &hidden, &skip, &output})
        CHECK(cudaMalloc(buffer, kBytes));
    CHECK(cudaMemset(input, 0, kBytes));
    CHECK(cudaDeviceSynchronize());

    cudaStream_t first, second;
    cudaEvent_t written;
    CHECK(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
    CHECK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&written, cudaEventDisableTiming));

    scale<<<kCount / 256, 256, 0, first>>>({2, input, hidden});
    CHECK(cudaEventRecord(written, first));
    scale<<<kCount / 256, 256, 0, second>>>({3, input, skip});
    if (fixed)
        CHECK(cudaStreamWaitEvent(second, written));
    scale<<<kCount / 256, 256, 0, second>>>({4, hidden, output});

    CHECK(cudaDeviceSynchronize());
    for (float *buffer : {input, hidden, skip, output})
        CHECK(cudaFree(buffer));
}
