// Devices and contexts, and what programs ask about them. Each GPU answers as card.h says, with one context.
#include "card.h"
#include "memory.h"
#include "ordinals.h"

#include <stdio.h>

enum { CUDA_VERSION = 13000, PEER_ACCESS_ENABLED = 704, PEER_ACCESS_NOT_ENABLED = 705, PCI_BUS = 33, MOST_PUSHED = 64 };
enum { THREADS_PER_BLOCK = 1024, SHARED_BYTES = 49152, OF_CARD = 0 };

// Each cudaDeviceAttr that is not 0, and where cudaDeviceProp has it in CUDA 12 and 13, if at all.
static const struct {
    int attribute, value;
    unsigned offsets[2];
} ATTRIBUTES[] = {
    {1, THREADS_PER_BLOCK, {320, 320}},
    {2, 1024, {324, 324}}, // a block's dimensions
    {3, 1024, {328, 328}},
    {4, 64, {332, 332}},
    {5, INT32_MAX, {336, 336}}, // a grid's
    {6, 65535, {340, 340}},
    {7, 65535, {344, 344}},
    {8, SHARED_BYTES, {296, 296}},
    {9, 65536, {352, 352}},      // constant memory
    {10, 32, {308, 308}},        // the warp
    {11, INT32_MAX, {312, 312}}, // pitch
    {12, 65536, {304, 304}},     // registers a block
    {13, OF_CARD, {348, 0}},     // kHz
    {14, 512, {368, 368}},       // texture alignment
    {15, 1, {384, 0}},           // copies overlap kernels
    {16, OF_CARD, {388, 384}},   // SMs
    {19, 1, {400, 392}},         // maps host memory
    {31, 1, {576, 560}},         // concurrent kernels
    {PCI_BUS, 0, {584, 568}},
    {36, 2619000, {608, 0}},   // the memory's kHz
    {37, 5120, {612, 592}},    // its bus
    {38, OF_CARD, {616, 596}}, // L2
    {39, OF_CARD, {624, 604}}, // threads an SM
    {40, 3, {600, 584}},       // copy engines
    {41, 1, {604, 588}},       // unified addresses
    {75, OF_CARD, {360, 360}}, // compute capability
    {76, OF_CARD, {364, 364}},
    {78, 1, {628, 608}},        // stream priorities
    {81, OF_CARD, {640, 624}},  // shared memory an SM
    {82, 65536, {648, 632}},    // registers an SM
    {83, 1, {652, 636}},        // managed memory
    {89, 1, {676, 656}},        // concurrent access to it
    {95, 1, {688, 668}},        // cooperative launch
    {97, OF_CARD, {696, 672}},  // shared memory on request
    {99, 1, {728, 704}},        // registers host memory
    {102, 1, {0, 0}},           // virtual memory management
    {106, OF_CARD, {712, 688}}, // blocks an SM
    {115, 1, {744, 720}},       // memory pools
    {120, OF_CARD, {772, 748}}, // clusters
    {122, 1, {0, 0}},           // 64-bit stream memory operations
    {125, 1, {768, 744}},       // shared events
};

static int attribute_of(int attribute, int gpu) {
    const Card *own = card();
    const int varying[][2] = {{PCI_BUS, gpu + 1},
                              {13, own->khz},
                              {16, own->sms},
                              {38, own->l2_bytes},
                              {39, own->threads_per_sm},
                              {75, own->capability / 10},
                              {76, own->capability % 10},
                              {81, own->shared_bytes_per_sm},
                              {97, own->most_shared_bytes},
                              {106, own->blocks_per_sm},
                              {120, own->capability >= 90}};
    for (size_t i = 0; i < COUNT(varying); i++)
        if (varying[i][0] == attribute)
            return varying[i][1];
    for (size_t i = 0; i < COUNT(ATTRIBUTES); i++)
        if (ATTRIBUTES[i].attribute == attribute)
            return ATTRIBUTES[i].value;
    return 0;
}

// Defines a call about the device `ordinal`, whose statement may use its `gpu`.
#define DEVICE_API(name, statement, ...)                                                                               \
    API int name(__VA_ARGS__) {                                                                                        \
        LOCKED;                                                                                                        \
        int gpu = device_gpu(ordinal);                                                                                 \
        if (gpu < 0)                                                                                                   \
            return fault(INVALID_DEVICE);                                                                              \
        statement;                                                                                                     \
        return SUCCESS;                                                                                                \
    }

// The program uses a GPU's primary context, or creates another.
static void note_context(int gpu, bool creates) {
    static bool has_primary[RECORD_MAX_GPUS], has_created[RECORD_MAX_GPUS];
    if (has_created[gpu] || (creates && (has_primary[gpu] || gpu_is_active(gpu))))
        session_gap("a GPU gets a second context, whose syncs and legacy stream are taken for the first one's");
    (creates ? has_created : has_primary)[gpu] = true;
}

static void write_uuid(char *uuid, int gpu) {
    memcpy(uuid, "skew-virtual", 12); // NOLINT(bugprone-not-null-terminated-result): it is no string
    memcpy(uuid + 12, &gpu, sizeof gpu);
}

static void write_properties(char *properties, int gpu, bool cuda_13) {
    enum { UUID_AT = 256, MEMORY_AT = 288 };
    memset(properties, 0, cuda_13 ? 1008 : 1032);
    memcpy(properties, card()->name, sizeof card()->name);
    write_uuid(properties + UUID_AT, gpu);
    memcpy(properties + MEMORY_AT, &card()->memory_bytes, sizeof(uint64_t));
    for (size_t i = 0; i < COUNT(ATTRIBUTES); i++)
        if (ATTRIBUTES[i].offsets[cuda_13])
            memcpy(properties + ATTRIBUTES[i].offsets[cuda_13], &(int){attribute_of(ATTRIBUTES[i].attribute, gpu)},
                   sizeof(int));
}

DEVICE_API(cudaGetDeviceProperties, write_properties(properties, gpu, true), char *properties, int ordinal)
DEVICE_API(cudaGetDeviceProperties_v2, write_properties(properties, gpu, false), char *properties, int ordinal)
DEVICE_API(cudaDeviceGetAttribute, *value = attribute_of(attribute, gpu), int *value, int attribute, int ordinal)
DEVICE_API(cudaDeviceGetPCIBusId, snprintf(id, (size_t)room, "0000:%02X:00.0", (unsigned)gpu + 1), char *id, int room,
           int ordinal)
DEVICE_API(cudaDeviceCanAccessPeer, *can = device_gpu(peer) >= 0 && peer != ordinal, int *can, int ordinal, int peer)
DEVICE_API(cudaDeviceGetP2PAttribute, *value = peer != ordinal, int *value, UNUSED int attribute, int ordinal, int peer)
DEVICE_API(cudaSetDevice, (note_context(gpu, false), set_current_ordinal(ordinal)), int ordinal)
DEVICE_API(cuDeviceGet, *device = ordinal, int *device, int ordinal)
DEVICE_API(cuDeviceGetName, snprintf(name, (size_t)room, "%s", card()->name), char *name, int room, int ordinal)
DEVICE_API(cuDeviceGetUuid_v2, write_uuid(uuid, gpu), char *uuid, int ordinal)
DEVICE_API(cuDeviceTotalMem_v2, *bytes = card()->memory_bytes, size_t *bytes, int ordinal)
DEVICE_API(cuDevicePrimaryCtxGetState, (*flags = 0, *active = gpu_is_active(gpu)), int ordinal, unsigned *flags,
           int *active)
ALIAS(cuDeviceGetAttribute, cudaDeviceGetAttribute)
ALIAS(cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId)
ALIAS(cuDeviceCanAccessPeer, cudaDeviceCanAccessPeer)

API int cudaGetDeviceCount(int *count) {
    enum { NO_DEVICE = 100 };
    LOCKED;
    return (*count = device_count()) ? SUCCESS : fault(NO_DEVICE);
}
ALIAS(cuDeviceGetCount, cudaGetDeviceCount)

API int cudaGetDevice(int *ordinal) {
    *ordinal = current_ordinal();
    return SUCCESS;
}
ALIAS(cuCtxGetDevice, cudaGetDevice)

API int cudaDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return SUCCESS;
}
ALIAS(cudaRuntimeGetVersion, cudaDriverGetVersion)
ALIAS(cuDriverGetVersion, cudaDriverGetVersion)

API int cudaMemGetInfo(size_t *available, size_t *total) {
    LOCKED;
    *total = card()->memory_bytes;
    *available = *total - MIN(memory_used(current_gpu()), *total);
    return SUCCESS;
}
ALIAS(cuMemGetInfo_v2, cudaMemGetInfo)

API int cudaGetDeviceFlags(unsigned *flags) {
    *flags = 0;
    return SUCCESS;
}

API int cudaDeviceGetLimit(size_t *value, UNUSED int limit) {
    *value = 1024;
    return SUCCESS;
}
ALIAS(cuCtxGetLimit, cudaDeviceGetLimit)

static int set_peer_access(int peer, bool enabled) {
    LOCKED;
    if (device_gpu(peer) < 0 || peer == current_ordinal())
        return fault(INVALID_DEVICE);
    if (memory_set_peer_access(current_gpu(), device_gpu(peer), enabled))
        return SUCCESS;
    return fault(enabled ? PEER_ACCESS_ENABLED : PEER_ACCESS_NOT_ENABLED);
}

API int cudaDeviceEnablePeerAccess(int peer, UNUSED unsigned flags) {
    return set_peer_access(peer, true);
}

API int cudaDeviceDisablePeerAccess(int peer) {
    return set_peer_access(peer, false);
}

// A context is the address of its device's byte here.
static const char CONTEXTS[RECORD_MAX_GPUS];

const void *device_context(int ordinal) {
    return ordinal < 0 ? NULL : &CONTEXTS[ordinal];
}

static int ordinal_of(const char *context) {
    return (int)MIN((uintptr_t)context - (uintptr_t)CONTEXTS, RECORD_MAX_GPUS);
}

static int make_current(int ordinal) {
    LOCKED;
    if (device_gpu(ordinal) < 0)
        return fault(INVALID_DEVICE);
    set_current_ordinal(ordinal);
    return SUCCESS;
}

// The ordinals below this thread's current context.
static _Thread_local int pushed[MOST_PUSHED], push_count;

static int push_context(int ordinal) {
    if (push_count == MOST_PUSHED)
        return INVALID_VALUE;
    int below = current_ordinal(), status = make_current(ordinal);
    if (status == SUCCESS)
        pushed[push_count++] = below;
    return status;
}

DEVICE_API(cuDevicePrimaryCtxRetain, (note_context(gpu, false), *context = &CONTEXTS[ordinal]), const char **context,
           int ordinal)

API int cuCtxCreate_v2(const char **context, UNUSED unsigned flags, int ordinal) {
    LOCKED;
    if (device_gpu(ordinal) < 0)
        return fault(INVALID_DEVICE);
    note_context(device_gpu(ordinal), true);
    *context = &CONTEXTS[ordinal];
    return push_context(ordinal);
}

API int cuCtxCreate_v4(const char **context, UNUSED const void *options, unsigned flags, int ordinal) {
    return cuCtxCreate_v2(context, flags, ordinal);
}

API int cuCtxGetCurrent(const char **context) {
    *context = &CONTEXTS[current_ordinal()];
    return SUCCESS;
}

API int cuCtxSetCurrent(const char *context) {
    return context ? make_current(ordinal_of(context)) : SUCCESS;
}

// XLA enables access twice, and then asks the runtime for its last error, which a call to the driver does not set.
API int cuCtxEnablePeerAccess(const char *context, UNUSED unsigned flags) {
    int earlier = take_last_fault(false), status = set_peer_access(ordinal_of(context), true);
    fault(earlier);
    return status;
}

API int cuCtxPushCurrent_v2(const char *context) {
    return push_context(context ? ordinal_of(context) : current_ordinal());
}

API int cuCtxPopCurrent_v2(const char **context) {
    if (context)
        cuCtxGetCurrent(context);
    if (push_count)
        restore_current_ordinal(pushed[--push_count]);
    return SUCCESS;
}

// It may also wait for the device, which would only add order.
API int cuCtxDestroy_v2(const char *context) {
    return ordinal_of(context) == current_ordinal() ? cuCtxPopCurrent_v2(NULL) : SUCCESS;
}

// Every kernel is a light one, built for this device.

typedef struct {
    size_t shared_bytes, constant_bytes, local_bytes;
    int most_threads, registers, ptx_version, binary_version, cached, most_dynamic_shared_bytes, carveout, more[23];
} FunctionAttributes;

static const FunctionAttributes KERNEL = {.most_threads = THREADS_PER_BLOCK,
                                          .registers = 32,
                                          .ptx_version = 90,
                                          .binary_version = 90,
                                          .most_dynamic_shared_bytes = SHARED_BYTES,
                                          .carveout = -1};

API int cudaFuncGetAttributes(FunctionAttributes *attributes, UNUSED const void *function) {
    *attributes = KERNEL;
    return SUCCESS;
}

API int cuFuncGetAttribute(int *value, int attribute, UNUSED const void *function) {
    // By CUfunction_attribute.
    const int values[] = {[0] = KERNEL.most_threads,
                          [4] = KERNEL.registers,
                          [5] = KERNEL.ptx_version,
                          [6] = KERNEL.binary_version,
                          [8] = KERNEL.most_dynamic_shared_bytes};
    *value = (unsigned)attribute < COUNT(values) ? values[attribute] : 0;
    return SUCCESS;
}
ALIAS(cuKernelGetAttribute, cuFuncGetAttribute)

API int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, UNUSED const void *function, int threads) {
    *blocks = MIN(card()->threads_per_sm / MAX(threads, 1), card()->blocks_per_sm);
    return SUCCESS;
}
ALIAS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)
ALIAS(cuOccupancyMaxActiveBlocksPerMultiprocessor, cudaOccupancyMaxActiveBlocksPerMultiprocessor)
ALIAS(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)

API int cudaOccupancyMaxActiveClusters(int *clusters) {
    *clusters = card()->sms / 2;
    return SUCCESS;
}
ALIAS(cuOccupancyMaxActiveClusters, cudaOccupancyMaxActiveClusters)
