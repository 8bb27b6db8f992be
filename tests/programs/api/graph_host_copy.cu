// Right answer: clean, with no argument. A memcpy node may copy from host to host (cudaGraphAddMemcpyNode1D takes
// cudaMemcpyHostToHost), and building a graph makes the host wait for nothing.
#include "common.cuh"
int main() {
    float *a, *b;
    cudaMallocHost(&a, BYTES);
    cudaMallocHost(&b, BYTES);
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    cudaGraphNode_t node;
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemcpyNode1D(&node, graph, NULL, 0, b, a, BYTES, cudaMemcpyHostToHost);
    cudaGraphInstantiate(&exec, graph);
    cudaGraphLaunch(exec, new_stream());
    cudaDeviceSynchronize();
}
