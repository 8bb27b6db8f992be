#include "tools/hw/run/stage.h"

#include <string.h>

typedef struct {
    uint32_t device;
    Memory memory;
    void *address;
} Fixture;

#define BYTES_OF(array) ((size_t)(array)->len * g_array_get_element_size(array))

Stage *stage_new(const Script *script, Driver *driver) {
    uint32_t allocations = script->allocations->len, devices = script->machine.devices;
    Stage *stage = g_new(Stage, 1);
    *stage = (Stage){script,
                     driver,
                     script->machine.origin == ORIGIN_VIRTUAL,
                     .host = {.stores = g_new0(Store, allocations),
                              .touches = (const Touch *)script->touches->data,
                              .turns = (const Turn *)script->turns->data,
                              .meants = (const Meant *)script->meants->data,
                              .runs = (const Run *)script->runs->data,
                              .tallies = g_new0(Tally, script->jobs->len),
                              .channels = script->channels},
                     .tables = g_new0(Tables, devices),
                     .addresses = g_new0(char *, allocations),
                     .returned = g_new0(bool, allocations),
                     .fixtures = g_array_new(false, false, sizeof(Fixture)),
                     .fifos = g_array_new(false, false, sizeof(Fixture)),
                     .counters = g_new0(uint32_t, script->counters),
                     .call_ns = g_new0(uint64_t, script->pieces->len),
                     .clock_offsets = g_new0(int64_t, devices)};
    return stage;
}

static Memory memory_of(const Allocation *allocation) {
    if (allocation->space == SPACE_PINNED)
        return MEMORY_PINNED;
    return allocation->pooled ? MEMORY_POOLED : MEMORY_DEVICE;
}

static void release(Stage *stage, uint32_t index) {
    const Allocation *allocation = ALLOCATION(stage->script, index);
    if (allocation->space == SPACE_PAGEABLE)
        g_free(stage->addresses[index]);
    else if (stage->addresses[index] && !stage->returned[index])
        driver_release(stage->driver, script_device(stage->script, allocation->alloc.gpu), memory_of(allocation),
                       stage->addresses[index]);
    stage->addresses[index] = NULL;
    stage->returned[index] = false;
}

void stage_tidy(Stage *stage) {
    for (uint32_t i = 0; i < stage->script->allocations->len; i++)
        if (ALLOCATION(stage->script, i)->streamed || stage->returned[i])
            release(stage, i);
}

void stage_free(Stage *stage) {
    for (uint32_t i = 0; i < stage->script->allocations->len; i++)
        release(stage, i);
    g_array_append_vals(stage->fixtures, stage->fifos->data, stage->fifos->len);
    for (uint32_t i = 0; i < stage->fixtures->len; i++) {
        Fixture fixture = g_array_index(stage->fixtures, Fixture, i);
        driver_release(stage->driver, fixture.device, fixture.memory, fixture.address);
    }
    g_array_unref(stage->fixtures);
    g_array_unref(stage->fifos);
    void *own[] = {(void *)stage->host.stores, stage->host.tallies, stage->tables,
                   stage->addresses,           stage->returned,     stage->counters,
                   stage->clock_offsets,       stage->call_ns,      stage};
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        g_free(own[i]);
}

// Does nothing once there is an error, so that a caller can make many and look once.
static void *fixture(Stage *stage, GArray *list, Fixture made, const void *source, size_t bytes, GError **error) {
    made.address = *error ? NULL : driver_allocate(stage->driver, made.device, made.memory, MAX(bytes, 1), error);
    if (made.address)
        g_array_append_val(list, made);
    if (made.address && source)
        driver_upload(stage->driver, made.device, made.address, source, bytes, error);
    return made.address;
}

static void *pinned(Stage *stage, size_t count, size_t size, GError **error) {
    return fixture(stage, stage->fixtures, (Fixture){.memory = MEMORY_PINNED}, NULL, count * size, error);
}

static void *on_device(Stage *stage, uint32_t device, const void *source, size_t bytes, GError **error) {
    return fixture(stage, stage->fixtures, (Fixture){.device = device}, source, bytes, error);
}

static void *table(Stage *stage, uint32_t device, GArray *array, GError **error) {
    return on_device(stage, device, array->data, BYTES_OF(array), error);
}

// A FIFO lies with its receiver or, where the sender cannot reach that, in the host.
static Fifo *make_fifos(Stage *stage, const Passage *passage, GError **error) {
    const Script *script = stage->script;
    uint32_t device = script_device(script, passage->to);
    bool in_reach = script->machine.peers || device == script_device(script, passage->from);
    return fixture(stage, stage->fifos, (Fixture){device, in_reach ? MEMORY_DEVICE : MEMORY_PINNED, NULL}, NULL,
                   script->channels * sizeof(Fifo), error);
}

bool stage_build(Stage *stage, GError **error) {
    const Script *script = stage->script;
    if (!driver_prepare(stage->driver, script, error))
        return false;
    GError *cause = NULL;
    stage->host.lives = pinned(stage, script->allocations->len, sizeof(Life), &cause);
    stage->host.faults = pinned(stage, script->meants->len, sizeof(Fault), &cause);
    stage->host.times = pinned(stage, script->turns->len, sizeof(Times), &cause);
    stage->host.words = pinned(stage, script->words, sizeof(uint64_t), &cause);
    uint32_t passages = script->collectives == CARRIER_RING ? script->passages->len : 0;
    g_autofree Fifo **fifos = g_new(Fifo *, passages);
    for (uint32_t i = 0; i < passages; i++)
        fifos[i] = make_fifos(stage, &g_array_index(script->passages, Passage, i), &cause);
    for (uint32_t device = 0; device < script->machine.devices; device++) {
        Tables *tables = &stage->tables[device];
        *tables = stage->host;
        tables->stores = on_device(stage, device, NULL, script->allocations->len * sizeof(Store), &cause);
        tables->tallies = on_device(stage, device, NULL, script->jobs->len * sizeof(Tally), &cause);
        tables->fifos = on_device(stage, device, fifos, passages * sizeof *fifos, &cause);
        tables->touches = table(stage, device, script->touches, &cause);
        tables->turns = table(stage, device, script->turns, &cause);
        tables->meants = table(stage, device, script->meants, &cause);
        tables->runs = table(stage, device, script->runs, &cause);
        tables->lanes = table(stage, device, script->lanes, &cause);
        tables->tasks = table(stage, device, script->tasks, &cause);
        tables->legs = table(stage, device, script->legs, &cause);
    }
    if (cause)
        g_propagate_prefixed_error(error, cause, "cannot set up the backend's own memory: ");
    return !cause;
}

static bool allocate(Stage *stage, uint32_t index, GError **error) {
    const Script *script = stage->script;
    const Allocation *allocation = ALLOCATION(script, index);
    size_t bytes = allocation_real_bytes(allocation);
    g_autoptr(GError) cause = NULL;
    stage->addresses[index] = allocation->space == SPACE_PAGEABLE
                                  ? g_try_malloc(bytes)
                                  : driver_allocate(stage->driver, script_device(script, allocation->alloc.gpu),
                                                    memory_of(allocation), bytes, &cause);
    if (!stage->addresses[index])
        return program_fail(script->plan->program, allocation->alloc.op, error,
                            "%s; make room, or give a larger --scale", cause ? cause->message : "out of host memory");
    declare_buffer(stage, index);
    return true;
}

bool stage_reset(Stage *stage, uint32_t stretch, GError **error) {
    const Script *script = stage->script;
    Store *stores = (Store *)stage->host.stores;
    for (uint32_t i = 0; i < script->allocations->len; i++) {
        const Allocation *allocation = ALLOCATION(script, i);
        if (!stage->addresses[i] && !allocation->streamed && !allocate(stage, i, error))
            return false;
        stores[i] = (Store){allocation->mortal ? 0 : (uintptr_t)stage->addresses[i], allocation->pitch};
        stage->host.lives[i] = (Life){(uintptr_t)stage->addresses[i], LIFE_UNBORN};
    }
    memset((void *)stage->host.faults, 0, script->meants->len * sizeof(Fault));
    memset((void *)stage->host.times, 0, script->turns->len * sizeof(Times));
    memset((void *)stage->host.words, 0, script->words * sizeof(uint64_t));
    for (uint32_t i = 0; i < script->pieces->len; i++)
        stage->call_ns[i] = 0;
    for (uint32_t i = 0; i < script->counters; i++)
        __atomic_store_n(&stage->counters[i], 0, __ATOMIC_RELAXED);
    stage->host.stretch = stretch;
    bool fine = true;
    for (uint32_t device = 0; device < script->machine.devices && fine; device++) {
        Tables *tables = &stage->tables[device];
        tables->stretch = stretch;
        fine = driver_upload(stage->driver, device, (void *)tables->stores, stores,
                             script->allocations->len * sizeof(Store), error) &&
               driver_upload(stage->driver, device, tables->tallies, NULL, script->jobs->len * sizeof(Tally), error);
    }
    for (uint32_t i = 0; i < stage->fifos->len * script->channels && fine; i++) {
        Fixture fifos = g_array_index(stage->fifos, Fixture, i / script->channels);
        fine = driver_upload(stage->driver, fifos.device, (Fifo *)fifos.address + i % script->channels, NULL,
                             offsetof(Fifo, slots), error);
    }
    return fine && driver_drain(stage->driver, error);
}

Area stage_area(const Stage *stage, const Touch *touch) {
    if (touch->buffer == NO_INDEX)
        return (Area){0};
    const Allocation *allocation = ALLOCATION(stage->script, touch->buffer);
    size_t pitch = allocation->pitch, row = touch_row_length(touch) * pitch;
    return (Area){stage->addresses[touch->buffer] + touch->begin * pitch,
                  row,
                  touch_rows(touch),
                  touch->stride ? touch->stride * pitch : row,
                  allocation->space,
                  script_device(stage->script, allocation->alloc.gpu)};
}
