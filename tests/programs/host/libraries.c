// cuBLAS, cuDNN, and the calls that only answer questions.
#include "subject.h"

#include <signal.h>
#include <unistd.h>

int cublasCreate_v2(void **library);
int cublasSetStream_v2(void *library, void *stream);
int cublasSgemm_v2(void *library, int ta, int tb, int m, int n, int k, void *alpha, void *a, int lda, void *b, int ldb,
                   void *beta, void *c, int ldc);
int cublasGemmStridedBatchedEx(void *library, int ta, int tb, int m, int n, int k, void *alpha, void *a, int a_type,
                               int lda, int64_t a_stride, void *b, int b_type, int ldb, int64_t b_stride, void *beta,
                               void *c, int c_type, int ldc, int64_t c_stride, int batches);
int cublasSaxpy_v2(void *library, int n, void *alpha, void *x, int x_step, void *y, int y_step);
int cublasGetVector(int n, int bytes, const void *from, int from_step, void *to, int to_step);
int cublasSspr_v2(void *library);
int cublasLtMatmulDescCreate(void **descriptor, int compute_type, int scale_type);
int cublasLtMatmulDescDestroy(void *descriptor);
int cublasLtMatmulDescSetAttribute(void *descriptor, int key, const void *value, size_t bytes);
int cublasLtMatrixLayoutCreate(void **layout, int type, int64_t rows, int64_t columns, int64_t leading);
int cublasLtMatmul(void *library, void *matmul, void *alpha, void *a, void *a_layout, void *b, void *b_layout,
                   void *beta, void *c, void *c_layout, void *d, void *d_layout, void *algorithm, void *workspace,
                   size_t bytes, void *stream);
int cudnnBackendCreateDescriptor(int kind, void **descriptor);
int cudnnBackendSetAttribute(void *descriptor, int key, int type, int64_t count, const void *values);
int cudnnBackendGetAttribute(void *descriptor, int key, int type, int64_t room, int64_t *count, void *values);
int cudnnSetRNNDescriptor_v8(void *descriptor, int algorithm, int cell, int bias, int both_ways, int input_mode,
                             int type, int precision, int math, int input, int hidden, int projected, int layers);
int cudnnGetRNNWeightSpaceSize(void *library, void *descriptor, size_t *bytes);
int cudnnGetRNNWeightParams(void *library, void *descriptor, int layer, size_t bytes, char *weights, int part,
                            void *matrix, char **matrix_address, void *bias, char **bias_address);
int cudnnGetTensorNdDescriptor(void *descriptor, int room, int *type, int *count, int *sizes, int *strides);
int cudaGetDeviceCount(int *count);
int cudaGetDevice(int *ordinal);
int cudaGetDeviceProperties(int *properties, int ordinal);
int cudaDeviceGetAttribute(int *value, int attribute, int ordinal);
int cudaDeviceEnablePeerAccess(int peer, unsigned flags);
int cudaPointerGetAttributes(int *attributes, const void *address);
int cuPointerGetAttribute(void *value, int attribute, const void *address);
int cuMemGetAddressRange_v2(char **base, size_t *bytes, const void *address);
int cuDevicePrimaryCtxRetain(void **context, int ordinal);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuGetErrorName(int code, const char **name);
int cuGetProcAddress(const char *name, void **call, int version, uint64_t flags);
int cuGetExportTable(void **table, const void *id);
int cudaStreamGetPriority(void *stream, int *priority);
int cudaStreamDestroy(void *stream);
int cudaMallocArray(void);

static void *blas_on(void *stream) {
    static void *library;
    if (!library)
        OK(cublasCreate_v2(&library));
    OK(cublasSetStream_v2(library, stream));
    return library;
}

// Two products write the upper and lower rows of one matrix, and a third adds to one of its rows.
SCENARIO(blas) {
    char *a = new_buffer("a"), *c = new_buffer("c"), odd[3] = "";
    OK(cudaMemcpy(a, "1.2.", 4, 0));
    OK(cublasGetVector(2, 1, a, 2, odd, 1));
    MUST(strcmp(odd, "12") == 0);
    OK(cublasSgemm_v2(blas_on(new_stream()), 1, 0, 4, 8, 16, NULL, a, 16, a, 16, NULL, c, 9));
    OK(cublasGemmStridedBatchedEx(blas_on(new_stream()), 0, 0, 4, 4, 4, NULL, a, 14, 4, 16, a, 14, 4, 0, NULL, c + 16,
                                  0, 9, 36, 2));
    OK(cublasSaxpy_v2(blas_on(new_stream()), 8, NULL, a, 1, c + (fixed ? 32 : 28), 9));
}

SCENARIO(blas_lt) {
    static void *matmul, *layout;
    char *a = new_buffer("a"), *d = new_buffer("d");
    OK(cublasLtMatmulDescCreate(&matmul, 68, 0));
    OK(cublasLtMatmulDescSetAttribute(matmul, 3, &(int){0}, sizeof(int)));
    OK(cublasLtMatmulDescSetAttribute(matmul, 3, &(int){1}, sizeof(int)));
    OK(cublasLtMatrixLayoutCreate(&layout, 0, 32, 32, 32));
    OK(cublasLtMatmul(NULL, matmul, NULL, a, layout, a, layout, NULL, d, layout, d, layout, NULL, NULL, 0,
                      new_stream()));
    reads(new_stream(), d + BYTES - !fixed);
    OK(cublasLtMatmulDescDestroy(matmul));
}

SCENARIO(library_call) {
    void *stream = new_stream();
    reads(fixed ? stream : new_stream(), new_buffer("x"));
    OK(cublasSspr_v2(blas_on(stream)));
}

// The parts of a two-layer, two-way LSTM must tile its weights.
static void ask_cudnn(void) {
    static void *network, *matrix, *bias;
    void **all[] = {&network, &matrix, &bias};
    for (size_t i = 0; i < 3; i++)
        OK(cudnnBackendCreateDescriptor(0, all[i]));
    OK(cudnnSetRNNDescriptor_v8(network, 0, 2, 2, 1, 0, 0, 0, 0, 3, 2, 2, 2));
    size_t bytes = 0, tiled = 0;
    char *weights = new_buffer("weights"), *starts[2];
    OK(cudnnGetRNNWeightSpaceSize(NULL, network, &bytes));
    for (int part = 0; part < 4 * 8; part++) {
        OK(cudnnGetRNNWeightParams(NULL, network, part / 8, bytes, weights, part % 8, matrix, &starts[0], bias,
                                   &starts[1]));
        for (int i = 0, sizes[3], strides[3]; i < 2; i++) {
            OK(cudnnGetTensorNdDescriptor(*all[i + 1], 3, &(int){0}, &(int){0}, sizes, strides));
            for (int at = 0; at < 4 * sizes[1] * sizes[2]; at++, tiled++)
                MUST(starts[i] + at < weights + bytes && !starts[i][at]++);
        }
    }
    MUST(tiled == bytes && bytes == (size_t)4 * 2 * 4 * (2 * (3 + 2 + 2) + 2 * (4 + 2 + 2)));

    int64_t count = 0, values[2] = {0};
    OK(cudnnBackendSetAttribute(network, 900, 3, 2, (int64_t[]){7, 8}));
    OK(cudnnBackendGetAttribute(network, 900, 3, 2, &count, values));
    MUST(count == 2 && values[1] == 8);
    OK(cudnnBackendGetAttribute(network, 802, 3, 1, &count, values));
    OK(cudnnBackendGetAttribute(network, 202, 15, 0, &count, NULL));
    MUST(count == 1 && values[0] == 1);
}

static void ask_about_memory(void) {
    char *x = new_buffer("x"), *base = NULL;
    int attributes[24];
    size_t bytes = 0;
    OK(cudaPointerGetAttributes(attributes, x + 1));
    MUST(attributes[0] == 2 && attributes[1] == 0);
    OK(cudaPointerGetAttributes(attributes, attributes));
    MUST(attributes[0] == 0 && cuPointerGetAttribute(&base, 3, attributes) != 0);
    OK(cuMemGetAddressRange_v2(&base, &bytes, x + 9));
    MUST(base == x && bytes == 2 * (size_t)BYTES);
    const uint64_t answers[][2] = {{2, 2}, {3, (uintptr_t)x + 9}, {8, 0}, {9, 0}, {11, (uintptr_t)x}, {12, bytes}};
    for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
        uint64_t value = 0;
        OK(cuPointerGetAttribute(&value, (int)answers[i][0], x + 9));
        MUST(value == answers[i][1]);
    }
}

// It sees GPUs 3 and 1.
SCENARIO(questions) {
    OK(setenv("CUDA_VISIBLE_DEVICES", "3,1,1,0", 1));
    int value = 0, properties[252];
    void *context = NULL, *stream = NULL;
    const char *name = NULL;
    MUST(skew_record_active() && cudaGetDeviceCount(&value) == 0 && value == 2);
    OK(cudaGetDeviceProperties(properties, 1));
    OK(cudaDeviceGetAttribute(&value, 16, 1));
    MUST(value == 132 && properties[96] == value && cudaSetDevice(2) != 0);
    OK(cuGetErrorName(cudaGetLastError(), &name));
    MUST(strcmp(name, "cudaErrorInvalidDevice") == 0 && cudaGetLastError() == 0);
    OK(cudaDeviceEnablePeerAccess(1, 0));
    MUST(cudaDeviceEnablePeerAccess(1, 0) == 704);
    OK(cuDevicePrimaryCtxRetain(&context, 1));
    OK(cuCtxPushCurrent_v2(context));
    MUST(cudaGetDevice(&value) == 0 && value == 1);
    OK(cuCtxPopCurrent_v2(&context));
    OK(cudaStreamCreateWithPriority(&stream, 0, -2));
    MUST(cudaStreamGetPriority(stream, &value) == 0 && value == -2);
    MUST(cudaStreamDestroy(stream) == 0 && cudaStreamGetPriority(stream, &value) != 0);
    MUST(cuGetProcAddress("cuMemAlloc", &context, 0, 2) == 0 && cuGetProcAddress("cuNothing", &context, 0, 0) != 0);
    ask_cudnn();
    ask_about_memory();
    writes(NULL, new_buffer("y"));
}

SCENARIO(unimplemented) {
    writes(NULL, new_buffer("x"));
    MUST(fixed || cudaMallocArray() != 0);
}

// What a runtime that is linked statically does first.
SCENARIO(static_runtime) {
    OK(cuGetExportTable(&(void *){NULL}, NULL));
}

SCENARIO(crash) {
    writes(NULL, new_buffer("x"));
    if (fixed)
        _exit(7);
    raise(SIGKILL);
}

SCENARIO(interrupt) {
    writes(NULL, new_buffer("x"));
    kill(getppid(), SIGTERM);
    pause();
}
