// What the backend asks of CUDA and NCCL. tools/hw/cuda does it on devices, and the tests have a stand-in that does it
// with host threads. Errors name the call that failed, and leave the trace's line to the caller.
#pragma once

#include "tools/hw/script/script.h"

typedef struct Driver Driver;

typedef enum { MEMORY_DEVICE, MEMORY_POOLED, MEMORY_PINNED } Memory;

// `rows` rows of `row` bytes, `pitch` apart.
typedef struct {
    char *address;
    size_t row, rows, pitch;
    Space space;
    uint32_t device;
} PitchedMemory;

// A call with its addresses. A stream of NO_INDEX is the device's legacy one.
typedef struct {
    ScriptCall call;
    uint32_t device;
    const Op *op;
    const Tables *tables;
    const Job *job;
    PitchedMemory src, dst; // `dst` is also a flag's word, and what is allocated or freed
    uint8_t byte;           // of a memset
    bool captured;
} Request;

// Takes up to `most` devices, describes them in `machine`, and names them and their software in `result`. It fails if
// there is none that the backend can use.
Driver *driver_open(uint32_t most, bool wants_nccl, Machine *machine, Measurement *result, GError **error);
// Only for a driver with nothing in flight.
void driver_close(Driver *driver);

// Makes the script's streams, events and communicators.
bool driver_prepare(Driver *driver, const Script *script, GError **error);

// These are for when nothing runs. Pinned memory is every device's to use, at the same address.
void *driver_allocate(Driver *driver, uint32_t device, Memory memory, size_t bytes, GError **error);
void driver_release(Driver *driver, uint32_t device, Memory memory, void *address);
// A `source` of NULL is zeros.
bool driver_upload(Driver *driver, uint32_t device, void *address, const void *source, size_t bytes, GError **error);

// Readies the calling thread, so that its first call is no slower than others.
bool driver_enter(Driver *driver, uint32_t device, GError **error);
// Any thread may call this. CALL_ALLOC sets `dst.address`.
bool driver_call(Driver *driver, Request *request, GError **error);
// Waits for all work on all devices, and then drops the graphs.
bool driver_drain(Driver *driver, GError **error);
