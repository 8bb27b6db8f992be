// Right answer: broken = race, fixed = clean.
// cudaFreeHost and cudaHostUnregister wait for the whole device, as cudaFree does (as measured on an H200).
#include "common.cuh"
int main(int argc, char **argv) {
    float *x = device_floats(), *staging;
    cudaStream_t a = new_stream(), b = new_stream();
    cudaMallocHost(&staging, BYTES);
    cudaMemcpyAsync(x, staging, BYTES, cudaMemcpyHostToDevice, a);
    if (!is_broken(argc, argv))
        cudaFreeHost(staging);
    fill<<<1, N, 0, b>>>(x, 1);
    cudaDeviceSynchronize();
}
