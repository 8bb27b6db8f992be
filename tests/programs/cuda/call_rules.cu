// One rule of CUDA, cuBLAS or NCCL a case, through NVIDIA's own headers. usage: call_rules CASE broken|fixed
#include "../api/nccl_common.cuh"

#include <condition_variable>
#include <cublas_v2.h>
#include <cuda.h>
#include <map>
#include <mutex>
#include <nccl.h>
#include <shared_mutex>
#include <string>
#include <thread>
#include <unistd.h>

#define CHECK(call) (void)((call) && (printf("line %d failed\n", __LINE__), exit(1), 0))

static std::map<std::string, void (*)()> cases;
#define CASE(name)                                                                                                     \
    static void name();                                                                                                \
    static const bool has_##name = cases[#name] = name;                                                                \
    static void name()

static bool broken;
static cudaStream_t first, second;
static float *x, *y, *z;

static void join(cudaStream_t waiter, cudaStream_t other) {
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event) || cudaEventRecord(event, other) || cudaStreamWaitEvent(waiter, event));
}

// The stream for work that must follow the first stream's.
static cudaStream_t consumer() {
    if (!broken)
        join(second, first);
    return second;
}

template <class Body> static cudaGraph_t capture(Body body) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    body();
    CHECK(cudaStreamEndCapture(first, &graph));
    return graph;
}

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    return executable;
}

static cudaGraphNode_t first_node(cudaGraph_t graph) {
    cudaGraphNode_t node;
    size_t count = 1;
    CHECK(cudaGraphGetNodes(graph, &node, &count));
    return node;
}

static cublasHandle_t blas_on(cudaStream_t stream) {
    cublasHandle_t blas;
    CHECK(cublasCreate(&blas) || cublasSetStream(blas, stream));
    return blas;
}

static const float kOne = 1;
enum { SIDE = 16 };

// Graphs.

CASE(kernel_node_updated) {
    cudaGraph_t graph = capture([] { copy<<<1, N, 0, first>>>(x, z); });
    cudaGraphExec_t executable = instantiate(graph);
    cudaKernelNodeParams kernel;
    CHECK(cudaGraphKernelNodeGetParams(first_node(graph), &kernel) || *(float **)kernel.kernelParams[1] != z);
    void *arguments[] = {broken ? &y : &x, kernel.kernelParams[1]};
    kernel.kernelParams = arguments;
    CHECK(cudaGraphExecKernelNodeSetParams(executable, first_node(graph), &kernel));
    CHECK(cudaGraphLaunch(executable, first));
    fill<<<1, N, 0, second>>>(y, 1);
}

CASE(copy_node_updated) {
    cudaGraph_t graph = capture([] { CHECK(cudaMemcpyAsync(x, z, BYTES, cudaMemcpyDefault, first)); });
    cudaGraphNodeParams any = {cudaGraphNodeTypeMemcpy};
    CHECK(cudaGraphMemcpyNodeGetParams(first_node(graph), &any.memcpy.copyParams));
    any.memcpy.copyParams.dstPtr.ptr = broken ? y : x;
    CHECK(cudaGraphNodeSetParams(first_node(graph), &any) || cudaGraphLaunch(instantiate(graph), first));
    fill<<<1, N, 0, second>>>(y, 1);
}

CASE(node_added_to_capture) {
    cudaGraph_t graph = capture([] {
        cudaStreamCaptureStatus status;
        cudaGraph_t captured;
        cudaGraphNode_t node;
        cudaGraphNodeParams any = {cudaGraphNodeTypeMemset};
        any.memset = {x, 0, 0, sizeof(float), N, 1};
        CHECK(cudaStreamGetCaptureInfo(first, &status, nullptr, &captured));
        CHECK(cudaGraphAddNode(&node, captured, nullptr, nullptr, 0, &any));
        if (!broken)
            CHECK(cudaStreamUpdateCaptureDependencies(first, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
        copy<<<1, N, 0, first>>>(y, x);
    });
    CHECK(cudaGraphLaunch(instantiate(graph), first));
}

CASE(graph_downloads_to_pageable) {
    static float host[N];
    CHECK(cudaGraphLaunch(
        instantiate(capture([] { CHECK(cudaMemcpyAsync(host, x, BYTES, cudaMemcpyDefault, first)); })), first));
    if (!broken)
        CHECK(cudaStreamSynchronize(first));
    host_access(SKEW_READ, host, BYTES);
}

CASE(graph_memory_used_early) {
    cudaGraph_t graph = capture([] { CHECK(cudaMallocAsync(&y, BYTES, first)); });
    cudaMemAllocNodeParams allocation;
    CHECK(cudaGraphMemAllocNodeGetParams(first_node(graph), &allocation) || allocation.dptr != y);
    CHECK(cudaGraphLaunch(instantiate(graph), first));
    fill<<<1, N, 0, consumer()>>>(y, 1);
}

CASE(graph_memory_used_before_launch) {
    cudaGraphExec_t executable = instantiate(capture([] { CHECK(cudaMallocAsync(&y, BYTES, first)); }));
    if (broken)
        fill<<<1, N, 0, first>>>(y, 1);
    CHECK(cudaGraphLaunch(executable, first));
}

__global__ void chase(float **table) {
    (*table)[threadIdx.x] = 1;
}

CASE(graph_follows_new_pointer) {
    cudaGraphExec_t executable = instantiate(capture([] { chase<<<1, N, 0, first>>>((float **)x); }));
    float *newer = device_floats();
    CHECK(cudaMemcpyAsync(x, &newer, sizeof newer, cudaMemcpyDefault, first) || cudaGraphLaunch(executable, first));
    fill<<<1, N, 0, consumer()>>>(newer, 1);
}

__global__ void copy_after_wait(float *to, const float *from, bool waits) {
    if (waits)
        cudaGridDependencySynchronize();
    to[threadIdx.x] = from[threadIdx.x];
}

template <class... Arguments>
static void launch_with(cudaLaunchAttribute attribute, void (*kernel)(Arguments...), Arguments... arguments) {
    cudaLaunchConfig_t config = {1, N, 0, first, &attribute, 1};
    CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

static cudaLaunchAttribute dependent() {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    return attribute;
}

CASE(dependent_launch_in_second_executable) {
    cudaGraph_t graph = capture([] {
        fill<<<1, N, 0, first>>>(x, 1);
        launch_with(dependent(), copy_after_wait, y, (const float *)x, !broken);
    });
    instantiate(graph);
    CHECK(cudaGraphLaunch(instantiate(graph), first));
}

__global__ void copy_after_trigger(float *to, const float *from, bool triggers) {
    if (triggers)
        cudaTriggerProgrammaticLaunchCompletion();
    to[threadIdx.x] = from[threadIdx.x];
}

// Without a trigger, the first kernel has read its input when the second begins.
CASE(early_write_needs_a_trigger) {
    copy_after_trigger<<<1, N, 0, first>>>(y, x, broken);
    launch_with(dependent(), fill, x, 1.F);
}

CASE(completion_event_orders_no_data) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeLaunchCompletionEvent};
    CHECK(cudaEventCreate(&attribute.val.launchCompletionEvent.event));
    fill<<<1, N, 0, first>>>(y, 1);
    launch_with(attribute, fill, x, 1.F);
    CHECK(cudaStreamWaitEvent(second, attribute.val.launchCompletionEvent.event));
    copy<<<1, N, 0, second>>>(z, broken ? x : y);
}

// What a capture forbids.

CASE(callback_in_capture) {
    capture([] {
        if (broken)
            cudaStreamAddCallback(first, [](cudaStream_t, cudaError_t, void *) {}, nullptr, 0);
    });
}

CASE(timing_in_capture) {
    static cudaEvent_t event;
    CHECK(cudaEventCreate(&event) || cudaEventRecord(event, first) || cudaEventSynchronize(event));
    capture([] {
        float ms;
        if (broken)
            CHECK(cudaEventRecord(event, first));
        cudaEventElapsedTime(&ms, event, event);
    });
}

CASE(legacy_stream_in_capture) {
    if (broken)
        CHECK(cudaStreamCreate(&first));
    capture([] {
        fill<<<1, N, 0, first>>>(x, 1);
        fill<<<1, N>>>(y, 1);
    });
}

CASE(other_gpu_awaited_in_capture) {
    capture([] { CHECK(cudaSetDevice(1) || (broken && cudaDeviceSynchronize()) || cudaSetDevice(0)); });
}

CASE(dot_in_capture) {
    static cublasHandle_t blas = blas_on(first);
    static float result;
    CHECK(cublasSetPointerMode(blas, broken ? CUBLAS_POINTER_MODE_HOST : CUBLAS_POINTER_MODE_DEVICE));
    capture([] { cublasSdot(blas, N, x, 1, y, 1, broken ? &result : z); });
}

// Copies, memory and handles.

CASE(driver_rows) {
    CUDA_MEMCPY2D rows = {};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    rows.srcDevice = (CUdeviceptr)y, rows.dstDevice = (CUdeviceptr)x;
    rows.srcPitch = rows.dstPitch = 64, rows.WidthInBytes = 32, rows.Height = 4, rows.dstXInBytes = 32;
    CHECK(cuMemcpy2DAsync(&rows, first));
    CHECK(cuMemsetD2D32Async((CUdeviceptr)x, 64, 0, broken ? 9 : 8, 4, second));
}

CASE(boxes) {
    cudaMemcpy3DPeerParms box = {};
    CHECK(cudaMalloc3D(&box.srcPtr, {64, 4, 4}) || cudaMalloc3D(&box.dstPtr, {64, 4, 4}));
    box.srcPos.z = 2, box.extent = {64, 4, 2};
    CHECK(cudaMemset3DAsync(box.srcPtr, 0, {64, 4, broken ? 3U : 2U}, first) || cudaMemcpy3DPeerAsync(&box, second));
}

// The second copy reads the last row that the first writes, or else the gap before it.
CASE(batch_of_boxes) {
    cudaMemcpy3DBatchOp copies[2] = {};
    for (auto &each : copies) {
        each.src.type = each.dst.type = cudaMemcpyOperandTypePointer;
        each.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    }
    copies[0].src.op.ptr = {x}, copies[0].dst.op.ptr = {y, 64, 4}, copies[0].extent = {32, 2, 2};
    copies[1].src.op.ptr = {(char *)y + 5 * 64 - (broken ? 0 : 32)}, copies[1].dst.op.ptr = {z}, copies[1].extent = {32, 1, 1};
    CHECK(cudaMemcpy3DBatchAsync(2, copies, 0, first));
}

CASE(unmapped_in_use) {
    const size_t bytes = 2 << 20;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    CHECK(cuMemCreate(&handle, bytes, &properties, 0) || cuMemAddressReserve(&range, bytes, 0, 0, 0));
    CHECK(cuMemMap(range, bytes, 0, handle, 0));
    fill<<<1, N, 0, first>>>((float *)range, 1);
    CHECK((!broken && cudaStreamSynchronize(first)) || cuMemUnmap(range, bytes));
}

CASE(event_of_another_gpu) {
    cudaEvent_t event;
    CHECK(cudaSetDevice(broken) || cudaEventCreate(&event) || cudaSetDevice(0));
    fill<<<1, N, 0, first>>>(x, 1);
    cudaEventRecord(event, first);
    CHECK(cudaStreamWaitEvent(second, event));
    copy<<<1, N, 0, second>>>(y, x);
}

CASE(destroyed_stream) {
    CHECK(broken && cudaStreamDestroy(second));
    fill<<<1, N, 0, second>>>(x, 1);
}

CASE(stream_writes_data) {
    CHECK(cuStreamWriteValue32(first, (CUdeviceptr)x, 1, 0));
    copy<<<1, N, 0, consumer()>>>(y, x);
}

__global__ void spin_and_copy(volatile int *flag, float *to, const float *from) {
    while (!*flag) {
    }
    to[threadIdx.x] = from[threadIdx.x];
}

static void set_flag_by_copy() {
    const int one = 1;
    if (!broken)
        fill<<<1, N, 0, first>>>(x, 1);
    CHECK(cudaMemcpyAsync(z, &one, sizeof one, cudaMemcpyDefault, first));
    if (broken)
        fill<<<1, N, 0, first>>>(x, 1);
}

CASE(flag_copied_first) {
    set_flag_by_copy();
    spin_and_copy<<<1, N, 0, second>>>((int *)z, y, x);
}

CASE(flag_copied_later) {
    spin_and_copy<<<1, N, 0, second>>>((int *)z, y, x);
    set_flag_by_copy();
}

// cuBLAS.

CASE(destroying_a_handle_waits) {
    cublasHandle_t blas = blas_on(first);
    CHECK(cublasSscal(blas, N, &kOne, x, 1) || (!broken && cublasDestroy(blas)));
    copy<<<1, N, 0, second>>>(y, x);
}

CASE(factor_is_being_downloaded) {
    float *factor;
    CHECK(cudaMallocHost(&factor, sizeof *factor));
    CHECK(cudaMemcpyAsync(factor, y, sizeof *factor, cudaMemcpyDefault, first));
    CHECK(!broken && cudaStreamSynchronize(first));
    CHECK(cublasScalEx(blas_on(first), N, factor, CUDA_R_32F, x, CUDA_R_32F, 1, CUDA_R_32F));
}

CASE(transpose) {
    const float zero = 0;
    CHECK(cublasSgeam(blas_on(first), CUBLAS_OP_T, CUBLAS_OP_N, 4, 8, &kOne, x, 8, &zero, z, 4, y, 4));
    CHECK(cudaMemsetAsync(z, 0, BYTES, second) || cudaMemsetAsync(x + 32 - broken, 0, 4, second));
}

CASE(batched_pointers) {
    float *const matrices[] = {x, x, y, y + SIDE}, **table = (float **)device_floats();
    CHECK(cudaMemcpyAsync(table, matrices, sizeof matrices, cudaMemcpyDefault, first));
    CHECK(cublasSgemmBatched(blas_on(first), CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &kOne, table, 4, table, 4, &kOne,
                             table + 2, 4, 2));
    CHECK(cudaMemsetAsync(y + 2 * SIDE - broken, 0, 4, second));
}

CASE(solve_shares_workspace) {
    float *workspaces[] = {device_floats(), device_floats()};
    for (int i = 0; i < 2; i++) {
        cublasHandle_t blas = blas_on(i ? second : first);
        CHECK(cublasSetWorkspace(blas, workspaces[i && !broken], BYTES));
        CHECK(cublasStrsm(blas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, SIDE, SIDE,
                          &kOne, z, SIDE, i ? y : x, SIDE));
    }
}

CASE(norm_on_device) {
    cublasHandle_t blas = blas_on(first);
    CHECK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    CHECK(cublasNrm2Ex(blas, N, x, CUDA_R_32F, 1, y, CUDA_R_32F, CUDA_R_32F));
    copy<<<1, N, 0, consumer()>>>(z, y);
}

// NCCL.

template <class Body> static void in_group(Body body) {
    ncclGroupStart();
    EACH body(g);
    ncclGroupEnd();
}

static void poll() {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;)
        EACH CHECK(ncclCommGetAsyncError(comm[g], &state));
}

CASE(signs_differ) {
    set_up();
    in_group([](int g) {
        ncclAllReduce(data[g], data[g], N, g && broken ? ncclUint32 : ncclInt32, ncclMax, comm[g], stream[g]);
    });
}

CASE(finalize_without_blocking) {
    static ncclUniqueId id;
    static ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK(ncclGetUniqueId(&id));
    in_group([](int g) { ncclCommInitRankConfig(&comm[g], 2, id, g, &config); });
    poll();
    allocate();
    in_group([](int g) { ncclAllReduce(data[g], data[g], N, ncclFloat, ncclSum, comm[g], stream[g]); });
    poll();
    EACH CHECK(ncclCommFinalize(comm[g]) != ncclInProgress);
    if (!broken)
        poll();
    EACH copy<<<1, N, 0, side[g]>>>(other[g], data[g]);
}

// Threads. Each pair makes its calls in a known order, which the sleep gives and nothing promises.

template <class First, class Second> static void two_threads(First early, Second late) {
    std::thread thread([&] { usleep(100000), late(); });
    early();
    thread.join();
}

CASE(communicator_under_a_mutex) {
    static std::mutex mutex;
    static std::condition_variable changed;
    static int turn;
    set_up();
    auto reduce = [](int own_turn) {
        std::unique_lock<std::mutex> lock(mutex);
        if (!broken)
            changed.wait(lock, [&] { return turn == own_turn; });
        ncclAllReduce(data[0], data[0], N >> own_turn, ncclFloat, ncclSum, comm[0], stream[0]);
        turn++;
        if (!broken)
            changed.notify_all();
    };
    two_threads([&] { reduce(0); }, [&] { reduce(1); });
    for (int i = 0; i < 2; i++)
        ncclAllReduce(data[1], data[1], N >> i, ncclFloat, ncclSum, comm[1], stream[1]);
}

// A thread that is started under the mutex can only take it second.
CASE(mutex_held_from_the_start) {
    static std::mutex mutex;
    set_up();
    auto reduce = [](int g, int shift) { ncclAllReduce(data[g], data[g], N >> shift, ncclFloat, ncclSum, comm[g], stream[g]); };
    mutex.lock();
    std::thread thread([&] {
        std::lock_guard<std::mutex> lock(mutex);
        reduce(0, 1);
    });
    reduce(0, 0);
    mutex.unlock();
    thread.join();
    reduce(1, broken), reduce(1, !broken);
}

CASE(readers_do_not_order_each_other) {
    static std::shared_timed_mutex mutex;
    auto write = [](cudaStream_t stream) {
        if (broken)
            mutex.lock_shared();
        else
            CHECK(!mutex.try_lock_for(std::chrono::seconds(60)));
        fill<<<1, N, 0, stream>>>(x, 1);
        CHECK(cudaStreamSynchronize(stream));
        broken ? mutex.unlock_shared() : mutex.unlock();
    };
    two_threads([&] { write(first); }, [&] { write(second); });
}

CASE(initialised_once) {
    static std::once_flag once;
    auto use = [](cudaStream_t stream, float *out) {
        std::call_once(once, [&] {
            fill<<<1, N, 0, stream>>>(x, 1);
            CHECK(!broken && cudaStreamSynchronize(stream));
        });
        copy<<<1, N, 0, stream>>>(out, x);
    };
    two_threads([&] { use(first, y); }, [&] { use(second, z); });
}

int main(int argc, char **argv) {
    CHECK(argc != 3);
    broken = is_broken(argc - 1, argv + 1);
    first = new_stream(), second = new_stream();
    x = device_floats(), y = device_floats(), z = device_floats();
    cases.at(argv[1])();
    finish();
}
