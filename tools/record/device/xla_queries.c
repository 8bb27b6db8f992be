// What XLA asks of the driver and the libraries, and other programs do not.
#include "comms.h"
#include "libraries.h"
#include "ordinals.h"

// XLA refuses a cuDNN whose minor version is below the one that it was built with.
API int cudnnGetProperty(int property, int *value) {
    enum { MAJOR_VERSION, MINOR_VERSION };
    *value = property == MAJOR_VERSION ? 9 : property == MINOR_VERSION ? 99 : 0;
    return SUCCESS;
}

API const char *cublasGetStatusString(int status) {
    return status == SUCCESS ? "success" : "the call failed on skew's virtual device";
}

API int cublasLtMatmulDescGetAttribute(const Descriptor *descriptor, int key, void *value, size_t room,
                                       size_t *written) {
    if (value)
        memset(value, 0, room);
    size_t bytes = descriptor_get(descriptor, key, value, room);
    if (written)
        *written = bytes ? bytes : room;
    return SUCCESS;
}
ALIAS(cublasLtMatrixLayoutGetAttribute, cublasLtMatmulDescGetAttribute)

// There is one algorithm, and all its settings are 0.
API int cublasLtMatmulAlgoConfigGetAttribute(UNUSED const void *algorithm, int key, void *value, size_t room,
                                             size_t *written) {
    return cublasLtMatmulDescGetAttribute(NULL, key, value, room, written);
}

ALIAS(cublasLtMatmulAlgoCapGetAttribute, cublasLtMatmulAlgoConfigGetAttribute)

// The front of ncclCommProperties_t. The rest, left as zeros, says that kernels cannot use the communicator themselves.
typedef struct {
    size_t bytes;
    unsigned magic, version;
    int rank, size, device, nvml_device;
} CommProperties;

API int ncclCommQueryProperties(const Comm *comm, CommProperties *properties) {
    LOCKED;
    if (!comm_is_valid(comm) || !properties || properties->bytes < sizeof *properties)
        return NCCL_INVALID_ARGUMENT;
    CommProperties front = {properties->bytes,         properties->magic, properties->version, comm->rank, comm->size,
                            device_ordinal(comm->gpu), comm->gpu};
    memset(properties, 0, front.bytes);
    *properties = front;
    return SUCCESS;
}
