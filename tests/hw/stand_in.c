// The backend's driver with no GPU: a stream op is a task, which runs on a host thread once those that it follows have.
// Jobs are the real kernel's code, with a thread for each block. There is no NCCL, and no dependent launch.
//
// It refuses a job of the trace on a stream that has had no launch before the run, which can hang a real device.
//
// STAND_IN_DEVICES limits the devices. STAND_IN_FLAW can be `deaf`, which ignores waits for events; `refuses`,
// which fails copies; `apart`, which has no peer access; or `small`, which has 8 MiB a device.
#include "tools/hw/run/driver.h"
#include "tools/hw/stamps/stamps.h"

#include <stdlib.h>
#include <string.h>

typedef struct Chore {
    Request request;
    GPtrArray *before, *after; // those that it follows, and that follow it
    uint32_t waiting;
    bool done;
    struct Draft *draft; // if it is captured
    struct Chore *clone; // in the launch being made
} Chore;

typedef struct Draft {
    GPtrArray *chores;
    Chore *last_launch;
} Draft;

typedef struct {
    Chore *tail, *tail_before_capture;
    Draft *draft;
} Line;

struct Driver {
    const Script *script;
    const char *flaw;
    GMutex mutex;
    GCond changed;
    GThreadPool *pool;
    GPtrArray *chores, *kept; // the second is memory that a call has freed
    Line *lines;              // by stream, and then one for the calls that have none
    bool *warmed;             // by stream
    Chore **records;
    Draft *drafts;
};

static bool has_flaw(const Driver *driver, const char *flaw) {
    return g_strcmp0(driver->flaw, flaw) == 0;
}

typedef struct {
    const Request *request;
    uint32_t block;
} Block;

static void *run_block(void *data) {
    const Block *block = data;
    job_run(block->request->tables, block->request->job, block->block, 0, 1);
    return NULL;
}

static void run_job(const Request *request) {
    uint32_t count = request->job->blocks;
    g_autofree Block *blocks = g_new(Block, count);
    g_autofree GThread **threads = g_new(GThread *, count);
    for (uint32_t i = count; i--;) {
        blocks[i] = (Block){request, i};
        threads[i] = i ? g_thread_new("block", run_block, &blocks[i]) : run_block(&blocks[i]);
    }
    for (uint32_t i = 1; i < count; i++)
        g_thread_join(threads[i]);
}

static void run_request(const Request *request) {
    const ScriptCall *call = &request->call;
    PitchedMemory src = request->src, dst = request->dst;
    volatile uint64_t *word = (volatile uint64_t *)dst.address;
    size_t row = MIN(src.row, dst.row);
    if (call->kind == CALL_JOB)
        run_job(request);
    for (size_t i = 0; call->kind == CALL_COPY && i < MAX(src.rows, dst.rows); i++)
        memmove(dst.address + i * (dst.rows > 1 ? dst.pitch : row), src.address + i * (src.rows > 1 ? src.pitch : row),
                row);
    for (size_t i = 0; call->kind == CALL_MEMSET && i < dst.rows; i++)
        memset(dst.address + i * dst.pitch, request->byte, dst.row);
    if (call->kind == CALL_WRITE_VALUE)
        *word = call->value;
    while (call->kind == CALL_WAIT_VALUE && (call->variant ? *word != call->value : *word < call->value))
        block_relax(POLL_NS);
}

static void count_off(Driver *driver, Chore *chore) {
    if (!--chore->waiting)
        g_thread_pool_push(driver->pool, chore, NULL);
}

static void run_chore(void *data, void *context) {
    Chore *chore = data;
    Driver *driver = context;
    run_request(&chore->request);
    g_mutex_lock(&driver->mutex);
    chore->done = true;
    for (uint32_t i = 0; i < chore->after->len; i++)
        count_off(driver, chore->after->pdata[i]);
    g_cond_broadcast(&driver->changed);
    g_mutex_unlock(&driver->mutex);
}

static Chore *chore_new(Driver *driver, const Request *request, Draft *draft) {
    Chore *chore = g_new(Chore, 1);
    *chore = (Chore){*request, g_ptr_array_new(), g_ptr_array_new(), 1, .draft = draft};
    g_ptr_array_add(driver->chores, chore);
    if (draft)
        g_ptr_array_add(draft->chores, chore);
    return chore;
}

static void chore_free(void *data) {
    Chore *chore = data;
    g_ptr_array_unref(chore->before);
    g_ptr_array_unref(chore->after);
    g_free(chore);
}

static void order(Chore *first, Chore *then) {
    if (!first || first->done)
        return;
    g_ptr_array_add(first->after, then);
    g_ptr_array_add(then->before, first);
    then->waiting++;
}

static void await_chore(Driver *driver, const Chore *chore) {
    while (chore && !chore->done)
        g_cond_wait(&driver->changed, &driver->mutex);
}

// Makes `chore` follow the streams that one with this index does, or with NO_INDEX all of its device.
static void order_across(Driver *driver, Chore *chore, uint32_t index) {
    const ScriptStream *streams = (const ScriptStream *)driver->script->streams->data;
    for (uint32_t i = 0; i < driver->script->streams->len; i++)
        if (script_device(driver->script, streams[i].gpu) == chore->request.device && !driver->lines[i].draft &&
            (index == NO_INDEX || (streams[index].legacy && streams[i].blocking) ||
             (streams[index].blocking && streams[i].legacy)))
            order(driver->lines[i].tail, chore);
}

static void launch_graph(Driver *driver, Draft *draft, Chore *entry, Line *line) {
    Chore *exit = chore_new(driver, &entry->request, NULL);
    order(draft->last_launch, entry);
    order(entry, exit);
    for (uint32_t i = 0; i < draft->chores->len; i++) {
        Chore *captured = draft->chores->pdata[i],
              *clone = captured->clone = chore_new(driver, &captured->request, NULL);
        order(entry, clone);
        for (uint32_t j = 0; j < captured->before->len; j++)
            order(((Chore *)captured->before->pdata[j])->clone, clone);
        order(clone, exit);
        count_off(driver, clone);
    }
    count_off(driver, line->tail = draft->last_launch = exit);
}

static void join_capture(Line *line, Draft *draft) {
    *line = (Line){NULL, line->tail, draft};
}

static void end_capture(Driver *driver, const Draft *draft) {
    for (uint32_t i = 0; i < driver->script->streams->len; i++)
        if (driver->lines[i].draft == draft)
            driver->lines[i] = (Line){.tail = driver->lines[i].tail_before_capture};
}

static bool enqueue(Driver *driver, Request *request, GError **error) {
    const ScriptCall *call = &request->call;
    Line *line = &driver->lines[MIN(call->stream, driver->script->streams->len)];
    bool of_event = call->kind == CALL_WAIT || call->kind == CALL_EVENT_SYNC;
    bool blocks = call->kind == CALL_STREAM_SYNC || call->kind == CALL_DEVICE_SYNC || call->kind == CALL_EVENT_SYNC;
    Chore *record = of_event && !has_flaw(driver, "deaf") ? driver->records[call->object] : NULL;
    if (blocks && (line->draft || (record && record->draft)))
        return fail(error, "the stand-in cannot wait for a capture");
    if (record && record->draft && !line->draft)
        join_capture(line, record->draft);
    Chore *chore = chore_new(driver, request, line->draft);
    order(record, chore);
    order(line->tail, chore);
    if (!line->draft && call->kind != CALL_EVENT_SYNC)
        order_across(driver, chore, call->stream);
    if (!blocks)
        line->tail = chore;
    if (call->kind == CALL_RECORD)
        driver->records[call->object] = chore;
    if (call->kind == CALL_GRAPH_LAUNCH)
        launch_graph(driver, &driver->drafts[call->object], chore, line);
    if (!line->draft)
        count_off(driver, chore);
    // CUDA reads a pageable source during the call, and waiting does no less.
    if (blocks || (call->kind == CALL_COPY && (call->variant || request->src.space == SPACE_PAGEABLE)))
        await_chore(driver, chore);
    return true;
}

bool driver_call(Driver *driver, Request *request, GError **error) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&driver->mutex);
    const ScriptCall *call = &request->call;
    if (call->kind == CALL_JOB && call->stream != NO_INDEX && !request->op)
        driver->warmed[call->stream] = true;
    if (call->kind == CALL_JOB && call->own && call->stream != NO_INDEX && !driver->warmed[call->stream])
        return fail(error, "the stream had no launch before the run");
    if (call->kind == CALL_COPY && request->op && has_flaw(driver, "refuses"))
        return fail(error, "the stand-in refuses to copy");
    if (call->kind == CALL_ALLOC)
        request->dst.address = g_malloc(request->dst.row);
    else if (call->kind == CALL_FREE)
        g_ptr_array_add(driver->kept, request->dst.address);
    else if (call->kind == CALL_CAPTURE_BEGIN)
        join_capture(&driver->lines[call->stream], &driver->drafts[call->object]);
    else if (call->kind == CALL_CAPTURE_END)
        end_capture(driver, &driver->drafts[call->object]);
    else
        return enqueue(driver, request, error);
    return true;
}

bool driver_drain(Driver *driver, GError **error G_GNUC_UNUSED) {
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&driver->mutex);
    for (uint32_t i = 0; i < driver->chores->len; i++)
        if (!((Chore *)driver->chores->pdata[i])->draft)
            await_chore(driver, driver->chores->pdata[i]);
    g_ptr_array_set_size(driver->chores, 0);
    g_ptr_array_set_size(driver->kept, 0);
    memset(driver->lines, 0, (driver->script->streams->len + 1) * sizeof(Line));
    for (uint32_t i = 0; i < driver->script->events->len; i++)
        driver->records[i] = NULL;
    for (uint32_t i = 0; i < driver->script->graphs; i++) {
        g_ptr_array_set_size(driver->drafts[i].chores, 0);
        driver->drafts[i].last_launch = NULL;
    }
    return true;
}

Driver *driver_open(uint32_t most, bool wants_nccl G_GNUC_UNUSED, Machine *machine, Measurement *result,
                    GError **error) {
    const char *count = g_getenv("STAND_IN_DEVICES");
    uint32_t devices = MIN(count ? (uint32_t)strtoul(count, NULL, 10) : most, most);
    if (!devices) {
        fail(error, "there is no CUDA device to run on");
        return NULL;
    }
    Driver *driver = g_new0(Driver, 1);
    driver->flaw = g_getenv("STAND_IN_FLAW");
    driver->pool = g_thread_pool_new(run_chore, driver, -1, false, NULL);
    driver->chores = g_ptr_array_new_with_free_func(chore_free);
    driver->kept = g_ptr_array_new_with_free_func(g_free);
    *machine = (Machine){ORIGIN_SYNTHETIC,
                         devices,
                         .sms = 2,
                         .device_bytes = has_flaw(driver, "small") ? 8 << 20 : 64 << 20,
                         .host_bytes = 64 << 20,
                         .peers = !has_flaw(driver, "apart"),
                         .peer_atomics = true};
    while (result->devices->len < devices)
        g_ptr_array_add(result->devices, g_strdup("host threads"));
    result->software = g_strdup("");
    return driver;
}

void driver_close(Driver *driver) {
    g_thread_pool_free(driver->pool, false, true);
    for (uint32_t i = 0; driver->drafts && i < driver->script->graphs; i++)
        g_ptr_array_unref(driver->drafts[i].chores);
    g_ptr_array_unref(driver->chores);
    g_ptr_array_unref(driver->kept);
    g_free(driver->lines);
    g_free(driver->warmed);
    g_free(driver->records);
    g_free(driver->drafts);
    g_free(driver);
}

bool driver_prepare(Driver *driver, const Script *script, GError **error G_GNUC_UNUSED) {
    driver->script = script;
    driver->lines = g_new0(Line, script->streams->len + 1);
    driver->warmed = g_new0(bool, script->streams->len);
    driver->records = g_new0(Chore *, script->events->len);
    driver->drafts = g_new0(Draft, script->graphs);
    for (uint32_t i = 0; i < script->graphs; i++)
        driver->drafts[i].chores = g_ptr_array_new();
    return true;
}

void *driver_allocate(Driver *driver G_GNUC_UNUSED, uint32_t device G_GNUC_UNUSED, Memory memory G_GNUC_UNUSED,
                      size_t bytes, GError **error G_GNUC_UNUSED) {
    return g_malloc(bytes);
}

void driver_release(Driver *driver G_GNUC_UNUSED, uint32_t device G_GNUC_UNUSED, Memory memory G_GNUC_UNUSED,
                    void *address) {
    g_free(address);
}

bool driver_upload(Driver *driver G_GNUC_UNUSED, uint32_t device G_GNUC_UNUSED, void *address, const void *source,
                   size_t bytes, GError **error G_GNUC_UNUSED) {
    if (source)
        memcpy(address, source, bytes);
    else
        memset(address, 0, bytes);
    return true;
}

bool driver_enter(Driver *driver G_GNUC_UNUSED, uint32_t device G_GNUC_UNUSED, GError **error G_GNUC_UNUSED) {
    return true;
}
