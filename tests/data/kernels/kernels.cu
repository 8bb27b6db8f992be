// Kernels whose accesses tests/record/kernel_analysis_test.c knows. They are compiled, and never run.
#include <cassert>
#include <cstdio>

#define ELEMENT (blockIdx.x * blockDim.x + threadIdx.x)

struct Arguments {
    float factor;
    const float *in;
    float *out[2];
};

__device__ int counter;
__constant__ float weights[16];

__device__ __noinline__ float *pick(Arguments arguments, int index) {
    return arguments.out[index & 1];
}

__device__ __noinline__ float first_of(const float *values) {
    return values[threadIdx.x];
}

namespace ops {
template <class T> __global__ void scale(T *slice, T *table, int count) {
    if ((int)ELEMENT < count)
        slice[ELEMENT] *= table[ELEMENT % 16];
}
template __global__ void scale<float>(float *, float *, int);
} // namespace ops

extern "C" {

__global__ void in_struct(Arguments arguments, char index) {
    pick(arguments, index)[ELEMENT] = arguments.factor * __ldg(arguments.in + ELEMENT);
}

__global__ void with_offset(float *data, int offset) {
    data[offset + ELEMENT] = 1;
}

__global__ void between(float *data, int begin, int end) {
    if ((int)ELEMENT >= begin && (int)ELEMENT < end)
        data[ELEMENT] = 1;
}

__global__ void strided(float4 *out, const float4 *__restrict__ in, size_t count) {
    for (size_t i = ELEMENT; i < count; i += gridDim.x * blockDim.x)
        out[i] = in[i];
}

__global__ void stencil(float *out, const float *in, int count) {
    int i = ELEMENT;
    if (i > 0 && i < count - 1)
        out[i] = in[i - 1] + in[i + 1];
}

__global__ void histogram(int *bins, const unsigned char *data) {
    atomicAdd(&bins[data[ELEMENT]], 1);
}

__global__ void optional(float *out, const float *bias, float beta) {
    float value = bias ? bias[threadIdx.x] : 0;
    assert(value >= 0);
    if (beta != 0)
        value += beta * out[ELEMENT];
    out[ELEMENT] = value;
}

__global__ void variables(float *out) {
    __shared__ float staged[32];
    staged[threadIdx.x] = weights[threadIdx.x % 16];
    __syncthreads();
    *out = sinf(first_of(staged));
    printf("%d\n", atomicAdd(&counter, 1));
}

__global__ void batched(float **rows, float *out) {
    out[ELEMENT] = rows[blockIdx.x][threadIdx.x];
}

__global__ void indirect(float (*function)(float), float *out) {
    *out = function(1);
}

__global__ void publish(float *out, int *flag) {
    out[ELEMENT] = 1;
    __threadfence();
    atomicExch(flag, 1);
}
}
