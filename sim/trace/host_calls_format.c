// The fields of an op's `host_calls`.
#include "models/host/host_calls.h"
#include "sim/trace/format_rows.h"

#define RECORD HostCalls
#define COUNT(kind, least) NUMBER(counts[HOST_##kind], WHOLE(least, INT32_MAX))
static const FieldFormat HOST_CALLS_FIELDS[HOST_CALL_KINDS] = {
    {"ops", COUNT(OPS, 1)},
    {"eager", COUNT(EAGER, 0)},
    {"blas", COUNT(BLAS, 0)},
    {"dnn", COUNT(DNN, 0)},
    {"collectives", COUNT(COLLECTIVES, 0)},
    {"backward", COUNT(BACKWARD, 0)},
    {"compiled", COUNT(COMPILED, 0)},
    {"nodes", COUNT(NODES, 0)},
    {"passes", COUNT(PASSES, 0)},
    {"modules", COUNT(MODULES, 0)},
    {"graphs", COUNT(GRAPHS, 0)},
    {"tensors", COUNT(TENSORS, 0)},
    {"streams", COUNT(STREAMS, 0)},
};
#undef RECORD

const ObjectFormat HOST_CALLS_FORMAT = {"`host_calls`", "{\"ops\":3,\"eager\":1}",
                                        FIELDS_REQUIRING(HOST_CALLS_FIELDS, 1)};
