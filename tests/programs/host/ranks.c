// NCCL, and several processes.
#include "subject.h"

#include <unistd.h>

int ncclAllGather(const void *from, void *to, size_t count, int type, void *comm, void *stream);
int ncclReduceScatter(const void *from, void *to, size_t count, int type, int op, void *comm, void *stream);
int ncclAlltoAll(const void *from, void *to, size_t count, int type, void *comm, void *stream);
int ncclBcast(void *data, size_t count, int type, int root, void *comm, void *stream);
int ncclReduce(const void *from, void *to, size_t count, int type, int op, int root, void *comm, void *stream);
int ncclScatter(const void *from, void *to, size_t count, int type, int root, void *comm, void *stream);
int ncclCommSplit(void *comm, int colour, int key, void **child, void *config);
int ncclCommUserRank(void *comm, int *rank);
int ncclCommDestroy(void *comm);
int cudaIpcGetMemHandle(IpcHandle *handle, void *address);
int cudaIpcOpenMemHandle(void *address, IpcHandle handle, unsigned flags);
int cudaIpcGetEventHandle(IpcHandle *handle, void *event);
int cudaIpcOpenEventHandle(void **event, IpcHandle handle);

// What the Python package calls.
void skew_python_start(void);
int skew_python_begin(int trace_thread, const char *name, const char *at, bool describes);
void skew_python_name(const void *address, const char *name);
void skew_python_zero(void *address, size_t bytes);
void skew_python_settle(void *address, size_t bytes);
bool skew_python_is_pinned(const void *address);
void skew_python_launch(void *stream, int ordinal);
void skew_python_end(const void *accesses, size_t count, bool on_host, double bytes, const char *work);

enum { UINT64 = 5, MAXIMUM = 2 };

static UniqueId id;

static void with_two_ranks(void (*body)(int rank, bool fixed), bool fixed) {
    OK(ncclGetUniqueId(&id));
    in_two_processes(body, fixed);
}

static void *world(int rank) {
    void *comm = NULL;
    OK(ncclCommInitRank(&comm, 2, id, rank));
    return comm;
}

// Rank 1 does much more before the collective, and still the two must stand side by side in the trace.
static void reduce_then_read(int rank, bool fixed) {
    char *x = new_buffer("x");
    void *stream = new_stream();
    for (int i = 0; i < 20 * rank; i++)
        reads(stream, x);
    OK(ncclAllReduce(x, x, BYTES / 4, FLOAT, 0, world(rank), stream));
    reads(fixed ? stream : NULL, x);
}

SCENARIO(all_reduce) {
    with_two_ranks(reduce_then_read, fixed);
}

static void reduce_own_size(int rank, bool fixed) {
    char *x = new_buffer("x");
    skew_record_label(NULL, NULL, "gradients");
    OK(ncclAllReduce(x, x, fixed ? 8 : 8 + (size_t)rank, FLOAT, 0, world(rank), NULL));
}

SCENARIO(sizes) {
    with_two_ranks(reduce_own_size, fixed);
}

// Broken, each waits for data that the other never sends, and the program must still end.
static void receive_first(int rank, bool fixed) {
    char *x = new_buffer("x");
    void *comm = world(rank);
    int value = rank + 5;
    skew_python_start();
    OK(cudaMemcpy(x, &value, sizeof value, 0));
    MUST(!fixed || ncclGroupStart() == 0);
    OK(ncclRecv(x + BYTES, 1, INT32, 1 - rank, comm, NULL));
    if (!fixed)
        OK(cudaMemcpy(&value, x + BYTES, sizeof value, 0));
    OK(ncclSend(x, 1, INT32, 1 - rank, comm, NULL));
    MUST(!fixed || (ncclGroupEnd() == 0 && cudaMemcpy(&value, x + BYTES, sizeof value, 0) == 0 && value == 6 - rank));
}

SCENARIO(receive_first) {
    with_two_ranks(receive_first, fixed);
}

static void reduce_unless_absent(int rank, bool fixed) {
    char *x = new_buffer("x");
    if (fixed || rank == 0)
        OK(ncclAllReduce(x, x, 1, FLOAT, 0, world(rank), NULL));
}

SCENARIO(absent_rank) {
    with_two_ranks(reduce_unless_absent, fixed);
}

static void reduce_on_one_gpu(int rank, bool fixed) {
    OK(cudaSetDevice(fixed ? rank : 0));
    reduce_unless_absent(rank, true);
}

SCENARIO(one_gpu_for_two) {
    with_two_ranks(reduce_on_one_gpu, fixed);
}

static void expect(const char *address, int first, int second) {
    int values[2];
    OK(cudaMemcpy(values, address, sizeof values, 0));
    MUST(values[0] == first && values[1] == second);
}

// Under Python, integers really move. The split puts the ranks in reverse.
static void move_integers(int process, __attribute__((unused)) bool fixed) {
    char *from = new_buffer("from"), *to = new_buffer("to");
    void *comm = NULL;
    int rank = -1;
    skew_python_start();
    OK(ncclCommSplit(world(process), 3, -process, &comm, NULL));
    MUST(ncclCommUserRank(comm, &rank) == 0 && rank == 1 - process);
    OK(cudaMemcpy(from, rank ? (int[]){-3, 40} : (int[]){1, 2}, 8, 0));
    const int reduced[][2] = {{-2, 42}, {-3, 80}, {1, 40}, {-3, 2}, {-1, 21}};
    for (int op = 0; op < 5; op++) {
        OK(ncclAllReduce(from, to, 2, INT32, op, comm, NULL));
        expect(to, reduced[op][0], reduced[op][1]);
    }
    OK(cudaMemcpy(from + 8, rank ? (int[]){0, -1} : (int[]){5, 0}, 8, 0));
    OK(ncclAllReduce(from + 8, to, 1, UINT64, MAXIMUM, comm, NULL));
    expect(to, 0, -1);
    OK(ncclAllGather(from, to, 1, INT32, comm, NULL));
    skew_python_zero(to, 8);
    expect(to, 0, 0);
    OK(ncclAllGather(from, to, 1, INT32, comm, NULL));
    skew_python_settle(to, 1);
    MUST(to[0] == 1 && !skew_python_is_pinned(to));
    expect(to, 1, -3);
    OK(ncclReduceScatter(from, to, 1, INT32, 0, comm, NULL));
    expect(to, rank ? 42 : -2, -3);
    OK(ncclAlltoAll(from, to, 1, INT32, comm, NULL));
    expect(to, rank ? 2 : 1, rank ? 40 : -3);
    OK(ncclBcast(to, 2, INT32, 1, comm, NULL));
    OK(ncclReduce(from, to, 1, INT32, 0, 0, comm, NULL));
    expect(to, rank ? 2 : -2, 40);
    OK(ncclGather(from, to, 1, INT32, 1, comm, NULL));
    OK(ncclScatter(to, from + 4, 1, INT32, 1, comm, NULL));
    expect(from, rank ? -3 : 1, rank ? -3 : 1);
    // The first of many results is still there when it is read.
    char *results = NULL;
    OK(cudaMalloc(&results, (size_t)4 * BYTES));
    for (size_t i = 0; i < BYTES / 2; i++)
        OK(ncclAllReduce(from, results + 8 * i, 2, INT32, 0, comm, NULL));
    expect(results, -2, -2);
    MUST(ncclCommDestroy(comm) == 0 && ncclCommUserRank(comm, &rank) != 0);
}

SCENARIO(integers) {
    with_two_ranks(move_integers, fixed);
}

// The stream is the default one of each communicator's own GPU, whichever is current.
SCENARIO(one_thread_two_gpus) {
    void *comms[2], *others[2];
    char *x[2];
    MUST(ncclCommInitAll(comms, 2, (int[]){1, 1}) != 0);
    OK(ncclCommInitAll(comms, 2, (int[]){1, 0}));
    for (int i = 0; i < 2; i++) {
        OK(cudaSetDevice(1 - i));
        x[i] = new_buffer("x");
        others[i] = fixed ? NULL : new_stream();
    }
    OK(ncclGroupStart());
    OK(ncclSend(x[0], BYTES / 4, FLOAT, 1, comms[0], NULL));
    OK(ncclRecv(x[1], BYTES / 4, FLOAT, 0, comms[1], NULL));
    OK(ncclGroupEnd());
    reads(others[1], x[1]);
}

static int handles[2];
static bool declares;

static void share(int rank, bool fixed) {
    IpcHandle both[2];
    char *x = new_buffer("x");
    void *event = new_event();
    if (rank == 0) {
        writes(NULL, x);
        OK(cudaEventRecord(event, NULL));
        OK(cudaIpcGetMemHandle(&both[0], x));
        OK(cudaIpcGetEventHandle(&both[1], event));
        MUST(write(handles[1], both, sizeof both) == sizeof both);
    } else {
        MUST(read(handles[0], both, sizeof both) == sizeof both);
        OK(cudaIpcOpenMemHandle(&x, both[0], 0));
        OK(cudaIpcOpenEventHandle(&event, both[1]));
    }
    if (declares)
        skew_record_barrier(NULL, NULL, 0);
    MUST(!fixed || cudaStreamWaitEvent(NULL, event, 0) == 0);
    reads(NULL, x);
}

SCENARIO(undeclared_sharing) {
    OK(pipe(handles));
    in_two_processes(share, fixed);
}

SCENARIO(sharing) {
    declares = true;
    scenario_undeclared_sharing(fixed);
}

// Rank 1 is a guest on GPU 0, where rank 0's syncs and legacy stream must order nothing of its own.
static void work_on_gpu_0(int rank, bool fixed) {
    for (int i = 0; i < 3; i++)
        writes(NULL, new_buffer("own"));
    OK(cudaSetDevice(0));
    char *x = new_buffer("x");
    writes(NULL, x);
    MUST((rank == 1 && !fixed) || cudaDeviceSynchronize() == 0);
    reads(new_stream(), x);
}

SCENARIO(guest) {
    in_two_processes(work_on_gpu_0, fixed);
}

// Both ranks work on GPU 0. Rank 1's cudaFree waits for its own streams, and not for rank 0's write.
static void free_beside_a_write(int rank, bool fixed) {
    IpcHandle handle;
    OK(cudaSetDevice(0));
    char *x = new_buffer("x");
    if (rank == 0) {
        writes(new_stream(), x);
        MUST(!fixed || cudaDeviceSynchronize() == 0);
        OK(cudaIpcGetMemHandle(&handle, x));
        MUST(write(handles[1], &handle, sizeof handle) == sizeof handle);
        return;
    }
    MUST(read(handles[0], &handle, sizeof handle) == sizeof handle);
    writes(new_stream(), x);
    OK(cudaFree(x));
    OK(cudaIpcOpenMemHandle(&x, handle, 0));
    reads(new_stream(), x);
}

SCENARIO(free_on_shared_gpu) {
    OK(pipe(handles));
    in_two_processes(free_beside_a_write, fixed);
}

static void read_own_write(int process, bool fixed) {
    if (process == 1)
        skew_record_thread(1, "worker");
    char *x = new_buffer("x");
    writes(NULL, x);
    reads(fixed ? NULL : new_stream(), x);
}

// A child of fork is not the thread that its parent declared, unless it says so too.
SCENARIO(declared_before_fork) {
    skew_record_thread(1, "worker");
    in_two_processes(read_own_write, fixed);
}

// As the Python package describes an op: its launches become one kernel, with the accesses given at its end.
SCENARIO(scope) {
    char *x = new_buffer("x");
    void *stream = new_stream();
    int count = 7;
    skew_python_start();
    struct {
        uint64_t kind, address, bytes, count, stride, possible;
        char name[48];
    } access = {SKEW_WRITE, (uintptr_t)x + 8, 16, 4, 64, 0, "weights"};
    OK(cudaMemcpy(x, &count, sizeof count, 0));
    OK(cudaDeviceSynchronize());
    int trace_thread = skew_python_begin(-1, "add", "train.py:41\ntrain.py:7", true);
    skew_python_name(x, "total");
    skew_python_launch(new_stream(), 0);
    launch("chase", stream, NULL, NULL);
    skew_python_launch(stream, 0);
    OK(cudaMemcpyAsync(&count, x, sizeof count, 0, stream));
    launch("chase", stream, NULL, NULL);
    skew_python_end(&access, 1, false, 0, "\"flops\":1e6,\"dtype\":\"fp32\"");
    MUST(count == 0);
    MUST(!fixed || cudaStreamSynchronize(stream) == 0);
    skew_python_begin(trace_thread, "sum", "train.py:42", true);
    skew_python_end(&access, 1, true, 0, "");
}
