// What is done on the devices just before a run: their clocks are read, the cost of the timing kernels is measured,
// and every stream gets a first launch.
#include "tools/hw/run/run_state.h"
#include "tools/hw/stamps/block.h"

enum { CLOCK_TRIES = 5, MANY_COPIES = 9, PROBE_BYTES = 4 };
enum { HOLD_JOB, FIRST_JOB, SECOND_JOB };

static bool launch_clock(RunState *run_state, uint32_t device, uint32_t stream, uint32_t which, GError **error) {
    Request request = {{CALL_JOB, .stream = stream},
                       device,
                       .tables = &run_state->tables[device],
                       .job = JOB(run_state->script, run_state->script->jobs->len - CLOCK_JOBS + which)};
    return driver_call(run_state->driver, &request, error);
}

static const volatile Times *clock_times(const RunState *run_state, uint32_t which) {
    return &run_state->host.times[run_state->script->turns->len - CLOCK_JOBS + which];
}

// The time between two jobs with `count` calls of `copy` between them. A job that holds the stream goes first, so that
// none of them waits for the host.
static bool time_between_jobs(RunState *run_state, Request copy, uint32_t count, uint64_t *ns, GError **error) {
    bool fine = launch_clock(run_state, copy.device, NO_INDEX, HOLD_JOB, error) &&
                launch_clock(run_state, copy.device, NO_INDEX, FIRST_JOB, error);
    for (uint32_t i = 0; i < count && fine; i++)
        fine = driver_call(run_state->driver, &copy, error);
    if (!fine || !launch_clock(run_state, copy.device, NO_INDEX, SECOND_JOB, error) ||
        !driver_drain(run_state->driver, error))
        return false;
    uint64_t start = clock_times(run_state, SECOND_JOB)->start;
    *ns = start - MIN(clock_times(run_state, FIRST_JOB)->end, start);
    return true;
}

// A job starts between its launch and the end of the wait for it, and the quickest of a few tries pins that down.
static bool read_clock(RunState *run_state, uint32_t device, GError **error) {
    if (!time_between_jobs(run_state, (Request){.device = device}, 0, &run_state->gap_ns, error))
        return false;
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < CLOCK_TRIES; i++) {
        Request wait = {{CALL_DEVICE_SYNC, .stream = NO_INDEX}, .device = device};
        uint64_t before = block_now();
        if (!launch_clock(run_state, device, NO_INDEX, FIRST_JOB, error) ||
            !driver_call(run_state->driver, &wait, error))
            return false;
        uint64_t took = block_now() - before;
        if (took < quickest)
            run_state->clock_offsets[device] = (int64_t)(before + took / 2 - clock_times(run_state, FIRST_JOB)->start);
        quickest = MIN(quickest, took);
    }
    return true;
}

// A copy over a link runs on a copy engine, and the stream's passage from a job to that engine and back takes several
// times as long as a small copy. Copies in a row pay it once, which tells it from their own cost.
static bool measure_handover(RunState *run_state, GError **error) {
    Driver *driver = run_state->driver;
    char *pinned = driver_allocate(driver, 0, MEMORY_PINNED, PROBE_BYTES, error);
    char *device = pinned ? driver_allocate(driver, 0, MEMORY_DEVICE, PROBE_BYTES, error) : NULL;
    Request copy = {{CALL_COPY, .stream = NO_INDEX},
                    .src = {pinned, PROBE_BYTES, 1, .space = SPACE_PINNED},
                    .dst = {device, PROBE_BYTES, 1, .space = SPACE_DEVICE}};
    uint64_t one = UINT64_MAX, many = UINT64_MAX, ns[2] = {0};
    bool fine = device;
    for (int i = 0; i < CLOCK_TRIES && fine; i++) {
        fine = time_between_jobs(run_state, copy, 1, &ns[0], error) &&
               time_between_jobs(run_state, copy, MANY_COPIES, &ns[1], error);
        one = MIN(one, ns[0]);
        many = MIN(many, ns[1]);
    }
    run_state->handover_ns = one - MIN(one, (MAX(many, one) - one) / (MANY_COPIES - 1));
    run_state->knows_handover = fine;
    if (device)
        driver_release(driver, 0, MEMORY_DEVICE, device);
    if (pinned)
        driver_release(driver, 0, MEMORY_PINNED, pinned);
    return fine;
}

static bool needs_handover(const RunState *run_state) {
    for (uint32_t i = 0; i < run_state->script->instances->len; i++)
        if (work_uses_copy_engine(INSTANCE(run_state->script, i)->work))
            return !run_state->is_virtual && !run_state->knows_handover;
    return false;
}

// One thread makes every stream's first launch, for the reason in launch_lock.h.
static bool warm_streams(RunState *run_state, GError **error) {
    const Script *script = run_state->script;
    for (uint32_t i = 0; i < script->streams->len; i++) {
        uint32_t device = script_device(script, g_array_index(script->streams, ScriptStream, i).gpu);
        Request wait = {{CALL_STREAM_SYNC, .stream = i}, .device = device};
        if (!launch_clock(run_state, device, i, FIRST_JOB, error) || !driver_call(run_state->driver, &wait, error))
            return false;
    }
    launch_lock_reset(run_state->launch_lock);
    return driver_drain(run_state->driver, error);
}

bool prepare_devices(RunState *run_state, GError **error) {
    g_assert(run_state->script->machine.devices > 0);
    for (uint32_t device = 0; device < run_state->script->machine.devices; device++)
        if (!read_clock(run_state, device, error))
            return false;
    return (!needs_handover(run_state) || measure_handover(run_state, error)) && warm_streams(run_state, error);
}
