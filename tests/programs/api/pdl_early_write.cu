// Right answer: broken = race (or at least unknown), fixed = clean.
// A programmatic dependent launch may run beside the previous kernel until it calls cudaGridDependencySynchronize
// (driver_types.h, cudaLaunchAttributeProgrammaticStreamSerialization). That holds for its writes too.
#include "common.cuh"
__global__ void primary(float *out, const float *in) {
    cudaTriggerProgrammaticLaunchCompletion();
    out[threadIdx.x] = in[threadIdx.x];
}
__global__ void writes_early(float *in) {
    in[threadIdx.x] = 0;
    cudaGridDependencySynchronize();
}
__global__ void writes_late(float *in) {
    cudaGridDependencySynchronize();
    in[threadIdx.x] = 0;
}
int main(int argc, char **argv) {
    float *in = device_floats(), *out = device_floats();
    cudaStream_t s = new_stream();
    primary<<<1, N, 0, s>>>(out, in);
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(N), 0, s, &attribute, 1};
    cudaLaunchKernelEx(&config, is_broken(argc, argv) ? writes_early : writes_late, in);
    cudaDeviceSynchronize();
}
