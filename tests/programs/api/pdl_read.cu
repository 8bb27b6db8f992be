// Right answer: broken = race, fixed = clean. The fixed form is the programming guide's own pattern.
#include "common.cuh"
__global__ void primary(float *x) {
    cudaTriggerProgrammaticLaunchCompletion();
    x[threadIdx.x] = 1;
}
__global__ void reads_early(float *y, const float *x) {
    y[threadIdx.x] = x[threadIdx.x];
}
__global__ void reads_late(float *y, const float *x) {
    cudaGridDependencySynchronize();
    y[threadIdx.x] = x[threadIdx.x];
}
int main(int argc, char **argv) {
    float *x = device_floats(), *y = device_floats();
    cudaStream_t s = new_stream();
    primary<<<1, N, 0, s>>>(x);
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(N), 0, s, &attribute, 1};
    cudaLaunchKernelEx(&config, is_broken(argc, argv) ? reads_early : reads_late, y, (const float *)x);
    cudaDeviceSynchronize();
}
