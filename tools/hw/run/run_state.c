#include "tools/hw/run/run_state.h"

#include <string.h>

typedef struct {
    uint32_t device;
    Memory memory;
    void *address;
} FixedAllocation;

#define BYTES_OF(array) ((size_t)(array)->len * g_array_get_element_size(array))

RunState *run_state_new(const Script *script, Driver *driver) {
    uint32_t allocations = script->allocations->len, devices = script->machine.devices;
    RunState *run_state = g_new(RunState, 1);
    *run_state = (RunState){script,
                            driver,
                            launch_lock_new(devices, script->streams->len),
                            script->machine.origin == ORIGIN_VIRTUAL,
                            .host = {.stores = g_new0(BufferAddress, allocations),
                                     .touches = (const Touch *)script->touches->data,
                                     .turns = (const Turn *)script->turns->data,
                                     .expected_reads = (const ExpectedRead *)script->expected_reads->data,
                                     .runs = (const StampRun *)script->runs->data,
                                     .tallies = g_new0(JobProgress, script->jobs->len),
                                     .channels = script->channels},
                            .tables = g_new0(Tables, devices),
                            .addresses = g_new0(char *, allocations),
                            .returned = g_new0(bool, allocations),
                            .fixtures = g_array_new(false, false, sizeof(FixedAllocation)),
                            .fifos = g_array_new(false, false, sizeof(FixedAllocation)),
                            .counters = g_new0(uint32_t, script->counters),
                            .call_ns = g_new0(uint64_t, script->instances->len),
                            .clock_offsets = g_new0(int64_t, devices)};
    return run_state;
}

static Memory memory_of(const Allocation *allocation) {
    if (allocation->space == SPACE_PINNED)
        return MEMORY_PINNED;
    return allocation->pooled ? MEMORY_POOLED : MEMORY_DEVICE;
}

static void release(RunState *run_state, uint32_t index) {
    const Allocation *allocation = ALLOCATION(run_state->script, index);
    if (allocation->space == SPACE_PAGEABLE)
        g_free(run_state->addresses[index]);
    else if (run_state->addresses[index] && !run_state->returned[index])
        driver_release(run_state->driver, script_device(run_state->script, allocation->alloc.gpu),
                       memory_of(allocation), run_state->addresses[index]);
    run_state->addresses[index] = NULL;
    run_state->returned[index] = false;
}

void run_state_tidy(RunState *run_state) {
    for (uint32_t i = 0; i < run_state->script->allocations->len; i++)
        if (ALLOCATION(run_state->script, i)->streamed || run_state->returned[i])
            release(run_state, i);
}

void run_state_free(RunState *run_state) {
    for (uint32_t i = 0; i < run_state->script->allocations->len; i++)
        release(run_state, i);
    g_array_append_vals(run_state->fixtures, run_state->fifos->data, run_state->fifos->len);
    for (uint32_t i = 0; i < run_state->fixtures->len; i++) {
        FixedAllocation fixture = g_array_index(run_state->fixtures, FixedAllocation, i);
        driver_release(run_state->driver, fixture.device, fixture.memory, fixture.address);
    }
    g_array_unref(run_state->fixtures);
    g_array_unref(run_state->fifos);
    launch_lock_free(run_state->launch_lock);
    void *own[] = {(void *)run_state->host.stores, run_state->host.tallies, run_state->tables,
                   run_state->addresses,           run_state->returned,     run_state->counters,
                   run_state->clock_offsets,       run_state->call_ns,      run_state};
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        g_free(own[i]);
}

// Does nothing once there is an error, so that a caller can make many and look once.
static void *fixture(RunState *run_state, GArray *list, FixedAllocation made, const void *source, size_t bytes,
                     GError **error) {
    made.address = *error ? NULL : driver_allocate(run_state->driver, made.device, made.memory, MAX(bytes, 1), error);
    if (made.address)
        g_array_append_val(list, made);
    if (made.address && source)
        driver_upload(run_state->driver, made.device, made.address, source, bytes, error);
    return made.address;
}

static void *pinned(RunState *run_state, size_t count, size_t size, GError **error) {
    return fixture(run_state, run_state->fixtures, (FixedAllocation){.memory = MEMORY_PINNED}, NULL, count * size,
                   error);
}

static void *on_device(RunState *run_state, uint32_t device, const void *source, size_t bytes, GError **error) {
    return fixture(run_state, run_state->fixtures, (FixedAllocation){.device = device}, source, bytes, error);
}

static void *table(RunState *run_state, uint32_t device, GArray *array, GError **error) {
    return on_device(run_state, device, array->data, BYTES_OF(array), error);
}

// A FIFO lies with its receiver or, where the sender cannot reach that, in the host.
static Fifo *make_fifos(RunState *run_state, const DataRoute *passage, GError **error) {
    const Script *script = run_state->script;
    uint32_t device = script_device(script, passage->to);
    bool in_reach = script->machine.peers || device == script_device(script, passage->from);
    return fixture(run_state, run_state->fifos,
                   (FixedAllocation){device, in_reach ? MEMORY_DEVICE : MEMORY_PINNED, NULL}, NULL,
                   script->channels * sizeof(Fifo), error);
}

bool run_state_build(RunState *run_state, GError **error) {
    const Script *script = run_state->script;
    if (!driver_prepare(run_state->driver, script, error))
        return false;
    GError *cause = NULL;
    run_state->host.lives = pinned(run_state, script->allocations->len, sizeof(AllocationState), &cause);
    run_state->host.faults = pinned(run_state, script->expected_reads->len, sizeof(Fault), &cause);
    run_state->host.times = pinned(run_state, script->turns->len, sizeof(Times), &cause);
    run_state->host.words = pinned(run_state, script->words, sizeof(uint64_t), &cause);
    uint32_t passages = script->collectives == CARRIER_RING ? script->passages->len : 0;
    g_autofree Fifo **fifos = g_new(Fifo *, passages);
    for (uint32_t i = 0; i < passages; i++)
        fifos[i] = make_fifos(run_state, &g_array_index(script->passages, DataRoute, i), &cause);
    for (uint32_t device = 0; device < script->machine.devices; device++) {
        Tables *tables = &run_state->tables[device];
        *tables = run_state->host;
        tables->stores = on_device(run_state, device, NULL, script->allocations->len * sizeof(BufferAddress), &cause);
        tables->tallies = on_device(run_state, device, NULL, script->jobs->len * sizeof(JobProgress), &cause);
        tables->fifos = on_device(run_state, device, fifos, passages * sizeof *fifos, &cause);
        tables->touches = table(run_state, device, script->touches, &cause);
        tables->turns = table(run_state, device, script->turns, &cause);
        tables->expected_reads = table(run_state, device, script->expected_reads, &cause);
        tables->runs = table(run_state, device, script->runs, &cause);
        tables->ring_channels = table(run_state, device, script->ring_channels, &cause);
        tables->tasks = table(run_state, device, script->tasks, &cause);
        tables->legs = table(run_state, device, script->legs, &cause);
    }
    if (cause)
        g_propagate_prefixed_error(error, cause, "cannot set up the backend's own memory: ");
    return !cause;
}

static bool allocate(RunState *run_state, uint32_t index, GError **error) {
    const Script *script = run_state->script;
    const Allocation *allocation = ALLOCATION(script, index);
    size_t bytes = allocation_real_bytes(allocation);
    g_autoptr(GError) cause = NULL;
    run_state->addresses[index] = allocation->space == SPACE_PAGEABLE
                                      ? g_try_malloc(bytes)
                                      : driver_allocate(run_state->driver, script_device(script, allocation->alloc.gpu),
                                                        memory_of(allocation), bytes, &cause);
    if (!run_state->addresses[index])
        return program_fail(script->plan->program, allocation->alloc.op, error,
                            "%s; make room, or give a larger --scale", cause ? cause->message : "out of host memory");
    declare_buffer(run_state, index);
    return true;
}

bool run_state_reset(RunState *run_state, uint32_t stretch, GError **error) {
    const Script *script = run_state->script;
    BufferAddress *stores = (BufferAddress *)run_state->host.stores;
    for (uint32_t i = 0; i < script->allocations->len; i++) {
        const Allocation *allocation = ALLOCATION(script, i);
        if (!run_state->addresses[i] && !allocation->streamed && !allocate(run_state, i, error))
            return false;
        stores[i] = (BufferAddress){allocation->mortal ? 0 : (uintptr_t)run_state->addresses[i], allocation->pitch};
        run_state->host.lives[i] = (AllocationState){(uintptr_t)run_state->addresses[i], LIFE_UNBORN};
    }
    memset((void *)run_state->host.faults, 0, script->expected_reads->len * sizeof(Fault));
    memset((void *)run_state->host.times, 0, script->turns->len * sizeof(Times));
    memset((void *)run_state->host.words, 0, script->words * sizeof(uint64_t));
    for (uint32_t i = 0; i < script->instances->len; i++)
        run_state->call_ns[i] = 0;
    for (uint32_t i = 0; i < script->counters; i++)
        __atomic_store_n(&run_state->counters[i], 0, __ATOMIC_RELAXED);
    run_state->host.stretch = stretch;
    bool fine = true;
    for (uint32_t device = 0; device < script->machine.devices && fine; device++) {
        Tables *tables = &run_state->tables[device];
        tables->stretch = stretch;
        fine = driver_upload(run_state->driver, device, (void *)tables->stores, stores,
                             script->allocations->len * sizeof(BufferAddress), error) &&
               driver_upload(run_state->driver, device, tables->tallies, NULL, script->jobs->len * sizeof(JobProgress),
                             error);
    }
    for (uint32_t i = 0; i < run_state->fifos->len * script->channels && fine; i++) {
        FixedAllocation fifos = g_array_index(run_state->fifos, FixedAllocation, i / script->channels);
        fine = driver_upload(run_state->driver, fifos.device, (Fifo *)fifos.address + i % script->channels, NULL,
                             offsetof(Fifo, slots), error);
    }
    return fine && driver_drain(run_state->driver, error);
}

PitchedMemory run_state_area(const RunState *run_state, const Touch *touch) {
    if (touch->buffer == NO_INDEX)
        return (PitchedMemory){0};
    const Allocation *allocation = ALLOCATION(run_state->script, touch->buffer);
    size_t pitch = allocation->pitch, row = touch_row_length(touch) * pitch;
    return (PitchedMemory){run_state->addresses[touch->buffer] + touch->begin * pitch,
                           row,
                           touch_rows(touch),
                           touch->stride ? touch->stride * pitch : row,
                           allocation->space,
                           script_device(run_state->script, allocation->alloc.gpu)};
}
