// What PyTorch asks of cuDNN. Every graph has one engine, which needs no workspace.
#include "libraries.h"

enum { VERSION = 91900, TYPE_BOOLEAN = 2, TYPE_DESCRIPTOR = 15, TYPE_INT32 = 23, TYPE_CHAR = 24 };
enum { HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, PLAN_CONFIG = 401, ENGINE_COUNT = 802 };

API size_t cudnnGetVersion(void) {
    return VERSION;
}

API const char *cudnnGetErrorString(int status) {
    return status == SUCCESS ? "CUDNN_STATUS_SUCCESS" : "the call failed on skew's virtual device";
}

API void cudnnGetLastErrorString(char *message, size_t room) {
    memset(message, 0, MIN(room, 1));
}

API int cudnnBackendCreateDescriptor(UNUSED int kind, Descriptor **descriptor) {
    *descriptor = descriptor_new();
    return SUCCESS;
}

// By cudnnBackendAttributeType_t. The rest are enumerations.
static size_t element_bytes(int type) {
    enum { HANDLE = 0, INT64 = 3, DOUBLE = 5, POINTER = 6, FRACTION = 26 };
    if (type == HANDLE || type == INT64 || type == DOUBLE || type == POINTER || type == TYPE_DESCRIPTOR)
        return sizeof(int64_t);
    if (type == TYPE_BOOLEAN || type == TYPE_CHAR)
        return 1;
    return type == FRACTION ? 2 * sizeof(int64_t) : sizeof(int);
}

API int cudnnBackendSetAttribute(Descriptor *descriptor, int key, int type, int64_t count, const void *values) {
    if (values && count > 0 && type != TYPE_DESCRIPTOR)
        descriptor_set(descriptor, key, values, (size_t)count * element_bytes(type));
    return SUCCESS;
}

// Descriptors that are asked for are the caller's own, and stay empty. A number that was never set is 0.
API int cudnnBackendGetAttribute(const Descriptor *descriptor, int key, int type, int64_t room, int64_t *count,
                                 void *values) {
    size_t bytes = element_bytes(type), found = descriptor_get(descriptor, key, values, (size_t)room * bytes) / bytes;
    if (type == TYPE_DESCRIPTOR) {
        found = key == HEURISTIC_RESULTS || key == CONFIG_ENGINE || key == PLAN_CONFIG;
    } else if (!found && (bytes == sizeof(int64_t) || type == TYPE_INT32)) {
        found = 1;
        if (values && room)
            memcpy(values, &(int64_t){key == ENGINE_COUNT}, bytes);
    }
    if (count)
        *count = (int64_t)found;
    return SUCCESS;
}

// A handle, then so many arguments, then a size.
#define NEEDS_NO_SPACE(name, ...)                                                                                      \
    API int name(UNUSED void *library, __VA_ARGS__, size_t *bytes) {                                                   \
        *bytes = 0;                                                                                                    \
        return SUCCESS;                                                                                                \
    }
#define FIVE UNUSED void *a, UNUSED void *b, UNUSED void *c, UNUSED void *d, UNUSED void *e
#define FOUR UNUSED void *f, UNUSED void *g, UNUSED void *h, UNUSED void *i
NEEDS_NO_SPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, FIVE, UNUSED void *f, UNUSED void *g)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, FIVE, FOUR)
NEEDS_NO_SPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, FOUR)
NEEDS_NO_SPACE(cudnnGetCTCLossWorkspaceSize, FIVE, UNUSED void *f, UNUSED void *g)
NEEDS_NO_SPACE(cudnnGetCTCLossWorkspaceSize_v8, FOUR)

enum { SOME_BYTES = 1024 };

API int cudnnDropoutGetStatesSize(UNUSED void *library, size_t *bytes) {
    *bytes = SOME_BYTES;
    return SUCCESS;
}

API int cudnnGetRNNTempSpaceSizes(FOUR, size_t *workspace, size_t *reserve) {
    *workspace = SOME_BYTES;
    if (reserve)
        *reserve = SOME_BYTES;
    return SUCCESS;
}

// A recurrent network's weights lie in one buffer, which PyTorch asks cuDNN to divide: layer by layer, the matrices,
// then the projection, then the biases.

typedef struct {
    int gates, directions, type, input, hidden, projected, layers;
} Network;

typedef struct {
    int type, sizes[3];
} Tensor;

API int cudnnSetRNNDescriptor_v8(Descriptor *descriptor, UNUSED int algorithm, int cell, UNUSED int bias, int both_ways,
                                 UNUSED int input_mode, int type, UNUSED int precision, UNUSED int math, int input,
                                 int hidden, int projected, int layers) {
    static const int gates[] = {1, 1, 4, 3}; // ReLU, tanh, LSTM, GRU
    Network network = {gates[cell & 3], both_ways ? 2 : 1, type, input, hidden, projected ? projected : hidden, layers};
    descriptor_set(descriptor, 0, &network, sizeof network);
    return SUCCESS;
}

static Network network_of(const Descriptor *descriptor) {
    Network network = {0};
    descriptor_get(descriptor, 0, &network, sizeof network);
    return network;
}

static size_t bytes_of(const Network *network, size_t elements) {
    enum { FLOAT, DOUBLE };
    return elements * (network->type == DOUBLE ? 8 : network->type == FLOAT ? 4 : 2);
}

// Part 2 * gates is the projection.
static Tensor matrix_of(const Network *network, int layer, int part) {
    int input = layer < network->directions ? network->input : network->projected * network->directions;
    if (part == 2 * network->gates)
        return (Tensor){network->type,
                        {1, network->projected < network->hidden ? network->projected : 0, network->hidden}};
    return (Tensor){network->type, {1, network->hidden, part < network->gates ? input : network->projected}};
}

// The elements before a layer's matrix. Part 2 * gates + 1 stands for its biases.
static size_t elements_before(const Network *network, int layer, int part) {
    int parts = 2 * network->gates + 1;
    size_t elements = (size_t)layer * (size_t)(parts - 1) * (size_t)network->hidden;
    for (int i = 0; i < layer * parts + part; i++) {
        Tensor matrix = matrix_of(network, i / parts, i % parts);
        elements += (size_t)matrix.sizes[1] * (size_t)matrix.sizes[2];
    }
    return elements;
}

API int cudnnGetRNNWeightSpaceSize(UNUSED void *library, const Descriptor *descriptor, size_t *bytes) {
    Network network = network_of(descriptor);
    *bytes = bytes_of(&network, elements_before(&network, network.layers * network.directions, 0));
    return SUCCESS;
}

API int cudnnGetRNNWeightParams(UNUSED void *library, const Descriptor *descriptor, int layer, UNUSED size_t bytes,
                                char *weights, int part, Descriptor *matrix, void **matrix_address, Descriptor *bias,
                                void **bias_address) {
    Network network = network_of(descriptor);
    Tensor matrix_shape = matrix_of(&network, layer, part), bias_shape = {network.type, {1, network.hidden, 1}};
    size_t biases = elements_before(&network, layer, 2 * network.gates + 1);
    if (matrix) {
        descriptor_set(matrix, 0, &matrix_shape, sizeof matrix_shape);
        *matrix_address = weights + bytes_of(&network, elements_before(&network, layer, part));
    }
    if (bias) {
        descriptor_set(bias, 0, &bias_shape, sizeof bias_shape);
        *bias_address = weights + bytes_of(&network, biases + (size_t)part * (size_t)network.hidden);
    }
    return SUCCESS;
}

API int cudnnGetTensorNdDescriptor(const Descriptor *descriptor, int room, int *type, int *count, int *sizes,
                                   int *strides) {
    Tensor tensor = {0};
    if (room < 3 || !descriptor_get(descriptor, 0, &tensor, sizeof tensor))
        return session_refuse("cudnnGetTensorNdDescriptor, except for a recurrent network's weights");
    *type = tensor.type;
    *count = 3;
    memcpy(sizes, tensor.sizes, sizeof tensor.sizes);
    memcpy(strides, (int[]){tensor.sizes[1] * tensor.sizes[2], tensor.sizes[2], 1}, sizeof tensor.sizes);
    return SUCCESS;
}
