// Right answer: broken = race on the workspace, fixed = clean.
// cublasLtMatmul may write its workspace, so concurrent streams need one each (cuBLAS guide, Results Reproducibility).
#include "common.cuh"
#include <cublasLt.h>
int main(int argc, char **argv) {
    const size_t room = 4 << 20;
    float *a = device_floats(), *d[2] = {device_floats(), device_floats()}, one = 1, zero = 0;
    float *work[2] = {device_floats(room / 4), device_floats(room / 4)};
    cublasLtHandle_t lt;
    cublasLtMatmulDesc_t op;
    cublasLtMatrixLayout_t m;
    cublasLtCreate(&lt);
    cublasLtMatmulDescCreate(&op, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&m, CUDA_R_32F, 16, 16, 16);
    for (int i = 0; i < 2; i++)
        cublasLtMatmul(lt, op, &one, a, m, a, m, &zero, d[i], m, d[i], m, NULL, work[is_broken(argc, argv) ? 0 : i],
                       room, new_stream());
    cudaDeviceSynchronize();
}
