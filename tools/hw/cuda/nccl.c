// NCCL, loaded at run time, so that it is needed neither to build nor to run. It sums stamps as unsigned 32-bit words.
#include "tools/hw/cuda/state.h"

#include <dlfcn.h>

// These are part of NCCL 2's ABI.
enum { NCCL_UINT32 = 3, NCCL_SUM = 0 };
typedef struct ncclComm *Communicator;

struct Nccl {
    int (*GetVersion)(int *version);
    const char *(*GetErrorString)(int status);
    int (*CommInitAll)(Communicator *made, int count, const int *devices);

    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*AllReduce)(const void *src, void *dst, size_t count, int type, int op, Communicator, cudaStream_t);
    int (*ReduceScatter)(const void *src, void *dst, size_t count, int type, int op, Communicator, cudaStream_t);
    int (*AllGather)(const void *src, void *dst, size_t count, int type, Communicator, cudaStream_t);
    int (*Broadcast)(const void *src, void *dst, size_t count, int type, int root, Communicator, cudaStream_t);
    int (*Reduce)(const void *src, void *dst, size_t count, int type, int op, int root, Communicator, cudaStream_t);
    int (*Send)(const void *src, size_t count, int type, int peer, Communicator, cudaStream_t);
    int (*Recv)(void *dst, size_t count, int type, int peer, Communicator, cudaStream_t);
    int (*AlltoAll)(const void *src, void *dst, size_t count, int type, Communicator, cudaStream_t); // from 2.28

    IdMap comms; // by communicator and GPU
};

#define LOAD(name) (*(void **)&nccl->name = dlsym(library, "nccl" #name))

Nccl *nccl_open(GString *software) {
    void *library = library_open("libnccl.so.2", "ncclCommInitAll");
    g_autofree Nccl *nccl = g_new0(Nccl, 1);
    if (!library || !LOAD(GetVersion) || !LOAD(GetErrorString) || !LOAD(CommInitAll) || !LOAD(GroupStart) ||
        !LOAD(GroupEnd) || !LOAD(AllReduce) || !LOAD(ReduceScatter) || !LOAD(AllGather) || !LOAD(Broadcast) ||
        !LOAD(Reduce) || !LOAD(Send) || !LOAD(Recv))
        return NULL;
    LOAD(AlltoAll);
    int version = 0;
    nccl->GetVersion(&version);
    g_string_append_printf(software, ", NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    return g_steal_pointer(&nccl);
}

// The communicators go with the process. Destroying or aborting them can hang, and the watchdog has ended by now.
void nccl_close(Nccl *nccl) {
    idmap_clear(&nccl->comms, NULL);
    g_free(nccl);
}

static bool nccl_check(const Nccl *nccl, int status, const char *call, GError **error) {
    return !status || fail(error, "nccl%s gives error %d (%s); NCCL_DEBUG=WARN makes NCCL say more", call, status,
                           nccl->GetErrorString(status));
}

#define NCCL(name, ...) nccl_check(nccl, nccl->name(__VA_ARGS__), #name, error)

static Communicator comm_of(const Nccl *nccl, uint32_t comm, uint32_t gpu) {
    return idmap_get(&nccl->comms, id_pair(comm, gpu));
}

// NCCL connects two ranks when they first pass a message, and their hosts wait for each other until then. So each pair
// passes one now. Each GPU is its own device here.
static bool pass_first_messages(const Driver *driver, uint32_t comm, void *const *words, GError **error) {
    const Nccl *nccl = driver->nccl;
    const Script *script = driver->script;
    bool fine = NCCL(GroupStart, );
    for (uint32_t i = 0; i < script->passages->len && fine; i++) {
        DataRoute pair = g_array_index(script->passages, DataRoute, i);
        fine =
            pair.comm != comm || (NCCL(Send, words[pair.from], 1, NCCL_UINT32, (int)script_place(script, comm, pair.to),
                                       comm_of(nccl, comm, pair.from), NULL) &&
                                  NCCL(Recv, (Stamp *)words[pair.to] + 1, 1, NCCL_UINT32,
                                       (int)script_place(script, comm, pair.from), comm_of(nccl, comm, pair.to), NULL));
    }
    return fine && NCCL(GroupEnd, );
}

static bool connect_comm(Driver *driver, uint32_t comm, void *const *words, GError **error) {
    Nccl *nccl = driver->nccl;
    uint32_t count = plan_comm_size(driver->script->plan, comm);
    g_autofree int *devices = g_new(int, count);
    g_autofree Communicator *made = g_new0(Communicator, count);
    for (uint32_t place = 0; place < count; place++)
        devices[place] = (int)plan_comm_gpu(driver->script->plan, comm, place);
    if (!NCCL(CommInitAll, made, (int)count, devices))
        return false;
    for (uint32_t place = 0; place < count; place++)
        idmap_put(&nccl->comms, id_pair(comm, (uint32_t)devices[place]), made[place]);
    return pass_first_messages(driver, comm, words, error) && driver_drain(driver, error);
}

bool nccl_connect(Driver *driver, GError **error) {
    const Script *script = driver->script;
    g_autofree void **words = g_new0(void *, driver->machine.devices);
    for (uint32_t device = 0; device < driver->machine.devices; device++)
        if (!(words[device] = driver_allocate(driver, device, MEMORY_DEVICE, 2 * sizeof(Stamp), error)))
            return false;
    for (uint32_t i = 0; i < script->instances->len; i++) {
        const Site *site = &INSTANCE(script, i)->site;
        g_autoptr(GError) cause = NULL;
        if (INSTANCE(script, i)->work == WORK_COLLECTIVE && !comm_of(driver->nccl, site->op->comm, site->gpu) &&
            !connect_comm(driver, site->op->comm, words, &cause))
            return program_fail(script->plan->program, site->op, error, "cannot make its communicator: %s",
                                cause->message);
    }
    for (uint32_t device = 0; device < driver->machine.devices; device++)
        driver_release(driver, device, MEMORY_DEVICE, words[device]);
    return true;
}

static bool all_to_all(const Driver *driver, const Request *request, Communicator comm, cudaStream_t stream,
                       GError **error) {
    const Nccl *nccl = driver->nccl;
    uint32_t members = plan_comm_size(driver->script->plan, request->op->comm);
    size_t bytes = request->src.row / members, count = bytes / sizeof(Stamp);
    if (nccl->AlltoAll)
        return NCCL(AlltoAll, request->src.address, request->dst.address, count, NCCL_UINT32, comm, stream);
    bool fine = NCCL(GroupStart, );
    for (uint32_t peer = 0; peer < members && fine; peer++)
        fine = NCCL(Send, request->src.address + peer * bytes, count, NCCL_UINT32, (int)peer, comm, stream) &&
               NCCL(Recv, request->dst.address + peer * bytes, count, NCCL_UINT32, (int)peer, comm, stream);
    return fine && NCCL(GroupEnd, );
}

// Where only the root has a `src` or a `dst`, the others give their one buffer twice.
bool nccl_request(const Driver *driver, const Request *request, cudaStream_t stream, GError **error) {
    const Nccl *nccl = driver->nccl;
    if (request->call.kind != CALL_NCCL)
        return request->call.kind == CALL_GROUP_START ? NCCL(GroupStart, ) : NCCL(GroupEnd, );
    Communicator comm = comm_of(nccl, request->op->comm, request->call.gpu);
    PitchedMemory src = request->src.address ? request->src : request->dst,
                  dst = request->dst.address ? request->dst : src;
    size_t count = MIN(src.row, dst.row) / sizeof(Stamp);
    int peer = (int)request->call.value;
    switch (request->op->kind) {
    case OP_ALL_REDUCE:
        return NCCL(AllReduce, src.address, dst.address, count, NCCL_UINT32, NCCL_SUM, comm, stream);
    case OP_ALL_GATHER:
        return NCCL(AllGather, src.address, dst.address, count, NCCL_UINT32, comm, stream);
    case OP_REDUCE_SCATTER:
        return NCCL(ReduceScatter, src.address, dst.address, count, NCCL_UINT32, NCCL_SUM, comm, stream);
    case OP_BROADCAST:
        return NCCL(Broadcast, src.address, dst.address, count, NCCL_UINT32, peer, comm, stream);
    case OP_REDUCE:
        return NCCL(Reduce, src.address, dst.address, count, NCCL_UINT32, NCCL_SUM, peer, comm, stream);
    case OP_SEND:
        return NCCL(Send, src.address, count, NCCL_UINT32, peer, comm, stream);
    case OP_RECV:
        return NCCL(Recv, dst.address, count, NCCL_UINT32, peer, comm, stream);
    default:
        return all_to_all(driver, request, comm, stream, error);
    }
}
