// Calls whose structs the virtual device declares for itself, made through NVIDIA's headers and real libraries. Two
// threads each run a graph that is built from nodes; without the graph's edge, its kernel races with its memset.
#include "common.cuh"
#include <cublas_v2.h>
#include <nccl.h>
#include <thread>

constexpr int kSide = 64, kCount = kSide * kSide;

__constant__ float factor;
__global__ void scale(const float *in, float *out) {
    out[element()] = factor * in[element()];
}

static void describe(int gpu) {
    cudaDeviceProp device;
    cudaFuncAttributes function;
    CHECK(cudaGetDeviceProperties(&device, gpu));
    CHECK(cudaFuncGetAttributes(&function, scale));
    CHECK(device.major != 9 || device.multiProcessorCount != 132 || device.sharedMemPerBlockOptin != 232448);
    CHECK(device.totalGlobalMem >> 30 != 80 || !device.clusterLaunch || function.maxThreadsPerBlock != 1024);
}

static void run_graph(float *in, float *out, bool fixed) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaGraphNode_t fill, kernel;
    void *arguments[] = {&in, &out};
    const cudaMemsetParams fill_node = {in, 0, 0, sizeof(float), kCount, 1};
    const cudaKernelNodeParams kernel_node = {(void *)scale, kSide, kSide, 0, arguments, nullptr};
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &fill_node));
    CHECK(cudaGraphAddKernelNode(&kernel, graph, &fill, fixed ? 1 : 0, &kernel_node));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, cudaStreamPerThread));
}

static void work(int gpu, ncclComm_t comm, bool fixed) {
    float *in, *out, one = 1;
    CHECK(cudaSetDevice(gpu));
    describe(gpu);
    CHECK(cudaMalloc(&in, kCount * sizeof(float)));
    CHECK(cudaMalloc(&out, kCount * sizeof(float)));
    CHECK(cudaMemcpyToSymbol(factor, &one, sizeof one));
    run_graph(in, out, fixed);

    cublasHandle_t blas;
    CHECK(cublasCreate(&blas));
    CHECK(cublasSetStream(blas, cudaStreamPerThread));
    CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, kSide, kSide, kSide, &one, out, kSide, out, kSide, &one, in,
                      kSide));
    CHECK(ncclAllReduce(in, in, kCount, ncclFloat, ncclSum, comm, cudaStreamPerThread));

    cudaLaunchConfig_t config = {kSide, kSide, 0, cudaStreamPerThread, nullptr, 0};
    CHECK(cudaLaunchKernelEx(&config, scale, in, out));
    cudaMemcpy3DParms box = {};
    box.srcPtr = {out, kSide * sizeof(float), kSide, kSide / 2};
    box.dstPtr = {in, kSide * sizeof(float), kSide, kSide / 2};
    box.extent = {kSide, kSide / 4, 2};
    box.kind = cudaMemcpyDefault;
    CHECK(cudaMemcpy3DAsync(&box, cudaStreamPerThread));
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
}

int main(int argc, char **argv) {
    const bool fixed = is_fixed(argc, argv);
    ncclComm_t comms[kGpus];
    CHECK(ncclCommInitAll(comms, kGpus, nullptr));
    std::thread second(work, 1, comms[1], fixed);
    work(0, comms[0], fixed);
    second.join();
}
