// The little of NVML that XLA and vLLM need in order to start. What else they ask for, they go on without. All virtual
// GPUs are alike, so the device is asked about the first. A handle is its GPU's number plus 1.
#include "tools/record/device/session.h"

#include <stdio.h>

enum { INVALID_ARGUMENT = 2, NOT_PROVIDED = 3, COMPUTE_MAJOR = 75, COMPUTE_MINOR = 76 };

int cuDeviceGetName(char *name, int room, int ordinal);
int cuDeviceGetAttribute(int *value, int attribute, int ordinal);
int cuDriverGetVersion(int *version);
int cuDeviceTotalMem_v2(size_t *bytes, int ordinal);

API int nvmlInit_v2(void) {
    return SUCCESS;
}
ALIAS(nvmlInitWithFlags, nvmlInit_v2)
ALIAS(nvmlShutdown, nvmlInit_v2)

API const char *nvmlErrorString(int status) {
    return status == SUCCESS ? "Success" : "the call failed on skew's virtual device";
}

API int nvmlSystemGetDriverVersion(char *version, unsigned room) {
    snprintf(version, room, "580.0.0");
    return SUCCESS;
}

API int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return cuDriverGetVersion(version);
}

// Once NVML is loaded, PyTorch insists on finding these, though it goes on without their answers.
API int nvmlDeviceGetNvLinkRemoteDeviceType(void) {
    return NOT_PROVIDED;
}
ALIAS(nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDeviceGetNvLinkRemoteDeviceType)

API int nvmlDeviceGetComputeRunningProcesses(UNUSED uintptr_t device, unsigned *count) {
    *count = 0;
    return SUCCESS;
}

// NVML counts all GPUs, whatever CUDA_VISIBLE_DEVICES says.
API int nvmlDeviceGetCount_v2(unsigned *count) {
    const char *gpus = getenv(RECORD_GPUS_VARIABLE);
    *count = gpus ? (unsigned)strtoul(gpus, NULL, 10) : 0;
    return SUCCESS;
}

API int nvmlDeviceGetHandleByIndex_v2(unsigned gpu, uintptr_t *device) {
    unsigned count = 0;
    nvmlDeviceGetCount_v2(&count);
    *device = (uintptr_t)gpu + 1;
    return gpu < count ? SUCCESS : INVALID_ARGUMENT;
}

// GPU 0 is at 0000:01:00.0.
API int nvmlDeviceGetHandleByPciBusId_v2(const char *id, uintptr_t *device) {
    const char *bus = strchr(id, ':');
    return bus ? nvmlDeviceGetHandleByIndex_v2((unsigned)strtoul(bus + 1, NULL, 16) - 1, device) : INVALID_ARGUMENT;
}

API int nvmlDeviceGetName(UNUSED uintptr_t device, char *name, unsigned room) {
    return cuDeviceGetName(name, (int)room, 0) == SUCCESS ? SUCCESS : INVALID_ARGUMENT;
}

API int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned room) {
    snprintf(uuid, room, "GPU-skew-virtual-%u", (unsigned)device - 1);
    return SUCCESS;
}

API int nvmlDeviceGetCudaComputeCapability(UNUSED uintptr_t device, int *major, int *minor) {
    bool failed = cuDeviceGetAttribute(major, COMPUTE_MAJOR, 0) || cuDeviceGetAttribute(minor, COMPUTE_MINOR, 0);
    return failed ? INVALID_ARGUMENT : SUCCESS;
}

typedef struct {
    size_t total, free, used;
} MemoryInfo;

API int nvmlDeviceGetMemoryInfo(UNUSED uintptr_t device, MemoryInfo *memory) {
    size_t bytes = 0;
    int status = cuDeviceTotalMem_v2(&bytes, 0);
    *memory = (MemoryInfo){bytes, bytes, 0};
    return status == SUCCESS ? SUCCESS : INVALID_ARGUMENT;
}

// Any two can reach each other, by NVLink.
API int nvmlDeviceGetP2PStatus(UNUSED uintptr_t device, UNUSED uintptr_t peer, UNUSED int ability, int *status) {
    *status = SUCCESS;
    return SUCCESS;
}
