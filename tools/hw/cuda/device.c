// Finds the devices, and sets them up: all of the driver that is not a call of the trace.
#include "sim/base/text.h"
#include "tools/hw/cuda/kernel.h"
#include "tools/hw/cuda/state.h"
#include "tools/record/skew_record.h"

#include <dlfcn.h>
#include <unistd.h>

// The rest of a device's free memory is for the tables, NCCL, and what the stream-ordered allocator wastes.
static const double SHARE_FOR_BUFFERS = 0.75;
// A block that fills an SM leaves this much of its shared memory, for the jobs that time and move data.
enum { SHARED_BYTES_LEFT = 16 << 10 };

bool cuda_check(cudaError_t status, const char *call, GError **error) {
    return status == cudaSuccess ||
           fail(error, "%s gives %s (%s)", call, cudaGetErrorName(status), cudaGetErrorString(status));
}

bool cuda_use(uint32_t device, GError **error) {
    static _Thread_local uint32_t current = NO_INDEX;
    if (device != current && !CUDA(cudaSetDevice, (int)device))
        return false;
    current = device;
    return true;
}

void *library_open(const char *file, const char *symbol) {
    void *program = dlopen(NULL, RTLD_NOW);
    return dlsym(program, symbol) ? program : dlopen(file, RTLD_NOW);
}

// Loading a kernel on first use waits for the device, which may be waiting for that kernel. Streams that share a
// hardware queue wait for each other. NCCL's first use of an algorithm makes the ranks' hosts wait for each other.
static void set_environment(void) {
    g_setenv("CUDA_MODULE_LOADING", "EAGER", true);
    g_setenv("CUDA_DEVICE_MAX_CONNECTIONS", G_STRINGIFY(MOST_CONNECTIONS), true);
    g_setenv("CUDA_DEVICE_MAX_COPY_CONNECTIONS", G_STRINGIFY(MOST_CONNECTIONS), true);
    g_setenv("NCCL_RUNTIME_CONNECT", "0", false);
    g_unsetenv("CUDA_LAUNCH_BLOCKING");
}

static bool open_device(Driver *driver, uint32_t device, Measurement *result, GError **error) {
    Machine *machine = &driver->machine;
    struct cudaDeviceProp properties;
    size_t free_bytes = 0, all_bytes = 0;
    if (!cuda_use(device, error) || !CUDA(cudaGetDeviceProperties, &properties, (int)device) ||
        !CUDA(cudaMemGetInfo, &free_bytes, &all_bytes))
        return false;
    if (!properties.unifiedAddressing)
        return fail(error, "device %u does not share an address space with the host", device);
    driver->filling_bytes[device] = properties.sharedMemPerBlockOptin - SHARED_BYTES_LEFT;
    g_ptr_array_add(result->devices, text_printable(properties.name));
    machine->sms = MIN(machine->sms, (uint32_t)properties.multiProcessorCount);
    machine->device_bytes = MIN(machine->device_bytes, (uint64_t)((double)free_bytes * SHARE_FOR_BUFFERS));
    machine->dependent_launch &= properties.major >= 9;
    return CUDA(cudaFuncSetAttribute, job_kernel(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                (int)driver->filling_bytes[device]) &&
           CUDA(cudaFuncSetAttribute, job_kernel(), cudaFuncAttributePreferredSharedMemoryCarveout,
                cudaSharedmemCarveoutMaxShared);
}

// Copies and NCCL work without peer access, so its lack is no error.
static void reach_peers(Machine *machine, uint32_t device) {
    for (int peer = 0; peer < (int)machine->devices; peer++) {
        int can = 0, atomics = 0;
        if (peer == (int)device)
            continue;
        machine->peers &= cudaDeviceCanAccessPeer(&can, (int)device, peer) == cudaSuccess && can &&
                          cudaDeviceEnablePeerAccess(peer, 0) == cudaSuccess;
        machine->peer_atomics &= cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, (int)device,
                                                           peer) == cudaSuccess &&
                                 atomics;
    }
    cudaGetLastError();
}

static bool open_devices(Driver *driver, uint32_t most, Measurement *result, GError **error) {
    int count = 0;
    if (!CUDA(cudaGetDeviceCount, &count))
        return false;
    if (count < 1)
        return fail(error, "the driver has none");
    driver->machine = (Machine){.origin = skew_record_active() ? ORIGIN_VIRTUAL : ORIGIN_GPU,
                                .devices = MIN((uint32_t)count, most),
                                .sms = UINT32_MAX,
                                .device_bytes = UINT64_MAX,
                                .host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2,
                                .peers = true,
                                .peer_atomics = true,
                                .dependent_launch = true};
    driver->filling_bytes = g_new(size_t, driver->machine.devices);
    for (uint32_t device = 0; device < driver->machine.devices; device++) {
        if (!open_device(driver, device, result, error))
            return false;
        reach_peers(&driver->machine, device);
    }
    return true;
}

static void append_version(GString *out, const char *what, int version) {
    g_string_append_printf(out, "%s%s %d.%d", out->len ? ", " : "", what, version / 1000, version % 1000 / 10);
}

Driver *driver_open(uint32_t most, bool wants_nccl, Machine *machine, Measurement *result, GError **error) {
    set_environment();
    Driver *driver = g_new0(Driver, 1);
    int driver_version = 0, runtime_version = CUDART_VERSION;
    g_autoptr(GError) cause = NULL;
    cudaDriverGetVersion(&driver_version);
    if (!open_devices(driver, most, result, &cause)) {
        fail(error,
             "there is no CUDA device to run on: %s. `skew hw` needs an NVIDIA GPU, and a driver for CUDA %d or later; "
             "`skew run` simulates without one",
             driver_version ? cause->message : "no NVIDIA driver is installed", runtime_version / 1000);
        driver_close(driver);
        return NULL;
    }
    GString *software = g_string_new(NULL);
    cudaRuntimeGetVersion(&runtime_version);
    append_version(software, "driver for CUDA", driver_version);
    append_version(software, "runtime", runtime_version);
    driver->nccl = wants_nccl && driver->machine.devices == result->ranks ? nccl_open(software) : NULL;
    driver->machine.nccl = driver->nccl;
    result->software = g_string_free(software, false);
    void *library = library_open("libcuda.so.1", "cuStreamWaitValue64_v2");
    *(void **)&driver->write_value = library ? dlsym(library, "cuStreamWriteValue64_v2") : NULL;
    *(void **)&driver->wait_value = library ? dlsym(library, "cuStreamWaitValue64_v2") : NULL;
    *machine = driver->machine;
    return driver;
}

// Streams and events go with the process.
void driver_close(Driver *driver) {
    g_clear_pointer(&driver->nccl, nccl_close);
    g_free(driver->filling_bytes);
    g_free(driver->streams);
    g_free(driver->events);
    g_free(driver->graphs);
    g_free(driver);
}

// The pool keeps what is freed, so that a late access meets memory. It may not make one stream wait for another's free,
// which would hide races.
static bool prepare_pool(const Driver *driver, uint32_t device, GError **error) {
    cudaMemPool_t pool = NULL;
    bool fine = cuda_use(device, error) && CUDA(cudaDeviceGetDefaultMemPool, &pool, (int)device) &&
                CUDA(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}) &&
                CUDA(cudaMemPoolSetAttribute, pool, cudaMemPoolReuseAllowInternalDependencies, &(int){0});
    for (uint32_t peer = 0; peer < driver->machine.devices && driver->machine.peers && fine; peer++) {
        struct cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, (int)peer}, cudaMemAccessFlagsProtReadWrite};
        fine = peer == device || CUDA(cudaMemPoolSetAccess, pool, &access, 1);
    }
    return fine;
}

static bool prepare_stream(Driver *driver, uint32_t index, GError **error) {
    const ScriptStream *stream = &g_array_index(driver->script->streams, ScriptStream, index);
    driver->streams[index] = cudaStreamLegacy;
    if (stream->legacy)
        return true;
    if (!cuda_use(script_device(driver->script, stream->gpu), error) ||
        !CUDA(cudaStreamCreateWithPriority, &driver->streams[index],
              stream->blocking ? cudaStreamDefault : cudaStreamNonBlocking, stream->priority))
        return false;
    if (stream->name)
        skew_record_stream(driver->streams[index], program_text(driver->script->plan->program, stream->name));
    return true;
}

bool driver_prepare(Driver *driver, const Script *script, GError **error) {
    driver->script = script;
    driver->streams = g_new0(cudaStream_t, script->streams->len);
    driver->events = g_new0(cudaEvent_t, script->events->len);
    driver->graphs = g_new0(cudaGraphExec_t, script->graphs);
    bool pools = false, fine = true;
    for (uint32_t i = 0; i < script->allocations->len; i++)
        pools |= ALLOCATION(script, i)->pooled;
    for (uint32_t device = 0; device < driver->machine.devices && pools && fine; device++)
        fine = prepare_pool(driver, device, error);
    for (uint32_t i = 0; i < script->streams->len && fine; i++)
        fine = prepare_stream(driver, i, error);
    for (uint32_t i = 0; i < script->events->len && fine; i++)
        fine = cuda_use(script_device(script, g_array_index(script->events, uint32_t, i)), error) &&
               CUDA(cudaEventCreateWithFlags, &driver->events[i], cudaEventDisableTiming);
    return fine && (script->collectives != CARRIER_NCCL || nccl_connect(driver, error));
}

void *driver_allocate(Driver *driver G_GNUC_UNUSED, uint32_t device, Memory memory, size_t bytes, GError **error) {
    void *address = NULL;
    bool fine = cuda_use(device, error);
    if (memory == MEMORY_PINNED)
        fine = fine && CUDA(cudaHostAlloc, &address, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    else if (memory == MEMORY_POOLED)
        fine = fine && CUDA(cudaMallocAsync, &address, bytes, cudaStreamLegacy);
    else
        fine = fine && CUDA(cudaMalloc, &address, bytes);
    return fine ? address : NULL;
}

void driver_release(Driver *driver G_GNUC_UNUSED, uint32_t device, Memory memory, void *address) {
    if (cuda_use(device, NULL))
        (memory == MEMORY_PINNED ? cudaFreeHost : cudaFree)(address);
}

bool driver_upload(Driver *driver G_GNUC_UNUSED, uint32_t device, void *address, const void *source, size_t bytes,
                   GError **error) {
    if (!bytes || !cuda_use(device, error))
        return !bytes;
    return source ? CUDA(cudaMemcpy, address, source, bytes, cudaMemcpyHostToDevice)
                  : CUDA(cudaMemset, address, 0, bytes);
}

bool driver_enter(Driver *driver G_GNUC_UNUSED, uint32_t device, GError **error) {
    return cuda_use(device, error);
}

bool driver_drain(Driver *driver, GError **error) {
    for (uint32_t device = 0; device < driver->machine.devices; device++)
        if (!cuda_use(device, error) || !cuda_check(cudaDeviceSynchronize(), "cudaDeviceSynchronize", error))
            return false;
    for (uint32_t i = 0; i < driver->script->graphs; i++)
        if (driver->graphs[i] && !CUDA(cudaGraphExecDestroy, g_steal_pointer(&driver->graphs[i])))
            return false;
    return true;
}
