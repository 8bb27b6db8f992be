// Virtual memory management. A reserved range is one buffer, of the GPU whose memory is first mapped into it. A range
// that maps memory which another range has, in this process or in another, is a window on that one's buffer. It has its
// own copy of the bytes.
#include "allocators.h"
#include "ordinals.h"
#include "processes.h"
#include "regions.h"

#include <sys/mman.h>
#include <unistd.h>

enum { GRANULARITY = 2 << 20, PHYSICAL_MAGIC = 0x736b5068 };
enum { ON_DEVICE = 1 };                            // a CUmemLocationType. The others are the host's memory
enum { SHARED_BY_FILE = 1, SHARED_BY_FABRIC = 8 }; // CUmemAllocationHandleType

// CUmemAllocationProp. The rest asks for compression and for RDMA.
typedef struct {
    int type, handle_types, location_type, ordinal;
} Properties;

// What a handle stands for. It is also what another process is sent.
typedef struct {
    uint32_t magic;
    int gpu;
    Space space;
    uint64_t bytes;
    uint64_t buffer, buffer_bytes, offset; // where the trace has it. The first is 0 until it is mapped or shared
} Physical;
_Static_assert(sizeof(Physical) <= 64, "a fabric handle has 64 bytes");

API int cuMemGetAllocationGranularity(size_t *granularity, UNUSED const Properties *properties, UNUSED int option) {
    *granularity = GRANULARITY;
    return SUCCESS;
}

API int cuMemAddressReserve(void **address, size_t bytes, size_t alignment, UNUSED void *wanted, uint64_t flags) {
    LOCKED;
    session_check_flags("cuMemAddressReserve", flags, 0);
    if (alignment > GRANULARITY)
        session_assume("Reserved addresses are aligned to 2 MiB, though the program asks for more.");
    Allocation *allocation = memory_new(bytes, SPACE_DEVICE, current_gpu());
    if (allocation)
        allocation->reserved = true;
    *address = allocation ? (void *)allocation->base : NULL;
    return allocation ? SUCCESS : OUT_OF_MEMORY;
}

API int cuMemAddressFree(void *address, UNUSED size_t bytes) {
    LOCKED;
    Allocation *allocation = memory_live_at(address);
    if (allocation)
        memory_retire(allocation);
    return allocation ? SUCCESS : INVALID_VALUE;
}

API int cuMemCreate(Physical **handle, size_t bytes, const Properties *properties, uint64_t flags) {
    LOCKED;
    session_check_flags("cuMemCreate", flags, 0);
    bool on_device = properties->location_type == ON_DEVICE;
    Physical made = {PHYSICAL_MAGIC, on_device ? device_gpu(properties->ordinal) : current_gpu(),
                     on_device ? SPACE_DEVICE : SPACE_PINNED, .bytes = bytes};
    if (made.gpu < 0)
        return INVALID_DEVICE;
    *handle = duplicate(&made, sizeof made);
    return SUCCESS;
}

API int cuMemRelease(Physical *handle) {
    free(handle);
    return SUCCESS;
}

// JAX 0.8 asks this of memory that is not mapped, and goes on when it fails.
API int cuMemRetainAllocationHandle(Physical **handle, void *address) {
    LOCKED;
    const Allocation *range = memory_find(address);
    *handle = NULL;
    return range && range->reserved ? session_refuse("cuMemRetainAllocationHandle for mapped memory") : INVALID_VALUE;
}

static void open_window(Allocation *range, const Physical *physical, uint64_t start) {
    range->id = physical->buffer;
    range->gpu = physical->gpu;
    range->space = physical->space;
    range->borrowed = true;
    range->start = start;
    range->bytes = MIN(range->bytes, physical->buffer_bytes - start);
}

API int cuMemMap(void *address, size_t bytes, size_t offset, Physical *handle, uint64_t flags) {
    LOCKED;
    Allocation *range = memory_find(address);
    if (!range || !handle || offset)
        return INVALID_VALUE;
    session_check_flags("cuMemMap", flags, 0);
    uint64_t into = (uintptr_t)address - range->base;
    if (!range->id && handle->buffer && handle->offset >= into) {
        open_window(range, handle, handle->offset - into);
    } else if (!range->id) {
        range->gpu = handle->gpu;
        range->space = handle->space;
        memory_announce(range);
    }
    memory_count_mapped(range, (int64_t)bytes);
    if (!handle->buffer && !range->borrowed)
        *handle = (Physical){PHYSICAL_MAGIC, handle->gpu, handle->space, handle->bytes, range->id, range->bytes, into};
    if (handle->buffer != range->id || handle->offset != memory_offset(range, (uintptr_t)address))
        session_gap("cuMemMap maps memory beside other neighbours than it has elsewhere, and the trace takes the two "
                    "addresses to be apart");
    return SUCCESS;
}

API int cuMemSetAccess(void *address, UNUSED size_t bytes, const AccessGrant *grants, size_t count) {
    LOCKED;
    const Allocation *range = memory_find(address);
    if (range)
        memory_grant(grants, count, range->gpu);
    return range ? SUCCESS : INVALID_VALUE;
}

// Unlike cudaFree it need not wait for the GPU, so all use of the bytes must have ended. Shared memory lives on in its
// other mappings, and a trace cannot tell their accesses from this one's.
API int cuMemUnmap(void *address, size_t bytes) {
    LOCKED;
    const Allocation *range = memory_find(address);
    if (!range || !range->id)
        return INVALID_VALUE;
    memory_count_mapped(range, -(int64_t)bytes);
    if (range->borrowed || processes_share()) {
        session_assume("Memory that may be shared is taken to be unmapped only after its last use.");
        return SUCCESS;
    }
    TEXT fields = {0};
    region_add_list(
        &fields, "writes",
        (Range){(uintptr_t)address, MIN(bytes, range->base + range->bytes - (uintptr_t)address), .count = 1}, range);
    call_write("host", NULL, "cuMemUnmap", &fields);
    return SUCCESS;
}

API int cuMemExportToShareableHandle(void *shared, Physical *handle, int type, uint64_t flags) {
    LOCKED;
    if (type != SHARED_BY_FILE && type != SHARED_BY_FABRIC)
        return session_refuse("this type of handle in cuMemExportToShareableHandle");
    session_check_flags("cuMemExportToShareableHandle", flags, 0);
    processes_begin_sharing();
    if (!handle->buffer) {
        Allocation buffer = {.bytes = handle->bytes, .gpu = handle->gpu, .space = handle->space};
        memory_announce(&buffer);
        handle->buffer = buffer.id;
        handle->buffer_bytes = buffer.bytes;
    }
    if (type == SHARED_BY_FABRIC) {
        memcpy(shared, handle, sizeof *handle);
        return SUCCESS;
    }
    int file = *(int *)shared = memfd_create("skew", MFD_CLOEXEC);
    if (file >= 0 && write(file, handle, sizeof *handle) == sizeof *handle)
        return SUCCESS;
    session_gap("memory could not be shared, since the process has no file descriptor left; raise `ulimit -n`");
    return OUT_OF_MEMORY;
}

API int cuMemImportFromShareableHandle(Physical **handle, const void *shared, int type) {
    LOCKED;
    Physical physical = {0};
    if (type == SHARED_BY_FABRIC)
        memcpy(&physical, shared, sizeof physical);
    else if (type != SHARED_BY_FILE)
        return session_refuse("this type of handle in cuMemImportFromShareableHandle");
    else if (pread((int)(intptr_t)shared, &physical, sizeof physical, 0) != sizeof physical)
        return INVALID_VALUE;
    if (physical.magic != PHYSICAL_MAGIC)
        return INVALID_VALUE;
    session_fact("\"shared\"");
    *handle = duplicate(&physical, sizeof physical);
    return SUCCESS;
}
