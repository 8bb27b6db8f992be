// Calls that are wrong, or that a trace cannot say, and the rest of those that only answer questions.
#include "subject.h"

#include <unistd.h>

// Every argument of these is passed in a register, so one loose type serves.
typedef int Call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static int call(const char *name, const uintptr_t *given) {
    Call *function = (Call *)dlsym(RTLD_DEFAULT, name);
    if (!function)
        abort();
    return function(given[0], given[1], given[2], given[3], given[4], given[5]);
}
#define CALL(name, ...) call(#name, (uintptr_t[6]){__VA_ARGS__})
#define AT(address) ((uintptr_t)(address))

static void count_call(void *calls) {
    ++*(int *)calls;
}

// A user object lives as long as the program, a graph or an executable of that graph has a reference to it.
static void use_user_object(void) {
    uintptr_t graph = 0, executable = 0, object = 0;
    int destroyed = 0;
    OK(CALL(cudaGraphCreate, AT(&graph)) ||
       CALL(cudaUserObjectCreate, AT(&object), AT(&destroyed), AT(count_call), 1, 1));
    OK(CALL(cudaUserObjectRetain, object, 1) || CALL(cudaGraphRetainUserObject, graph, object, 1, 1));
    OK(CALL(cudaGraphRetainUserObject, graph, object, 2) || CALL(cudaGraphReleaseUserObject, graph, object, 2));
    MUST(CALL(cudaUserObjectRelease, object, 3) && CALL(cudaGraphReleaseUserObject, graph, 0, 1));
    OK(CALL(cudaGraphInstantiate, AT(&executable), graph) || CALL(cudaUserObjectRelease, object, 1));
    OK(CALL(cudaGraphDestroy, graph) || destroyed);
    OK(CALL(cudaGraphExecDestroy, executable) || destroyed != 1);
}

SCENARIO(misuse) {
    use_user_object();
    uintptr_t x = AT(new_buffer("x")), event = AT(new_event()), stream = AT(new_stream()), out[16], bad = AT(out);
    memset(out, 0, sizeof out);
    MUST(CALL(cudaEventRecord, bad) && CALL(cudaEventDestroy, bad) && CALL(cudaEventQuery, bad));
    MUST(CALL(cudaStreamWaitEvent, bad, event) && CALL(cudaStreamDestroy, bad) && CALL(cudaGraphLaunch, 0));
    MUST(CALL(cudaMemcpyAsync, x, x, 1, 0, bad) && CALL(cudaMemsetAsync, x, 0, 1, bad) && CALL(cudaMemset, bad, 0, 1));
    MUST(CALL(cudaStreamBeginCapture, bad) && CALL(cudaStreamEndCapture, stream) && CALL(cudaStreamIsCapturing, bad));
    MUST(CALL(cudaHostRegister, x, 8) && CALL(cudaIpcGetMemHandle, AT(out), bad) &&
         CALL(cudaMemcpyPeer, x, 99, x, 0, 1));
    MUST(CALL(cuStreamWriteValue32, 0, x + 1, 1) && CALL(cuStreamWaitValue64, bad, x, 1) &&
         CALL(cudaLaunchHostFunc, 0));
    MUST(CALL(ncclGroupEnd, 0) && CALL(ncclCommSplit, bad) && CALL(ncclCommDestroy, bad) && CALL(cuMemMap, bad));
    MUST(CALL(cudaDeviceDisablePeerAccess, 1) && CALL(cuModuleLoad, AT(out), AT("/no/such.cubin")));
    MUST(CALL(cudaGetKernel, AT(out), x) && CALL(cudaGetSymbolAddress, AT(out), x) && CALL(cudaPeekAtLastError, 0));
    MUST(cudaLaunchKernel(kernel("copy"), (Dim3){0, 1, 1}, (Dim3){1, 1, 1}, NULL, 0, NULL) != 0);

    OK(CALL(cuStreamWriteValue64, 0, x, UINT64_MAX));
    OK(CALL(cuStreamWaitValue32, 0, x, 1, 2));
    OK(CALL(cudaStreamBeginCapture, stream));
    OK(CALL(cudaEventRecordWithFlags, event, stream, 1));
    OK(CALL(cudaStreamWaitEvent, stream, event, 1));
    OK(CALL(cudaStreamEndCapture, stream, AT(out)));
    MUST(CALL(cudaGraphAddEmptyNode, AT(out + 1), 0) && CALL(cudaGraphDestroy, bad));
    skew_record_thread(-1, NULL);
}

// A sync in one context does not wait for the work of another.
SCENARIO(second_context) {
    uintptr_t context = 0;
    OK(CALL(cuDevicePrimaryCtxRetain, AT(&context), 0));
    OK(CALL(cuCtxCreate_v2, AT(&context), 0, fixed));
    writes(NULL, new_buffer("x"));
}

// A new context lies on top of the current one, until it is popped or destroyed.
SCENARIO(context_stack) {
    uintptr_t context = 0;
    int ordinal = -1;
    OK(cudaSetDevice(1));
    OK(CALL(cuCtxCreate_v2, AT(&context), 0, 0));
    MUST(CALL(cudaGetDevice, AT(&ordinal)) == 0 && ordinal == 0);
    OK(fixed ? CALL(cuCtxDestroy_v2, context) : CALL(cuCtxPopCurrent_v2, 0));
    MUST(CALL(cudaGetDevice, AT(&ordinal)) == 0 && ordinal == 1);
    writes(NULL, new_buffer("x"));
}

SCENARIO(primary_context_later) {
    uintptr_t context = 0;
    OK(CALL(cuCtxCreate_v2, AT(&context), 0, 0));
    OK(fixed ? CALL(cuCtxSetCurrent, context) : cudaSetDevice(0));
    writes(NULL, new_buffer("x"));
}

// A kernel of GPU 1 that cannot be analysed runs beside a write of `x`, which is GPU 0's.
static void chase_from_gpu_1(const void *x) {
    writes(NULL, x);
    OK(cudaSetDevice(1));
    launch("chase", NULL, new_buffer("table"), NULL);
}

SCENARIO(access_to_a_mapping) {
    uintptr_t range = 0, handle = 0;
    int properties[] = {1, 0, 1, 0}, grant[] = {1, !fixed, 3};
    OK(CALL(cuMemAddressReserve, AT(&range), 2 << 20));
    OK(CALL(cuMemCreate, AT(&handle), 2 << 20, AT(properties)));
    OK(CALL(cuMemMap, range, 2 << 20, 0, handle));
    OK(CALL(cuMemSetAccess, range, 2 << 20, AT(grant), 1));
    OK(CALL(cuMemRelease, handle));
    chase_from_gpu_1((const void *)range);
}

SCENARIO(access_to_a_pool) {
    char *x = NULL;
    int grant[] = {1, 1, 3};
    OK(CALL(cudaMemPoolSetAccess, 0, AT(grant), !fixed));
    OK(cudaMallocAsync(&x, BYTES, NULL));
    OK(cudaDeviceSynchronize());
    chase_from_gpu_1(x);
}

SCENARIO(library_on_destroyed_stream) {
    uintptr_t library = 0, stream = AT(new_stream()), x = AT(new_buffer("x"));
    float factor = 2;
    writes(NULL, new_buffer("y"));
    OK(CALL(cublasCreate_v2, AT(&library)));
    OK(CALL(cublasSetStream_v2, library, stream));
    MUST(fixed || CALL(cudaStreamDestroy, stream) == 0);
    MUST((CALL(cublasSscal_v2, library, 8, AT(&factor), x, 1) == 0) == fixed);
    OK(CALL(cublasDestroy_v2, library));
}

SCENARIO(flag_on_destroyed_stream) {
    uintptr_t stream = AT(new_stream()), flag = AT(new_buffer("flag"));
    writes(NULL, new_buffer("y"));
    MUST(fixed || CALL(cudaStreamDestroy, stream) == 0);
    MUST((CALL(cuStreamWriteValue32, stream, flag, 1) == 0) == fixed);
}

SCENARIO(gather_on_destroyed_comm) {
    void *comm = NULL;
    OK(ncclCommInitAll(&comm, 1, NULL));
    writes(NULL, new_buffer("y"));
    MUST(fixed || CALL(ncclCommDestroy, AT(comm)) == 0);
    MUST((ncclGather(new_buffer("part"), new_buffer("whole"), 8, FLOAT, 0, comm, NULL) == 0) == fixed);
}

// Only the second, longer launch reaches the word that is then waited for.
SCENARIO(longer_write_over_a_flag) {
    char *other = new_buffer("other"), *x = new_buffer("x");
    OK(cudaLaunchKernel(kernel("publish"), (Dim3){1, 1, 1}, (Dim3){32, 1, 1}, (void *[]){&other, &x}, 0, NULL));
    launch("publish", NULL, other, x);
    OK(CALL(cuStreamWaitValue32, 0, AT(x + 512), 0));
}

// Each call puts its answer where its first argument points.
#define ANSWERS(expected, name, ...)                                                                                   \
    do {                                                                                                               \
        uint64_t answer[32] = {0};                                                                                     \
        OK(CALL(name, AT(answer), __VA_ARGS__));                                                                       \
        MUST(answer[0] == (uint64_t)(expected));                                                                       \
    } while (0)

static void load_from_file(void) {
    char path[] = "/tmp/skew-kernels-XXXXXX";
    int file = mkstemp(path);
    void *module = NULL, *function = NULL, *x = new_buffer("x");
    MUST(write(file, kernels_ptx(), strlen(kernels_ptx())) > 0);
    OK(CALL(cuModuleLoad, AT(&module), AT(path)));
    OK(unlink(path) || close(file));
    OK(CALL(cuModuleGetFunction, AT(&function), AT(module), AT("copy")));
    OK(cudaLaunchKernel(function, (Dim3){1, 1, 1}, (Dim3){1, 1, 1}, (void *[]){&x, &x}, 0, new_stream()));
    reads(NULL, new_buffer("y")); // which a kernel that was not read might touch
}

SCENARIO(more_questions) {
    uintptr_t pinned = 0, comm = 0, module = 0;
    OK(CALL(cudaHostAlloc, AT(&pinned), 64));
    ANSWERS(pinned, cudaHostGetDevicePointer, pinned);
    ANSWERS(13000, cuDriverGetVersion, 0);
    ANSWERS(22809, ncclGetVersion, 0);
    ANSWERS(1, cuDeviceGet, 1);
    ANSWERS(1, cudaDeviceCanAccessPeer, 0, 1);
    ANSWERS(0, cudaDeviceGetP2PAttribute, 1, 1, 1);
    ANSWERS(UINT64_C(80) << 30, cuDeviceTotalMem_v2, 0);
    ANSWERS(2 << 20, cuMemGetAllocationGranularity, 0);
    ANSWERS(8, cudaOccupancyMaxActiveBlocksPerMultiprocessor, 0, 256);
    ANSWERS(66, cudaOccupancyMaxActiveClusters, 0);
    ANSWERS(1024, cuFuncGetAttribute, 0);
    ANSWERS(0, cudaFuncGetAttributes, 0);
    ANSWERS(0, cudaGetDeviceFlags, 0);
    ANSWERS(1024, cudaDeviceGetLimit, 0);
    ANSWERS(0, cudaDeviceGetStreamPriorityRange, AT(&module));
    ANSWERS(0x41200000, cudaEventElapsedTime, AT(new_event()), AT(new_event())); // 10.0f
    ANSWERS(0, cudaThreadExchangeStreamCaptureMode, 0);

    char text[64];
    OK(CALL(cudaDeviceGetPCIBusId, AT(text), sizeof text, 2));
    MUST(strcmp(text, "0000:03:00.0") == 0);
    OK(CALL(cuDeviceGetName, AT(text), sizeof text, 0));
    MUST(strstr(text, "virtual") != NULL);
    int flags = 0, active = 0;
    OK(CALL(cuCtxCreate_v4, AT(&module), 0, 0, 1));
    OK(CALL(cuDevicePrimaryCtxGetState, 1, AT(&flags), AT(&active)));
    OK(CALL(ncclCommInitAll, AT(&comm), 1));
    OK(CALL(ncclCommCount, comm, AT(&flags)));
    MUST(active && flags == 1);
    OK(CALL(ncclCommCuDevice, comm, AT(&flags)));
    OK(CALL(ncclCommGetAsyncError, comm, AT(&active)));
    MUST(!active && flags == 0);
    OK(CALL(cudaDeviceGetDefaultMemPool, AT(&module), 0));
    OK(CALL(cudaMemPoolGetAttribute, module, 4, AT(&pinned)));
    OK(CALL(cuGetErrorString, NOT_READY, AT(&module)));
    MUST(!pinned && strcmp((const char *)module, "device not ready") == 0);
    load_from_file();
}
