// Allocations, copies, kernels and libraries.
#include "subject.h"

#include <sys/resource.h>

int cudaMallocPitch(void *address, size_t *pitch, size_t width, size_t height);
int cudaMallocManaged(void *address, size_t bytes, unsigned flags);
int cudaHostRegister(void *address, size_t bytes, unsigned flags);
int cudaHostUnregister(void *address);
int cudaMemcpy2DAsync(void *to, size_t to_pitch, void *from, size_t from_pitch, size_t width, size_t height, int kind,
                      void *stream);
int cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width, size_t height, void *stream);
int cudaMemcpy3D(const void *box);
int cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t bytes);
int cudaMemcpyToSymbol(const void *symbol, const void *from, size_t bytes, size_t offset, int kind);
int cudaMemcpyFromSymbolAsync(void *to, const void *symbol, size_t bytes, size_t offset, int kind, void *stream);
int cudaGetSymbolSize(size_t *bytes, const void *symbol);
int cudaMemGetInfo(size_t *available, size_t *total);
int cuMemAddressReserve(void *address, size_t bytes, size_t alignment, void *wanted, uint64_t flags);
int cuMemAddressFree(void *address, size_t bytes);
int cuMemCreate(void **handle, size_t bytes, const int *properties, uint64_t flags);
int cuMemMap(void *address, size_t bytes, size_t offset, void *handle, uint64_t flags);
int cuMemRelease(void *handle);
int cuLaunchKernelEx(const void *config, void *function, void **arguments, void **extra);
// NOLINTBEGIN(bugprone-reserved-identifier)
void *__cudaRegisterFatBinary(const void *image);
void __cudaRegisterFunction(void *module, const void *stub, const char *device, const char *name);
void __cudaRegisterVar(void *module, void *host, const char *device, const char *name, int external, size_t bytes);
int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void *stream);
int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared, void **stream);
// NOLINTEND(bugprone-reserved-identifier)

SCENARIO(ordered_free) {
    void *producer = new_stream();
    char *x = NULL;
    OK(cudaMallocAsync(&x, BYTES, producer));
    void *allocated = new_event();
    OK(cudaEventRecord(allocated, producer));
    OK(cudaSetDevice(1));
    void *consumer = new_stream();
    OK(cudaStreamWaitEvent(consumer, allocated, 0));
    reads(consumer, x);
    OK(cudaFreeAsync(x, fixed ? consumer : producer));
    MUST(cudaFreeAsync(x, producer) != 0);
}

SCENARIO(late_use) {
    char *x = new_buffer("x");
    reads(NULL, x);
    OK(cudaFree(x));
    char *same_name = new_buffer("x");
    reads(NULL, fixed ? same_name : x);
}

SCENARIO(columns) {
    char *grid = NULL, *source = new_buffer("source");
    size_t pitch = 0;
    OK(cudaMallocPitch(&grid, &pitch, 200, 8));
    OK(cudaMemcpy2DAsync(grid, pitch, source, 100, 100, 8, 0, new_stream()));
    OK(cudaMemset2DAsync(grid + (fixed ? 100 : 99), pitch, 7, 100, 8, new_stream()));
    MUST(grid[pitch + 150] == 7 && cudaMemcpy2DAsync(grid, pitch, source, 100, 100, 9, 0, NULL) != 0);
}

static void host_touches(SkewAccessKind kind, const void *address) {
    skew_record_host(&(SkewWork){"host work", &(SkewAccess){kind, address, 4, 2, 8}, 1, .us = 1});
}

// Only a copy from pinned memory outlasts its call.
SCENARIO(upload) {
    static char staging[BYTES] = "sent", back[BYTES];
    char *x = new_buffer("x");
    if (fixed)
        skew_record_buffer(staging, BYTES, "staging");
    else
        OK(cudaHostRegister(staging, BYTES, 0));
    OK(cudaMemcpyAsync(x, staging, BYTES, 0, NULL));
    host_touches(SKEW_WRITE, staging);
    OK(cudaMemcpy(back, x, BYTES, 0));
    MUST(strcmp(back, "sent") == 0 && (cudaHostUnregister(staging) == 0 || fixed));
}

SCENARIO(peer_copy) {
    char *x = new_buffer("x");
    OK(cudaSetDevice(1));
    char *y = NULL;
    OK(cudaMallocManaged(&y, BYTES, 1));
    void *reader = fixed ? NULL : new_stream();
    OK(cudaSetDevice(0));
    OK(cudaMemcpyPeer(y, 1, x, 0, BYTES));
    OK(cudaSetDevice(1));
    uintptr_t box[20] = {[4] = (uintptr_t)y, 16, 16, 2, [12] = (uintptr_t)new_buffer("z"), 16, 16, 2, 16, 2, 2};
    OK(cudaMemcpy3D(box));
    reads(reader, y);
}

SCENARIO(huge) {
    const size_t bytes = (size_t)70 << 30;
    char *weights = NULL, *copy = NULL;
    size_t available = 0, total = 0;
    OK(cudaMalloc(&weights, bytes));
    OK(cudaMemGetInfo(&available, &total));
    OK(cudaMalloc(&copy, bytes));
    OK(cudaMemsetAsync(weights, 1, bytes, NULL));
    OK(cudaMemsetAsync(copy + 1, 0, bytes - 2, fixed ? NULL : new_stream()));
    OK(cudaMemcpy(copy, weights, bytes, 0));
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    MUST(total - available == bytes && usage.ru_maxrss < 1 << 20 && cudaMalloc(&copy, SIZE_MAX) != 0);
}

SCENARIO(mapped) {
    char *range = NULL;
    void *handle = NULL;
    OK(cuMemAddressReserve(&range, 1 << 30, 0, NULL, 0));
    OK(cuMemCreate(&handle, 2 << 20, (int[]){1, 0, 1, 0}, 0));
    OK(cuMemMap(range, 2 << 20, 0, handle, 0));
    writes(new_stream(), range);
    writes(new_stream(), range + BYTES - !fixed);
    OK(cuMemRelease(handle));
    OK(cuMemAddressFree(range, 1 << 30));
}

SCENARIO(analysed) {
    char *x = new_buffer("x"), *y = new_buffer("y");
    launch("copy", new_stream(), x, y);
    launch("copy", new_stream(), fixed ? x : y, y + BYTES);
}

// The first kernel's range runs into the second's, whose first byte is not certain to be the first's.
SCENARIO(guessed) {
    char *x = new_buffer("x"), *y = new_buffer("y");
    launch("copy", new_stream(), x, y);
    launch("copy", new_stream(), x, y + (fixed ? 1024 : 512));
}

SCENARIO(unanalysable) {
    char *table = new_buffer("table"), *x = new_buffer("x");
    void *first = new_stream();
    launch("chase", first, table, NULL);
    reads(fixed ? first : new_stream(), x);
}

// As nvcc's code registers and launches a kernel that writes a __device__ variable.
SCENARIO(variable) {
    static int stub, counter;
    void *module = __cudaRegisterFatBinary(kernels_ptx()), *stream = NULL, *none = NULL;
    __cudaRegisterFunction(module, &stub, "count", "count");
    __cudaRegisterVar(module, &counter, "counter", "counter", 0, sizeof counter);
    int value = 5;
    Dim3 grid = {1, 1, 1}, block = grid;
    size_t bytes = 0;
    OK(cudaMemcpyToSymbol(&counter, &value, sizeof value, 0, 0));
    OK(cudaDeviceSynchronize());
    OK(__cudaPushCallConfiguration(grid, block, 0, new_stream()));
    OK(__cudaPopCallConfiguration(&grid, &block, &bytes, &stream));
    OK(cudaLaunchKernel(&stub, grid, block, (void *[]){&none, &none}, 0, stream));
    value = 0;
    OK(cudaMemcpyFromSymbolAsync(&value, &counter, sizeof value, 0, 0, fixed ? stream : NULL));
    OK(cudaGetSymbolSize(&bytes, &counter));
    MUST(value == 5 && bytes == sizeof counter);
}

// A dependent launch may read before its grid-dependency sync, which nothing here can see.
SCENARIO(dependent_launch) {
    char *pointers[] = {new_buffer("x"), new_buffer("y")};
    size_t bytes = sizeof pointers;
    int attribute[18] = {6, 0, !fixed};
    struct {
        Dim3 grid, block;
        size_t shared;
        void *stream, *attributes;
        unsigned count;
    } config = {{1, 1, 1}, {32, 1, 1}, 0, new_stream(), attribute, 1};
    writes(config.stream, pointers[0]);
    OK(cuLaunchKernelEx(&config, kernel("copy"), NULL, (void *[]){(void *)1, pointers, (void *)2, &bytes, NULL}));
}

SCENARIO(atomics) {
    char *x = new_buffer("x");
    for (int i = 0; i < 2; i++) {
        SkewAccess access = {i && !fixed ? SKEW_READ : SKEW_ATOMIC, x, 4, 16, 64};
        skew_record_kernel(
            &(SkewWork){.accesses = &access, .access_count = 1, .flops = 1e9, .dtype = "bf16", .sms = 4});
        launch("copy", new_stream(), NULL, NULL);
    }
}

SCENARIO(overrun) {
    writes(NULL, new_buffer("x") + BYTES + !fixed);
}
