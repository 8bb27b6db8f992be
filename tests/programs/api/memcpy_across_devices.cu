// Right answer: broken = race, fixed = clean.
// A cudaMemcpy in the NULL stream between two devices follows all earlier work of both, and precedes their later work
// (CUDA programming guide, "Peer-to-Peer Memory Copy"), as cudaMemcpyPeer does.
#include "common.cuh"
int main(int argc, char **argv) {
    cudaSetDevice(1);
    float *there = device_floats(), *result = device_floats();
    cudaSetDevice(0);
    float *here = device_floats();
    cudaStream_t s = new_stream();
    if (is_broken(argc, argv))
        cudaMemcpyAsync(there, here, BYTES, cudaMemcpyDefault, s);
    else
        cudaMemcpy(there, here, BYTES, cudaMemcpyDefault);
    cudaSetDevice(1);
    copy<<<1, N>>>(result, there);
    cudaDeviceSynchronize();
}
