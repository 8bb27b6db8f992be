// Right answer: broken = race, fixed = clean.
// cudaGraphLaunch orders a launch behind earlier launches of the same *graphExec* only; two instantiations of one
// captured graph run concurrently (cuda_runtime_api.h, cudaGraphLaunch).
#include "common.cuh"
int main(int argc, char **argv) {
    float *x = device_floats();
    cudaStream_t a = new_stream(), b = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t first, second;
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    fill<<<1, N, 0, a>>>(x, 1);
    cudaStreamEndCapture(a, &graph);
    cudaGraphInstantiate(&first, graph);
    cudaGraphInstantiate(&second, graph);
    cudaGraphLaunch(first, a);
    cudaGraphLaunch(is_broken(argc, argv) ? second : first, b);
    cudaDeviceSynchronize();
}
