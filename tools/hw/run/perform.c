// One run: a host thread for each of the trace's, under a watchdog. The watchdog never calls the driver, so nothing
// that hangs there can hang it.
#include "sim/base/text.h"
#include "tools/hw/run/stage.h"
#include "tools/hw/stamps/stamps.h"
#include "tools/record/skew_record.h"

// NCCL can take minutes to connect.
enum { SETUP_PATIENCE_S = 180, LOOK_EVERY_MS = 50, CLOCK_TRIES = 5, EAGER_WAIT_NS = 1000000 };

typedef struct {
    Stage *stage;
    uint32_t stretch;
    uint32_t ready, go; // counters: the threads that wait to begin, and the word for them to
    GMutex mutex;       // over the rest
    GCond changed;
    bool running, done;
    GError *error;
    Played failure; // what kind the error is
} Play;

typedef struct {
    Play *play;
    uint32_t thread;
    uint64_t ended;
} Actor;

static void fail_play(Play *play, Played failure, GError *error) {
    g_mutex_lock(&play->mutex);
    if (play->error) {
        g_error_free(error);
    } else {
        play->error = error;
        play->failure = failure;
    }
    g_cond_signal(&play->changed);
    g_mutex_unlock(&play->mutex);
}

static void set_state(Play *play, bool running, bool done) {
    g_mutex_lock(&play->mutex);
    play->running = running || (play->running && play->error);
    play->done = done;
    g_cond_signal(&play->changed);
    g_mutex_unlock(&play->mutex);
}

static void relax(uint64_t since) {
    if (block_now() - since < EAGER_WAIT_NS)
        g_thread_yield();
    else
        block_relax(POLL_NS);
}

static void await(const uint32_t *counter, uint64_t count) {
    for (uint64_t since = block_now(); __atomic_load_n(counter, __ATOMIC_ACQUIRE) < count;)
        relax(since);
}

static void call_on_host(Stage *stage, const ScriptCall *call) {
    if (call->kind == CALL_POST)
        __atomic_fetch_add(&stage->counters[call->object], 1, __ATOMIC_ACQ_REL);
    else if (call->kind == CALL_AWAIT)
        await(&stage->counters[call->object], call->value);
    else if (stage->is_virtual)
        return;
    else if (call->kind == CALL_PAUSE)
        block_idle_until(block_now() + call->value * (call->variant ? 1 : stage->host.stretch));
    else if (call->kind == CALL_HOST_JOB)
        job_run(&stage->host, JOB(stage->script, call->object), 0, 0, 1);
    else
        for (uint64_t since = block_now(); !stage->host.times[JOB(stage->script, call->object)->first_turn].end;)
            relax(since);
}

static Request request_for(const Stage *stage, const ScriptCall *call) {
    const Script *script = stage->script;
    const Piece *piece = PIECE(script, call->piece);
    uint32_t device = script_device(script, call->gpu);
    Request request = {*call,
                       device,
                       piece->site.op,
                       &stage->tables[device],
                       .byte = memset_byte(call->piece),
                       .captured = piece->captured};
    if (call->kind == CALL_JOB) {
        request.job = JOB(script, call->object);
    } else if (call->kind == CALL_COPY || call->kind == CALL_MEMSET || call->kind == CALL_NCCL) {
        request.src = stage_area(stage, TOUCH(script, piece->first_touch));
        request.dst = stage_area(stage, TOUCH(script, piece->first_touch + piece->touch_count - 1));
    } else if (call->kind == CALL_WRITE_VALUE || call->kind == CALL_WAIT_VALUE) {
        request.dst.address = (char *)&stage->host.words[call->object];
    } else if (call->kind == CALL_ALLOC || call->kind == CALL_FREE) {
        request.dst =
            (Area){stage->addresses[call->object], .row = allocation_real_bytes(ALLOCATION(script, call->object))};
    }
    return request;
}

static bool call_driver(Stage *stage, const ScriptCall *call, GError **error) {
    Request request = request_for(stage, call);
    uint64_t before = block_now();
    GError *cause = NULL;
    if (!driver_call(stage->driver, &request, &cause)) {
        const Site *site = &PIECE(stage->script, call->piece)->site;
        const Program *program = stage->script->plan->program;
        program_fail(program, site->op, error, "%s of rank %u: %s", program_label(program, site->op),
                     (unsigned)site->rank, cause->message);
        g_error_free(cause);
        return false;
    }
    if (call->own)
        stage->call_ns[call->piece] = block_now() - before;
    if (call->kind == CALL_ALLOC) {
        stage->addresses[call->object] = request.dst.address;
        stage->host.lives[call->object].address = (uintptr_t)request.dst.address;
        declare_buffer(stage, call->object);
    } else if (call->kind == CALL_FREE) {
        stage->returned[call->object] = true;
    }
    return true;
}

static bool make_calls(Stage *stage, uint32_t thread, GError **error) {
    const GArray *calls = stage->script->calls->pdata[thread];
    for (uint32_t i = 0; i < calls->len; i++) {
        const ScriptCall *call = &g_array_index(calls, ScriptCall, i);
        if (stage->is_virtual)
            declare_in_turn(stage, thread, call);
        if (call->kind < CALL_JOB)
            call_on_host(stage, call);
        else if (!call_driver(stage, call, error))
            return false;
        __atomic_store_n(&stage->counters[thread], i + 1, __ATOMIC_RELEASE);
    }
    return true;
}

static void *perform(void *data) {
    Actor *actor = data;
    Play *play = actor->play;
    Stage *stage = play->stage;
    uint32_t rank = g_array_index(stage->script->plan->threads, PlannedThread, actor->thread).rank;
    GError *error = NULL;
    declare_thread(stage, actor->thread);
    bool fine = driver_enter(stage->driver, script_device(stage->script, rank), &error);
    __atomic_fetch_add(&play->ready, 1, __ATOMIC_RELEASE);
    while (!__atomic_load_n(&play->go, __ATOMIC_ACQUIRE))
        g_thread_yield();
    if (!fine || !make_calls(stage, actor->thread, &error))
        fail_play(play, fine ? PLAY_REFUSED : PLAY_FAILED, error);
    actor->ended = block_now();
    return NULL;
}

static bool launch_clock(Stage *stage, uint32_t device, uint32_t which, GError **error) {
    Request request = {{CALL_JOB, .stream = NO_INDEX},
                       device,
                       .tables = &stage->tables[device],
                       .job = JOB(stage->script, stage->script->jobs->len - CLOCK_JOBS + which)};
    return driver_call(stage->driver, &request, error);
}

// A job starts between its launch and the end of the wait for it, and the quickest of a few tries pins that down.
static bool read_clock(Stage *stage, uint32_t device, GError **error) {
    const volatile Times *times = &stage->host.times[stage->script->turns->len - CLOCK_JOBS];
    for (uint32_t which = 0; which < CLOCK_JOBS; which++)
        if (!launch_clock(stage, device, which, error))
            return false;
    if (!driver_drain(stage->driver, error))
        return false;
    stage->gap_ns = times[2].start - MIN(times[1].end, times[2].start);
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < CLOCK_TRIES; i++) {
        Request wait = {{CALL_DEVICE_SYNC, .stream = NO_INDEX}, .device = device};
        uint64_t before = block_now();
        if (!launch_clock(stage, device, 1, error) || !driver_call(stage->driver, &wait, error))
            return false;
        uint64_t took = block_now() - before;
        if (took < quickest)
            stage->clock_offsets[device] = (int64_t)(before + took / 2 - times[1].start);
        quickest = MIN(quickest, took);
    }
    return true;
}

static bool set_up(Play *play, GError **error) {
    Stage *stage = play->stage;
    bool fine = (stage->fixtures->len || stage_build(stage, error)) && stage_reset(stage, play->stretch, error) &&
                make_calls(stage, stage->script->plan->threads->len, error) && driver_drain(stage->driver, error);
    for (uint32_t device = 0; device < stage->script->machine.devices && fine; device++)
        fine = read_clock(stage, device, error);
    return fine;
}

// After a failure, other threads may wait for ever. The watchdog has returned by then.
static bool run_threads(Play *play, GError **error) {
    Stage *stage = play->stage;
    uint32_t count = stage->script->plan->threads->len;
    Actor *actors = g_new(Actor, count);
    GThread **threads = g_new(GThread *, count);
    for (uint32_t i = 0; i < count; i++) {
        actors[i] = (Actor){play, i, 0};
        if (!(threads[i] = g_thread_try_new("trace", perform, &actors[i], error)))
            return false;
    }
    await(&play->ready, count);
    set_state(play, true, false);
    stage->began = stage->calls_ended = block_now();
    __atomic_store_n(&play->go, 1, __ATOMIC_RELEASE);
    for (uint32_t i = 0; i < count; i++) {
        g_thread_join(threads[i]);
        stage->calls_ended = MAX(stage->calls_ended, actors[i].ended);
    }
    g_free(threads);
    g_free(actors);
    return !play->error && driver_drain(stage->driver, error);
}

static void *conduct(void *data) {
    Play *play = data;
    Stage *stage = play->stage;
    GError *error = NULL;
    skew_record_pause();
    if (set_up(play, &error) && run_threads(play, &error)) {
        set_state(play, false, false);
        if (make_calls(stage, stage->script->plan->threads->len + 1, &error) && driver_drain(stage->driver, &error))
            stage_tidy(stage);
    }
    if (error)
        fail_play(play, PLAY_FAILED, error);
    set_state(play, false, true);
    return NULL;
}

// It grows whenever a call returns, or a job starts or ends.
static uint64_t progress_of(const Stage *stage, bool running) {
    uint64_t sum = running;
    for (uint32_t i = 0; i < stage->script->calls->len; i++)
        sum += __atomic_load_n(&stage->counters[i], __ATOMIC_RELAXED);
    for (uint32_t i = 0; running && i < stage->script->turns->len; i++)
        sum += (stage->host.times[i].start != 0) + (stage->host.times[i].end != 0);
    return sum;
}

// The longest that one job or pause is meant to take.
static double longest_s(const Script *script, uint32_t stretch) {
    double longest = 0;
    for (uint32_t i = 0; i < script->turns->len; i++) {
        const Turn *turn = &g_array_index(script->turns, Turn, i);
        longest = MAX(longest, (double)turn->hold_ns + (double)(turn->before_ns + turn->after_ns) * stretch);
    }
    for (uint32_t thread = 0; thread < script->calls->len; thread++) {
        const GArray *calls = script->calls->pdata[thread];
        for (const ScriptCall *call = (const ScriptCall *)calls->data; call < (ScriptCall *)calls->data + calls->len;
             call++)
            longest = MAX(longest, call->kind == CALL_PAUSE ? (double)call->value * (call->variant ? 1 : stretch) : 0);
    }
    return longest / 1e9;
}

// With the mutex held. False if it gives up.
static bool watch(Play *play, double patience_s) {
    int64_t last_change = g_get_monotonic_time();
    for (uint64_t known = 0; !play->done && !play->error;) {
        g_cond_wait_until(&play->changed, &play->mutex,
                          g_get_monotonic_time() + LOOK_EVERY_MS * G_TIME_SPAN_MILLISECOND);
        uint64_t progress = progress_of(play->stage, play->running);
        int64_t now = g_get_monotonic_time();
        last_change = progress != known ? now : last_change;
        known = progress;
        if (!play->done && (double)(now - last_change) / 1e6 > MAX(patience_s, play->running ? 0 : SETUP_PATIENCE_S))
            return false;
    }
    return true;
}

Played stage_play(Stage *stage, uint32_t stretch, double timeout_s, GError **error) {
    Play *play = g_new0(Play, 1); // stuck threads keep it
    *play = (Play){.stage = stage, .stretch = stretch};
    double patience_s = timeout_s + longest_s(stage->script, stretch);
    g_mutex_lock(&play->mutex);
    GThread *conductor = g_thread_new("conductor", conduct, play);
    bool in_time = watch(play, patience_s);
    Played played = play->error ? play->failure : in_time ? PLAYED : PLAY_HUNG;
    if (play->error)
        g_propagate_error(error, g_error_copy(play->error));
    else if (!in_time && !play->running)
        fail(error,
             "CUDA or NCCL did not finish setting up in %d s; check the machine with nvidia-smi and "
             "NCCL_DEBUG=INFO, or give --devices 1",
             SETUP_PATIENCE_S);
    if (played != PLAYED && !play->running)
        played = PLAY_UNSTAGED;
    g_mutex_unlock(&play->mutex);
    if (played != PLAYED)
        return played;
    g_thread_join(conductor);
    g_free(play);
    return PLAYED;
}
