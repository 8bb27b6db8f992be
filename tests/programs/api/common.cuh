// Helpers of the programs in this folder. Build with: nvcc -arch=sm_90 -cudart shared, the recorder's header, and
// -lcuda -lnccl -lcublas -lcublasLt
#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>
#include <skew_record.h>
enum { N = 256, BYTES = N * sizeof(float) };
static __global__ void fill(float *x, float v) {
    x[threadIdx.x] = v;
}
static __global__ void copy(float *to, const float *from) {
    to[threadIdx.x] = from[threadIdx.x];
}
static float *device_floats(size_t n = N) {
    float *p;
    cudaMalloc(&p, n * sizeof(float));
    return p;
}
static cudaStream_t new_stream() {
    cudaStream_t s;
    cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);
    return s;
}
static bool is_broken(int argc, char **argv) {
    return argc > 1 && !strcmp(argv[1], "broken");
}
static void host_access(SkewAccessKind kind, const void *p, size_t bytes) {
    SkewAccess access = {kind, p, bytes};
    SkewWork work = {"host access", &access, 1};
    skew_record_host(&work);
}
