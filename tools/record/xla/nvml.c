// The little of NVML that XLA needs in order to start. What else it asks for, it goes on without.
#include <stdio.h>

enum { SUCCESS = 0 };

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const void **device);
const char *nvmlErrorString(int status);
int nvmlSystemGetDriverVersion(char *version, unsigned room);

int nvmlInit_v2(void) {
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const void **device) {
    *device = id;
    return SUCCESS;
}

const char *nvmlErrorString(int status) {
    return status == SUCCESS ? "Success" : "skew's virtual device does not implement this call";
}

int nvmlSystemGetDriverVersion(char *version, unsigned room) {
    snprintf(version, room, "580.0.0");
    return SUCCESS;
}
