// Writes a job as trace records: a line for each GPU op and each wait, the ranks interleaved by their time.
#include "sim/base/queue.h"
#include "sim/import/profile/job.h"

// A delay above this has a cause of its own, and is no part of the usual gap.
static const Nanos LONGEST_GAP = MICROS(20);

enum { OPS_FREED_AT_ONCE = 1 << 16 };

typedef struct {
    const Job *job;
    const Sink *sink;
    Nanos gap;
    bool mirrored;
    GError *error;
} Output;

typedef struct {
    uint32_t number, waiters;
} LiveEvent;

// One file's place in the writing.
typedef struct {
    Recording *recording;
    Work *works; // those left, the next one last
    uint32_t left;
    uint32_t work, dependency; // the numbers of the next
    Nanos now;                 // on its host
    GHashTable *events;        // an op that is still to be waited for, to its LiveEvent
    GArray *spare;             // uint32_t: the numbers that are free again
} Writer;

static void put(Output *output, cJSON *record) {
    sink_put(output->sink, record, &output->error);
}

static void add_time(cJSON *record, const char *key, Nanos time) {
    cJSON_AddItemToObjectCS(record, key, cJSON_CreateNumber((double)time / 1e3));
}

static void add_text(cJSON *record, const char *key, const char *text) {
    cJSON_AddItemToObjectCS(record, key, cJSON_CreateStringReference(text));
}

// An op on a stream, which the host calls at `called`.
static cJSON *begin_op(const Output *output, Writer *writer, OpKind kind, uint32_t stream, Nanos called) {
    const GArray *streams = writer->recording->streams;
    const GpuStream *where = AT(streams, GpuStream, stream);
    bool foreign = !output->job->devices->len && where->device != AT(streams, GpuStream, 0)->device;
    char name[24];
    g_snprintf(name, sizeof name, foreign ? "%u@%u" : "%u", where->number, where->device);
    cJSON *record = cJSON_CreateObject();
    add_text(record, "op", OP_NAMES[kind]);
    json_add_integer(record, "rank", writer->recording->rank);
    if (output->job->devices->len)
        json_add_integer(record, "gpu", job_gpu(output->job, writer->recording, stream));
    cJSON_AddStringToObject(record, "stream", name);
    add_time(record, "call_us", called - writer->now);
    writer->now = called;
    return record;
}

static void add_event(cJSON *record, uint32_t number) {
    char name[16];
    g_snprintf(name, sizeof name, "e%u", number);
    cJSON_AddStringToObject(record, "event", name);
}

static void write_dependency(Output *output, Writer *writer, const Dependency *wait) {
    OpKind kind = wait->for_stream ? OP_STREAM_SYNC : wait->on_host ? OP_EVENT_SYNC : OP_WAIT;
    cJSON *record = begin_op(output, writer, kind, wait->stream, wait->on_host ? wait->called : writer->now);
    if (!wait->for_stream) {
        LiveEvent *event = g_hash_table_lookup(writer->events, GUINT_TO_POINTER(wait->producer));
        add_event(record, event->number);
        if (!--event->waiters) {
            g_array_append_val(writer->spare, event->number);
            g_hash_table_remove(writer->events, GUINT_TO_POINTER(wait->producer));
        }
    }
    cJSON_AddBoolToObject(record, "inferred", wait->inferred);
    if (wait->on_host) {
        add_text(record, "name", job_name(output->job, wait->name));
        writer->now = wait->returned;
    }
    put(output, record);
}

static void write_record(Output *output, Writer *writer, const Work *work) {
    GArray *spare = writer->spare;
    uint32_t number = spare->len ? g_array_index(spare, uint32_t, spare->len - 1) : g_hash_table_size(writer->events);
    g_array_set_size(spare, spare->len - (spare->len > 0));
    g_hash_table_insert(writer->events, GUINT_TO_POINTER(writer->work),
                        g_memdup2(&(LiveEvent){number, work->waiters}, sizeof(LiveEvent)));
    cJSON *record = begin_op(output, writer, OP_RECORD, work->stream, writer->now);
    add_event(record, number);
    put(output, record);
}

// A profile does not name the root. Among mirrored ranks it is 0, which stands for the first file at any GPU count.
static uint32_t root_of(const Output *output, const Circle *circle) {
    uint32_t first = g_array_index(circle->gpus, uint32_t, 0);
    if (!output->mirrored)
        return first;
    return first == ((Recording *)output->job->recordings->pdata[0])->rank ? 0 : NONE;
}

static cJSON *begin_exchange(const Output *output, Writer *writer, const Work *work) {
    const Exchange *exchange = AT(writer->recording->exchanges, Exchange, work->exchange);
    uint32_t root = root_of(output, exchange->circle);
    bool rooted = exchange->kind == OP_BROADCAST || exchange->kind == OP_REDUCE;
    // A chain whose root may not exist is timed as the ring that moves as much.
    cJSON *record =
        begin_op(output, writer, rooted && root == NONE ? OP_ALL_GATHER : exchange->kind, work->stream, work->issued);
    add_text(record, "comm", exchange->circle->name);
    json_add_integer(record, "bytes", exchange->bytes);
    if (exchange->facts.dtype)
        add_text(record, "dtype", DTYPE_NAMES[exchange->facts.dtype]);
    if (rooted && root != NONE)
        json_add_integer(record, "root", root);
    if (!op_is_collective(exchange->kind))
        json_add_integer(record, "peer", exchange->peer);
    add_time(record, "us", exchange->transfer);
    if (exchange->wait)
        add_time(record, "wait_us", exchange->wait);
    if (exchange->tail)
        add_time(record, "tail_us", exchange->tail);
    return record;
}

static cJSON *begin_work(const Output *output, Writer *writer, const Work *work) {
    static const OpKind kinds[] = {[WORK_KERNEL] = OP_KERNEL, [WORK_MEMCPY] = OP_MEMCPY, [WORK_MEMSET] = OP_MEMSET};
    cJSON *record = begin_op(output, writer, kinds[work->kind], work->stream, work->issued);
    if (work->kind != WORK_KERNEL)
        json_add_integer(record, "bytes", work->bytes);
    if (work->kind == WORK_MEMCPY)
        add_text(record, "direction", DIRECTION_NAMES[work->direction]);
    add_time(record, "us", work->end - work->start);
    return record;
}

// A thread that drives several GPUs groups its NCCL calls.
static void write_work(Output *output, Writer *writer, const Work *work) {
    bool grouped = work->kind == WORK_NCCL && output->job->devices->len;
    if (grouped)
        put(output, begin_op(output, writer, OP_GROUP_START, work->stream, writer->now));
    cJSON *record = (work->kind == WORK_NCCL ? begin_exchange : begin_work)(output, writer, work);
    if (work->delay != output->gap)
        add_time(record, "residual_us", work->delay - output->gap);
    if (work->name)
        add_text(record, "name", job_name(output->job, work->name));
    put(output, record);
    if (grouped)
        put(output, begin_op(output, writer, OP_GROUP_END, work->stream, writer->now));
    if (work->waiters)
        write_record(output, writer, work);
}

// Writes the next op with the waits before it, or the waits after the last. Returns whether there is more.
static bool write_next(Output *output, Writer *writer) {
    const Recording *recording = writer->recording;
    while (writer->dependency < recording->dependencies->len &&
           AT(recording->dependencies, Dependency, writer->dependency)->before == writer->work)
        write_dependency(output, writer, AT(recording->dependencies, Dependency, writer->dependency++));
    if (!writer->left)
        return false;
    write_work(output, writer, &writer->works[--writer->left]);
    writer->work++;
    if (writer->left % OPS_FREED_AT_ONCE == 0)
        writer->works = g_renew(Work, writer->works, writer->left);
    return true;
}

static Writer writer_new(Recording *recording, Nanos origin) {
    uint32_t count = recording->works->len;
    Work *works = g_array_steal(recording->works, NULL);
    for (uint32_t i = 0; i < count / 2; i++) {
        Work first = works[i];
        works[i] = works[count - 1 - i];
        works[count - 1 - i] = first;
    }
    return (Writer){.recording = recording,
                    .works = works,
                    .left = count,
                    .now = origin,
                    .events = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                    .spare = g_array_new(false, false, sizeof(uint32_t))};
}

static cJSON *list_of(const GArray *numbers) {
    return cJSON_CreateIntArray((const int *)numbers->data, (int)numbers->len);
}

static void write_circle(Output *output, const Circle *circle) {
    const GArray *members = circle->team->members;
    cJSON *record = cJSON_CreateObject();
    add_text(record, "op", OP_NAMES[OP_COMM]);
    add_text(record, "comm", circle->name);
    cJSON_AddItemToObject(record, "ranks", list_of(circle->gpus));
    cJSON_AddItemToObject(record, "spans", members ? list_of(members) : cJSON_CreateString("all"));
    put(output, record);
}

// The mean of the short delays, to the nanosecond.
static Nanos usual_gap(const Job *job) {
    Nanos sum = 0, count = 0;
    for (uint32_t i = 0; i < job->recordings->len; i++) {
        const GArray *works = ((Recording *)job->recordings->pdata[i])->works;
        for (const Work *work = AT(works, Work, 0); work < AT(works, Work, works->len); work++) {
            sum += work->delay <= LONGEST_GAP ? work->delay : 0;
            count += work->delay <= LONGEST_GAP;
        }
    }
    return count ? sum / count : 0;
}

// When the first host makes its first call.
static Nanos origin_of(const Job *job) {
    Nanos origin = INT64_MAX;
    for (uint32_t i = 0; i < job->recordings->len; i++)
        origin = MIN(origin, AT(((Recording *)job->recordings->pdata[i])->works, Work, 0)->issued);
    return origin;
}

bool emit_trace(Job *job, const char *title, const char *system, const Sink *sink, GError **error) {
    Output output = {job, sink, usual_gap(job), !header_why_fixed(job), NULL};
    put(&output, header_record(job, title, system, output.gap));
    for (uint32_t i = 0; i < job->circles->len; i++)
        write_circle(&output, job->circles->pdata[i]);
    Nanos origin = origin_of(job);
    g_autofree Writer *writers = g_new(Writer, job->recordings->len);
    Queue turns = {0};
    for (uint32_t i = 0; i < job->recordings->len; i++) {
        writers[i] = writer_new(job->recordings->pdata[i], origin);
        queue_push(&turns, (QueueEntry){0, i, &writers[i]});
    }
    while (!output.error && queue_peek(&turns)) {
        QueueEntry turn = queue_pop(&turns);
        if (write_next(&output, turn.item))
            queue_push(&turns, (QueueEntry){(uint64_t)(((Writer *)turn.item)->now - origin), turn.minor, turn.item});
    }
    queue_clear(&turns);
    for (uint32_t i = 0; i < job->recordings->len; i++) {
        g_hash_table_unref(writers[i].events);
        g_array_unref(writers[i].spare);
        g_free(writers[i].works);
    }
    if (output.error)
        g_propagate_error(error, output.error);
    return !output.error;
}
