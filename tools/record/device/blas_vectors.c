// cuBLAS's calls on vectors, whose arguments say exactly what they touch. axpy is among the products.
#include "libraries.h"

typedef struct {
    SkewAccessKind kind;
    const void *address; // NULL for none
    int step;
} Vector;

// A factor, or with SKEW_WRITE a result. The handle's pointer mode says where it lies.
typedef struct {
    SkewAccessKind kind;
    const void *address;
    size_t bytes;
} Scalar;

static int run(const Library *library, const char *name, int length, size_t element_bytes, Vector x, Vector y,
               Scalar scalar) {
    LOCKED;
    if (!library)
        return INVALID_HANDLE;
    Accesses accesses = {0};
    const Vector vectors[] = {x, y};
    for (size_t i = 0; length > 0 && i < COUNT(vectors); i++)
        accesses_add(&accesses, vectors[i].kind,
                     (Range){(uintptr_t)vectors[i].address, element_bytes, (uint64_t)length,
                             (uint64_t)llabs(vectors[i].step) * element_bytes, EXACT, NULL});
    if (library->pointer_mode == POINTERS_ON_DEVICE)
        accesses_add(&accesses, scalar.kind, (Range){.address = (uintptr_t)scalar.address, .bytes = scalar.bytes});
    else if (scalar.kind == SKEW_READ)
        library_read_host_scalar(scalar.address, scalar.bytes);
    if (scalar.kind == SKEW_WRITE && !scope_describes())
        accesses_add_workspace(&accesses, library->workspace);
    int status = launch_library(library_stream(library), &accesses, &(SkewWork){.name = name});
    if (scalar.kind != SKEW_WRITE)
        return status;
    library_finish_reduction(library, name);
    if (library->pointer_mode == POINTERS_ON_HOST && scalar.address)
        memset((void *)scalar.address, 0, scalar.bytes);
    return status;
}

#define READS(x)                                                                                                       \
    (Vector) {                                                                                                         \
        SKEW_READ, x, x##_step                                                                                         \
    }
#define WRITES(x)                                                                                                      \
    (Vector) {                                                                                                         \
        SKEW_WRITE, x, x##_step                                                                                        \
    }
#define RUN(bytes, x, y, ...) return run(library, __func__, length, bytes, x, y, (Scalar){__VA_ARGS__})

#define REDUCES(name, bytes, result_bytes)                                                                             \
    API int name(const Library *library, int length, const void *x, int x_step, void *result) {                        \
        RUN(bytes, READS(x), (Vector){0}, SKEW_WRITE, result, result_bytes);                                           \
    }
#define DOT(name, bytes)                                                                                               \
    API int name(const Library *library, int length, const void *x, int x_step, const void *y, int y_step,             \
                 void *result) {                                                                                       \
        RUN(bytes, READS(x), READS(y), SKEW_WRITE, result, bytes);                                                     \
    }
#define SCALES(name, bytes, factor_bytes)                                                                              \
    API int name(const Library *library, int length, const void *alpha, void *x, int x_step) {                         \
        RUN(bytes, WRITES(x), (Vector){0}, SKEW_READ, alpha, factor_bytes);                                            \
    }
#define MOVES(name, bytes, first)                                                                                      \
    API int name(const Library *library, int length, void *x, int x_step, void *y, int y_step) {                       \
        RUN(bytes, first(x), WRITES(y), SKEW_READ, NULL, 0);                                                           \
    }

// `norm` is the letters of a norm's name, and `real_bytes` the size of its result.
#define VECTOR_CALLS(upper, lower, norm, bytes, real_bytes)                                                            \
    REDUCES(cublas##norm##nrm2_v2, bytes, real_bytes)                                                                  \
    REDUCES(cublas##norm##asum_v2, bytes, real_bytes)                                                                  \
    REDUCES(cublasI##lower##amax_v2, bytes, sizeof(int))                                                               \
    REDUCES(cublasI##lower##amin_v2, bytes, sizeof(int))                                                               \
    SCALES(cublas##upper##scal_v2, bytes, bytes)                                                                       \
    MOVES(cublas##upper##copy_v2, bytes, READS)                                                                        \
    MOVES(cublas##upper##swap_v2, bytes, WRITES)
VECTOR_CALLS(S, s, S, 4, 4)
VECTOR_CALLS(D, d, D, 8, 8)
VECTOR_CALLS(C, c, Sc, 8, 4)
VECTOR_CALLS(Z, z, Dz, 16, 8)
SCALES(cublasCsscal_v2, 8, 4)
SCALES(cublasZdscal_v2, 16, 8)
DOT(cublasSdot_v2, 4)
DOT(cublasDdot_v2, 8)
DOT(cublasCdotu_v2, 8)
DOT(cublasCdotc_v2, 8)
DOT(cublasZdotu_v2, 16)
DOT(cublasZdotc_v2, 16)
