// How programs find the device's calls and read its errors, and the calls that do nothing or are refused.
#include "session.h"

#include <dlfcn.h>
#include <execinfo.h>

enum { PER_THREAD_STREAMS = 2, MOST_FRAMES = 32 };

// calls.tsv says why these need do nothing.
static int accept(void) {
    return SUCCESS;
}
#define ACCEPTED(name) ALIAS(name, accept)
#include "accepted.inc"

#define REFUSED(name)                                                                                                  \
    API int name(void) {                                                                                               \
        return session_refuse(#name);                                                                                  \
    }
#include "refused.inc"

API int cudaGetLastError(void) {
    return take_last_fault(true);
}

API int cudaPeekAtLastError(void) {
    return take_last_fault(false);
}

static const struct Error {
    int code;
    const char *name, *text;
} ERRORS[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice",
     "invalid device ordinal; `skew record --gpus` sets the number of devices"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {NOT_READY, "cudaErrorNotReady", "device not ready"},
    {NOT_SUPPORTED, "cudaErrorNotSupported", "skew's virtual device does not implement this call"},
    {CAPTURE_UNSUPPORTED, "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"},
    {-1, "cudaErrorUnknown", "the call failed on skew's virtual device"},
};

static const struct Error *find_error(int code) {
    const struct Error *error = ERRORS;
    while (error->code != code && error->code >= 0)
        error++;
    return error;
}

API const char *cudaGetErrorName(int code) {
    return find_error(code)->name;
}

API const char *cudaGetErrorString(int code) {
    return find_error(code)->text;
}

API int cuGetErrorName(int code, const char **name) {
    *name = cudaGetErrorName(code);
    return SUCCESS;
}

API int cuGetErrorString(int code, const char **text) {
    *text = cudaGetErrorString(code);
    return SUCCESS;
}

// The calls whose parameters have changed since CUDA 12.0, the latest form first. Any other goes by its newest form.
static const struct {
    const char *name, *suffix;
    int since;
} FORMS[] = {{"cuCtxCreate", "_v4", 12050},
             {"cuCtxCreate", "_v3", 11040},
             {"cuCtxGetDevice", "_v2", 13000},
             {"cuCtxSynchronize", "_v2", 13000},
             {"cuGraphAddDependencies", "_v2", 12030},
             {"cuGraphAddNode", "_v2", 12030},
             {"cuGraphRemoveDependencies", "_v2", 12030},
             {"cuMemcpy3DBatchAsync", "_v2", 13000},
             {"cuMemcpyBatchAsync", "_v2", 13000},
             {"cuStreamGetCaptureInfo", "_v3", 12030},
             {"cuStreamUpdateCaptureDependencies", "_v2", 12030}};

static void *find_form(const char *name, const char *suffix, bool per_thread) {
    static const char *const streams[] = {"_ptsz", "_ptds", ""};
    void *own = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *found = NULL;
    for (size_t stream = per_thread ? 0 : COUNT(streams) - 1; own && !found && stream < COUNT(streams); stream++) {
        TEXT full = {0};
        text_add(&full, "%s%s%s", name, suffix, streams[stream]);
        found = dlsym(own, full.bytes);
    }
    return found;
}

// The form that a program of this version of CUDA expects. A version of 0 is not known.
static void *find_call(const char *name, int version, bool per_thread) {
    bool has_second = true;
    for (size_t i = 0; version && i < COUNT(FORMS); i++) {
        if (strcmp(FORMS[i].name, name) == 0 && version >= FORMS[i].since)
            return find_form(name, FORMS[i].suffix, per_thread);
        has_second &= strcmp(FORMS[i].name, name) != 0 || strcmp(FORMS[i].suffix, "_v2") != 0;
    }
    void *found = has_second ? find_form(name, "_v2", per_thread) : NULL;
    return found ? found : find_form(name, "", per_thread);
}

API int cuGetProcAddress_v2(const char *name, void **call, int version, uint64_t flags, int *missing) {
    *call = find_call(name, version, flags == PER_THREAD_STREAMS);
    if (missing)
        *missing = !*call;
    return SUCCESS;
}
ALIAS(cudaGetDriverEntryPointByVersion, cuGetProcAddress_v2)

API int cudaGetDriverEntryPointByVersion_ptsz(const char *name, void **call, int version, uint64_t flags,
                                              int *missing) {
    return cuGetProcAddress_v2(name, call, version, flags ? flags : PER_THREAD_STREAMS, missing);
}

API int cuGetProcAddress(const char *name, void **call, int version, uint64_t flags) {
    cuGetProcAddress_v2(name, call, version, flags, NULL);
    return *call ? SUCCESS : NOT_FOUND;
}

API int cudaGetDriverEntryPoint(const char *name, void **call, uint64_t flags, int *missing) {
    return cuGetProcAddress_v2(name, call, 0, flags, missing);
}

API int cudaGetDriverEntryPoint_ptsz(const char *name, void **call, uint64_t flags, int *missing) {
    return cudaGetDriverEntryPointByVersion_ptsz(name, call, 0, flags, missing);
}

// Only NVIDIA's own libraries ask for these tables, so the caller is a real runtime, inside a program or a library. The
// outermost frame in the same file tells which call the program made.
API int cuGetExportTable(const void **table, UNUSED const void *id) {
    void *frames[MOST_FRAMES];
    Dl_info caller = {0}, frame = {0};
    dladdr(__builtin_return_address(0), &caller);
    *table = NULL;
    // NVIDIA's compilers and its profiler ask too, and go on without.
    const char *const optional[] = {"/libnvrtc", "/libnvJitLink", "/libcupti", "/libcufile"};
    for (size_t i = 0; caller.dli_fname && i < COUNT(optional); i++)
        if (strstr(caller.dli_fname, optional[i]))
            return NOT_SUPPORTED;
    const char *call = NULL;
    for (int i = 0, count = backtrace(frames, MOST_FRAMES); i < count; i++)
        if (dladdr(frames[i], &frame) && frame.dli_fbase == caller.dli_fbase && frame.dli_sname &&
            strncmp(frame.dli_sname, "cu", 2) == 0)
            call = frame.dli_sname;
    if (call)
        return session_refuse(call);
    TEXT text = {0};
    text_add(&text, "the CUDA runtime that is linked statically into %s (build that with `nvcc -cudart shared`)",
             caller.dli_fname ? caller.dli_fname : "the program");
    return session_refuse(text.bytes);
}
