// Right answer: broken = capture fault (CUDA fails cudaMalloc and invalidates the capture), fixed = clean.
// See cudaThreadExchangeStreamCaptureMode in cuda_runtime_api.h.
#include "common.cuh"
int main(int argc, char **argv) {
    cudaStream_t s = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamBeginCapture(s, is_broken(argc, argv) ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed);
    fill<<<1, N, 0, s>>>(device_floats(), 1);
    cudaStreamEndCapture(s, &graph);
    cudaGraphInstantiate(&exec, graph);
    cudaGraphLaunch(exec, s);
    cudaDeviceSynchronize();
}
