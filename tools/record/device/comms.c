// Making a communicator meets nobody, except that a split must learn the other members' colours.
#include "comms.h"

#include "mail.h"
#include "ordinals.h"
#include "streams.h"

#include <inttypes.h>

enum { COMM_MAGIC = 0x736b436d, VERSION = 22809, NO_COLOUR = -1, SPLITS = -3 };

typedef struct {
    char bytes[128];
} UniqueId;

typedef struct {
    int colour, key;
    uint64_t id; // of the new communicator, if this member is its first
} Choice;

typedef struct {
    Comm *parent, *child;
    MessageKey topic;
    Choice choice;
} Split;

static Comm *comms;

static _Thread_local struct {
    int depth;
    bool written;
    Split *splits;
    size_t split_count;
} group;

bool comm_is_valid(const Comm *comm) {
    return comm && comm->magic == COMM_MAGIC;
}

static Comm *comm_new(int gpu) {
    return comms = duplicate(&(Comm){.gpu = gpu, .next = comms}, sizeof(Comm));
}

static void join(Comm *comm, uint64_t id, int size, int rank) {
    *comm = (Comm){COMM_MAGIC,
                   id,
                   size,
                   rank,
                   comm->gpu,
                   0,
                   0,
                   allocate((size_t)size * sizeof(uint64_t)),
                   allocate((size_t)size * sizeof(uint64_t)),
                   comm->next};
    session_fact("\"member\",\"comm\":%" PRIu64 ",\"size\":%d,\"index\":%d,\"gpu\":%d", id, size, rank, comm->gpu);
    mail_join(id, rank);
}

API int ncclGetVersion(int *version) {
    *version = VERSION;
    return SUCCESS;
}

API int ncclGetUniqueId(UniqueId *unique) {
    LOCKED;
    uint64_t id = session_new_id();
    *unique = (UniqueId){0};
    memcpy(unique->bytes, &id, sizeof id);
    return SUCCESS;
}

API int ncclCommInitRank(Comm **comm, int size, UniqueId unique, int rank) {
    LOCKED;
    uint64_t id = 0;
    memcpy(&id, unique.bytes, sizeof id);
    if (!id || id >> 53 || rank < 0 || rank >= size || size > gpu_count())
        return NCCL_INVALID_ARGUMENT;
    join(*comm = comm_new(current_gpu()), id, size, rank);
    return SUCCESS;
}
ALIAS(ncclCommInitRankConfig, ncclCommInitRank)

API int ncclCommInitRankScalable(Comm **comm, int size, int rank, UNUSED int id_count, const UniqueId *unique) {
    return ncclCommInitRank(comm, size, *unique, rank);
}

API int ncclCommInitAll(Comm **all, int size, const int *ordinals) {
    LOCKED;
    bool taken[RECORD_MAX_GPUS] = {0};
    for (int i = 0; i < size; i++) {
        int gpu = device_gpu(ordinals ? ordinals[i] : i);
        if (gpu < 0 || taken[gpu])
            return gpu < 0 ? NCCL_INVALID_ARGUMENT : NCCL_INVALID_USAGE;
        taken[gpu] = true;
    }
    uint64_t id = session_new_id();
    for (int i = 0; i < size; i++)
        join(all[i] = comm_new(device_gpu(ordinals ? ordinals[i] : i)), id, size, i);
    return SUCCESS;
}

static int finish_split(const Split *split) {
    int size = 0, rank = 0;
    uint64_t id = 0;
    for (int i = 0; i < split->parent->size; i++) {
        Choice other = {0};
        if (!mail_receive(split->topic, i, 0, &other, sizeof other)) {
            session_gap("a rank never called ncclCommSplit, which the others wait for");
            return NCCL_SYSTEM_ERROR;
        }
        if (other.colour != split->choice.colour)
            continue;
        id = size++ ? id : other.id;
        rank += other.key < split->choice.key || (other.key == split->choice.key && i < split->parent->rank);
    }
    join(split->child, id, size, rank);
    return SUCCESS;
}

API int ncclGroupStart(void) {
    group.depth++;
    return SUCCESS;
}

void group_note_op(void) {
    if (group.depth && !group.written)
        call_write_unlabelled("group_start", NULL, NULL);
    group.written = group.depth > 0;
}

API int ncclGroupEnd(void) {
    LOCKED;
    if (!group.depth)
        return NCCL_INVALID_USAGE;
    if (--group.depth)
        return SUCCESS;
    if (group.written)
        call_write_unlabelled("group_end", NULL, NULL);
    int status = SUCCESS;
    for (size_t i = 0; i < group.split_count && status == SUCCESS; i++)
        status = finish_split(&group.splits[i]);
    free(group.splits);
    memset(&group, 0, sizeof group);
    return status;
}

API int ncclCommSplit(Comm *parent, int colour, int key, Comm **child) {
    LOCKED;
    if (!comm_is_valid(parent))
        return NCCL_INVALID_ARGUMENT;
    *child = colour == NO_COLOUR ? NULL : comm_new(parent->gpu);
    Split split = {parent, *child, {parent->id, parent->splits++, SPLITS}, {colour, key, session_new_id()}};
    mail_send(split.topic, parent->rank, &split.choice, sizeof split.choice);
    ncclGroupStart();
    if (*child)
        APPEND(group.splits, group.split_count, split);
    return ncclGroupEnd();
}

API int ncclCommFinalize(UNUSED Comm *comm) {
    LOCKED;
    polls_release_bystanders();
    return SUCCESS;
}

API int ncclCommDestroy(Comm *comm) {
    LOCKED;
    if (comm && !comm_is_valid(comm))
        return NCCL_INVALID_ARGUMENT;
    if (comm)
        comm->magic = 0;
    return ncclCommFinalize(comm);
}
ALIAS(ncclCommAbort, ncclCommDestroy)

#define COMM_GETTER(name, value)                                                                                       \
    API int name(const Comm *comm, int *out) {                                                                         \
        LOCKED;                                                                                                        \
        return comm_is_valid(comm) ? (*out = (value), SUCCESS) : NCCL_INVALID_ARGUMENT;                                \
    }
COMM_GETTER(ncclCommCount, comm->size)
COMM_GETTER(ncclCommUserRank, comm->rank)
COMM_GETTER(ncclCommCuDevice, device_ordinal(comm->gpu))
COMM_GETTER(ncclCommGetAsyncError, SUCCESS)

API int ncclCommRegister(UNUSED Comm *comm, void *address, UNUSED size_t bytes, void **handle) {
    *handle = address;
    return SUCCESS;
}
ALIAS(ncclCommWindowRegister, ncclCommRegister)

API int ncclRedOpCreatePreMulSum(int *op) {
    *op = COMBINE_SUM;
    return SUCCESS;
}

API const char *ncclGetErrorString(int status) {
    if (status == NCCL_INVALID_ARGUMENT || status == NCCL_INVALID_USAGE)
        return status == NCCL_INVALID_USAGE ? "invalid usage" : "invalid argument";
    return status == SUCCESS ? "no error" : "the call failed on skew's virtual device";
}

API const char *ncclGetLastError(UNUSED Comm *comm) {
    return "";
}
