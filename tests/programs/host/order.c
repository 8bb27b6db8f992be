// Streams, events, queries, words and graphs.
#include "subject.h"

int cudaStreamAddCallback(void *stream, void (*function)(void *, int, void *), void *argument, unsigned flags);
int cudaGetDriverEntryPoint(const char *name, void **call, uint64_t flags, int *missing);
int cuStreamBatchMemOp_v2(void *stream, unsigned count, const void *operations, unsigned flags);
int cudaStreamIsCapturing(void *stream, int *active);
int cudaStreamGetCaptureInfo_v2(void *stream, int *active, uint64_t *id, void **graph, void **nodes, size_t *count);
int cudaGraphCreate(void **graph, unsigned flags);
int cudaGraphClone(void **copy, void *graph);
int cudaGraphGetNodes(void *graph, void **nodes, size_t *count);
int cudaGraphAddKernelNode(void **node, void *graph, void **after, size_t count, const void *kernel);
int cudaGraphAddMemsetNode(void **node, void *graph, void **after, size_t count, const void *fill);
int cudaGraphAddHostNode(void **node, void *graph, void **after, size_t count, const void *host);
int cudaGraphAddMemcpyNode1D(void **node, void *graph, void **after, size_t count, void *to, void *from, size_t bytes);
int cudaGraphAddDependencies(void *graph, void **from, void **to, const void *data, size_t count);
int cudaGraphKernelNodeSetParams(void *node, const void *kernel);
int cudaGraphExecKernelNodeSetParams(void *executable, void *node, const void *kernel);
int cudaGraphExecUpdate(void *executable, void *graph, int *result);

SCENARIO(event) {
    char *x = new_buffer("x");
    void *first = new_stream(), *second = NULL;
    OK(cudaStreamCreateWithPriority(&second, 1, -99));
    skew_record_stream(second, "urgent");
    writes(first, x);
    if (fixed)
        join(second, first);
    skew_record_label("odd \"name\"\t\xff", "inner.c:1\nouter.c:2", NULL);
    reads(second, x);
}

SCENARIO(legacy_stream) {
    char *x = new_buffer("x");
    void *stream = new_stream();
    if (fixed)
        OK(cudaStreamCreate(&stream));
    writes(NULL, x);
    reads(stream, x);
    OK(cudaStreamSynchronize(NULL));
    MUST(cudaStreamQuery(stream) == (fixed ? 0 : NOT_READY));
}

// One question must not hide the race, and a loop of them must end, and order.
SCENARIO(query) {
    char *x = new_buffer("x");
    void *first = new_stream(), *second = new_stream(), *event = new_event();
    OK(cudaEventQuery(event));
    writes(first, x);
    OK(cudaEventRecord(event, first));
    MUST(cudaEventQuery(event) == NOT_READY);
    while (fixed && cudaEventQuery(event) == NOT_READY)
        continue;
    reads(second, x);
    join(second, first);
    while (cudaStreamQuery(second) == NOT_READY)
        continue;
    OK(cudaEventQuery(event));
}

// An allocator that asks once an allocation gets its memory back before it has pinned too much.
SCENARIO(pinning) {
    void *event = new_event(), *pinned = NULL;
    int allocations = 0;
    OK(cudaEventRecord(event, NULL));
    for (; cudaEventQuery(event) == NOT_READY; allocations++) {
        OK(cudaMallocHost(&pinned, 100 << 20));
        reads(NULL, pinned);
    }
    MUST(allocations == 11);
}

typedef int WordCall(void *stream, void *word, uint32_t value, unsigned flags);

static WordCall *driver_call(const char *name) {
    void *call = NULL;
    int missing = 1;
    OK(cudaGetDriverEntryPoint(name, &call, 0, &missing));
    MUST(call && !missing);
    return (WordCall *)call;
}

// The word is on the writer's GPU, and is used twice, with a memset between.
SCENARIO(word) {
    char *x = new_buffer("x"), *word = new_buffer("word");
    void *writer = new_stream();
    OK(cudaSetDevice(1));
    void *reader = new_stream();
    for (int round = 0; round < 2; round++) {
        writes(writer, x);
        OK(driver_call("cuStreamWriteValue32")(writer, word, 1, 0));
        uint64_t wait[6] = {4, (uintptr_t)word, 1, 1};
        OK(cuStreamBatchMemOp_v2(reader, 1, wait, 0));
        reads(reader, x);
        OK(cudaStreamSynchronize(reader));
        if (fixed)
            OK(cudaMemsetAsync(word, 0, 8, writer));
        OK(cudaStreamSynchronize(writer));
    }
}

int cudaHostRegister(void *address, size_t bytes, unsigned flags);
int cudaHostUnregister(void *address);

// The memory is a flag while it is registered, and plain memory again when it is copied to.
SCENARIO(unregistered_word) {
    static uint64_t word;
    char *x = new_buffer("x");
    OK(cudaHostRegister(&word, sizeof word, 0));
    OK(driver_call("cuStreamWriteValue32")(NULL, (char *)&word, 1, 0));
    OK(cudaDeviceSynchronize());
    OK(cudaHostUnregister(&word));
    OK(cudaMemcpy(&word, x, sizeof word, 0));
}

SCENARIO(word_of_the_host) {
    char *word = NULL;
    OK((fixed ? cudaMalloc : cudaMallocHost)(&word, BYTES)); // nothing unseen can write the first
    OK(driver_call("cuStreamWaitValue32")(new_stream(), word, 1, 0));
}

static void count_call(void *count) {
    ++*(int *)count;
}

static void count_callback(__attribute__((unused)) void *stream, int status, void *count) {
    *(int *)count += status == 0;
}

SCENARIO(host_function) {
    char *x = new_buffer("x"), *pinned = NULL;
    void *copier = new_stream(), *other = new_stream();
    int calls = 0;
    OK(cudaMallocHost(&pinned, BYTES));
    OK(cudaMemcpyAsync(pinned, x, BYTES, 0, copier));
    skew_record_kernel(&(SkewWork){.accesses = &(SkewAccess){.address = pinned, .bytes = 1}, .access_count = 1});
    OK(cudaLaunchHostFunc(fixed ? copier : other, count_call, &calls));
    OK(cudaStreamAddCallback(other, count_callback, &calls, 0));
    OK(cudaDeviceSynchronize());
    MUST(calls == 2);
}

SCENARIO(capture) {
    char *x = new_buffer("x"), *temporary = NULL, pageable[8] = {0};
    void *origin = new_stream(), *side = new_stream(), *graph = NULL, *executable = NULL, *nodes = NULL;
    int active = 0, calls = 0;
    size_t count = 0;
    MUST(cudaStreamBeginCapture(NULL, 0) != 0);
    OK(cudaStreamBeginCapture(origin, 0));
    join(side, origin);
    OK(cudaStreamGetCaptureInfo_v2(side, &active, &(uint64_t){0}, &graph, &nodes, &count));
    MUST(active && graph);
    writes(side, x);
    if (fixed)
        join(origin, side);
    reads(origin, x);
    join(origin, side);
    OK(cudaMallocAsync(&temporary, BYTES, origin));
    OK(cudaMemcpyAsync(temporary, pageable, sizeof pageable, 0, origin));
    OK(cudaFreeAsync(temporary, origin));
    OK(cudaLaunchHostFunc(origin, count_call, &calls));
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaStreamIsCapturing(side, &active));
    MUST(!active && !calls);
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, NULL));
    OK(cudaGraphLaunch(executable, side));
    OK(cudaDeviceSynchronize());
    MUST(calls == 2);
    OK(cudaGraphExecDestroy(executable));
}

SCENARIO(capture_not_joined) {
    void *origin = new_stream(), *side = new_stream(), *graph = NULL, *x = new_buffer("x");
    OK(cudaStreamBeginCapture(origin, 0));
    join(side, origin);
    writes(side, x);
    if (fixed)
        join(origin, side);
    OK(cudaStreamEndCapture(origin, &graph));
}

typedef struct {
    void *function;
    Dim3 grid, block;
    unsigned shared;
    void **arguments, **extra;
} KernelNode;

// The edge that matters is added last, from a later node to an earlier one.
SCENARIO(graph_nodes) {
    char *x = new_buffer("x"), *y = new_buffer("y"), *z = new_buffer("z");
    void *graph = NULL, *executable = NULL, *nodes[4];
    int calls = 0;
    size_t count = 4;
    KernelNode harmless = {kernel("copy"), {1, 1, 1}, {32, 1, 1}, 0, (void *[]){&z, &z}, NULL}, copy = harmless;
    copy.arguments = (void *[]){&x, &y};
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&nodes[0], graph, NULL, 0, &copy));
    OK(cudaGraphAddMemsetNode(&nodes[1], graph, NULL, 0, (uint64_t[]){(uintptr_t)x, 0, UINT64_C(4) << 32, 64, 1}));
    OK(cudaGraphAddMemcpyNode1D(&nodes[2], graph, nodes, 1, z, y, BYTES));
    OK(cudaGraphAddHostNode(&nodes[3], graph, nodes + 1, 2, (void *[]){(void *)count_call, &calls}));
    OK(cudaGraphAddDependencies(graph, &nodes[1], &nodes[0], NULL, fixed));
    OK(cudaGraphKernelNodeSetParams(nodes[0], &harmless));
    OK(cudaGraphGetNodes(graph, nodes, &count));
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, NULL));
    OK(cudaGraphClone(&graph, graph));
    OK(cudaGraphExecUpdate(executable, graph, &(int){0}));
    OK(cudaGraphExecKernelNodeSetParams(executable, nodes[0], &copy));
    OK(cudaGraphLaunch(executable, NULL));
    OK(cudaDeviceSynchronize());
    MUST(calls == 2 && count == 4);
    OK(cudaGraphExecDestroy(executable));
}

SCENARIO(pause) {
    char *x = new_buffer("x");
    void *warm_up = new_stream();
    if (fixed)
        skew_record_pause();
    writes(warm_up, x);
    skew_record_resume();
    reads(new_stream(), x);
}
