// A request becomes its one CUDA call.
#include "tools/hw/cuda/kernel.h"
#include "tools/hw/cuda/state.h"

enum { WAIT_FOR_AT_LEAST, WAIT_FOR_EQUAL }; // CUstreamWaitValue_flags

static bool launch(const Driver *driver, const Request *request, cudaStream_t stream, GError **error) {
    cudaLaunchAttribute dependent = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                     .val.programmaticStreamSerializationAllowed = 1};
    cudaLaunchConfig_t config = {.gridDim = {request->job->blocks, 1, 1},
                                 .blockDim = {THREADS_PER_BLOCK, 1, 1},
                                 .dynamicSmemBytes = request->call.variant ? driver->filling_bytes[request->device] : 0,
                                 .stream = stream,
                                 .attrs = &dependent,
                                 .numAttrs = request->job->is_dependent};
    void *parameters[] = {(void *)request->tables, (void *)request->job};
    return CUDA(cudaLaunchKernelExC, &config, job_kernel(), parameters);
}

// The kind is always given, so that CUDA refuses a freed device pointer, and does not take it for the host's. A
// captured peer copy is a plain one, which any graph can hold.
static bool copy(const Request *request, cudaStream_t stream, GError **error) {
    PitchedMemory src = request->src, dst = request->dst;
    const enum cudaMemcpyKind kinds[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                             {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
    enum cudaMemcpyKind kind = kinds[src.space == SPACE_DEVICE][dst.space == SPACE_DEVICE];
    bool blocks = request->call.variant;
    if (src.rows == 1 && dst.rows == 1) {
        if (kind == cudaMemcpyDeviceToDevice && src.device != dst.device && !request->captured)
            return CUDA(cudaMemcpyPeerAsync, dst.address, (int)dst.device, src.address, (int)src.device, src.row,
                        stream);
        return blocks ? CUDA(cudaMemcpy, dst.address, src.address, src.row, kind)
                      : CUDA(cudaMemcpyAsync, dst.address, src.address, src.row, kind, stream);
    }
    size_t row = MIN(src.row, dst.row), rows = MAX(src.rows, dst.rows);
    size_t src_pitch = src.rows > 1 ? src.pitch : row, dst_pitch = dst.rows > 1 ? dst.pitch : row;
    return blocks ? CUDA(cudaMemcpy2D, dst.address, dst_pitch, src.address, src_pitch, row, rows, kind)
                  : CUDA(cudaMemcpy2DAsync, dst.address, dst_pitch, src.address, src_pitch, row, rows, kind, stream);
}

static bool fill(const Request *request, cudaStream_t stream, GError **error) {
    PitchedMemory dst = request->dst;
    return dst.rows == 1 ? CUDA(cudaMemsetAsync, dst.address, request->byte, dst.row, stream)
                         : CUDA(cudaMemset2DAsync, dst.address, dst.pitch, request->byte, dst.row, dst.rows, stream);
}

static bool use_flag(const Driver *driver, const Request *request, cudaStream_t stream, GError **error) {
    const ScriptCall *call = &request->call;
    bool waits = call->kind == CALL_WAIT_VALUE;
    const char *name = waits ? "cuStreamWaitValue64" : "cuStreamWriteValue64";
    if (!driver->wait_value || !driver->write_value)
        return fail(error, "the driver has no %s", name);
    int status = waits ? driver->wait_value(stream, request->dst.address, call->value,
                                            call->variant ? WAIT_FOR_EQUAL : WAIT_FOR_AT_LEAST)
                       : driver->write_value(stream, request->dst.address, call->value, 0);
    return cuda_check((cudaError_t)status, name, error); // the runtime numbers its errors as the driver does
}

static bool end_capture(Driver *driver, uint32_t index, cudaStream_t stream, GError **error) {
    cudaGraph_t graph = NULL;
    return CUDA(cudaStreamEndCapture, stream, &graph) &&
           CUDA(cudaGraphInstantiateWithFlags, &driver->graphs[index], graph, 0) && CUDA(cudaGraphDestroy, graph);
}

bool driver_call(Driver *driver, Request *request, GError **error) {
    const ScriptCall *call = &request->call;
    cudaStream_t stream = call->stream == NO_INDEX ? cudaStreamLegacy : driver->streams[call->stream];
    if (!cuda_use(request->device, error))
        return false;
    switch (call->kind) {
    case CALL_JOB:
        return launch(driver, request, stream, error);
    case CALL_COPY:
        return copy(request, stream, error);
    case CALL_MEMSET:
        return fill(request, stream, error);
    case CALL_STREAM_SYNC:
        return CUDA(cudaStreamSynchronize, stream);
    case CALL_DEVICE_SYNC:
        return cuda_check(cudaDeviceSynchronize(), "cudaDeviceSynchronize", error);
    case CALL_RECORD:
        return CUDA(cudaEventRecord, driver->events[call->object], stream);
    case CALL_WAIT:
        return CUDA(cudaStreamWaitEvent, stream, driver->events[call->object], 0);
    case CALL_EVENT_SYNC:
        return CUDA(cudaEventSynchronize, driver->events[call->object]);
    case CALL_WRITE_VALUE:
    case CALL_WAIT_VALUE:
        return use_flag(driver, request, stream, error);
    case CALL_ALLOC:
        return CUDA(cudaMallocAsync, (void **)&request->dst.address, request->dst.row, stream);
    case CALL_FREE:
        return call->variant ? CUDA(cudaFreeAsync, request->dst.address, stream) : CUDA(cudaFree, request->dst.address);
    case CALL_CAPTURE_BEGIN: // the other modes would forbid calls to the threads of other ranks
        return CUDA(cudaStreamBeginCapture, stream, cudaStreamCaptureModeRelaxed);
    case CALL_CAPTURE_END:
        return end_capture(driver, call->object, stream, error);
    case CALL_GRAPH_LAUNCH:
        return CUDA(cudaGraphLaunch, driver->graphs[call->object], stream);
    default:
        return nccl_request(driver, request, stream, error);
    }
}
