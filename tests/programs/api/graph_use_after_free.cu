// Right answer: broken = use-after-free, fixed = clean.
// Memory that a captured cudaMallocAsync gave and a captured cudaFreeAsync took back may be reused within the graph.
#include "common.cuh"
int main(int argc, char **argv) {
    float *x, *y = device_floats();
    cudaStream_t s = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal);
    cudaMallocAsync(&x, BYTES, s);
    fill<<<1, N, 0, s>>>(x, 1);
    if (is_broken(argc, argv))
        cudaFreeAsync(x, s);
    copy<<<1, N, 0, s>>>(y, x);
    if (!is_broken(argc, argv))
        cudaFreeAsync(x, s);
    cudaStreamEndCapture(s, &graph);
    cudaGraphInstantiate(&exec, graph);
    cudaGraphLaunch(exec, s);
    cudaDeviceSynchronize();
}
