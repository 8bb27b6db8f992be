// Right answer: broken = race, fixed = clean.
// In host pointer mode dot, nrm2, asum and amax block the CPU until the result is back (cuBLAS guide, Scalar
// Parameters).
#include "common.cuh"
#include <cublas_v2.h>
int main(int argc, char **argv) {
    float *x = device_floats(), *y = device_floats(), on_host;
    cudaStream_t a = new_stream(), b = new_stream();
    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSetStream(blas, a);
    fill<<<1, N, 0, a>>>(x, 2);
    if (is_broken(argc, argv))
        cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
    cublasSnrm2(blas, N, x, 1, is_broken(argc, argv) ? device_floats() : &on_host);
    copy<<<1, N, 0, b>>>(y, x);
    cudaDeviceSynchronize();
}
