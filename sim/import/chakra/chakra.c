// Writes a Chakra workload as a trace. Calls cost the host nothing, as in ASTRA-sim; CPU nodes have a thread of their
// own.
#include "sim/import/chakra/chakra.h"

#include "sim/base/idmap.h"
#include "sim/import/chakra/waits.h"
#include "sim/trace/program.h"

enum { BARRIER_BYTES = 4 };

typedef struct {
    EtJob *job;
    Waits waits;
    const Sink *sink;
    GError *error;    // the first; after it nothing is written
    uint32_t *events; // for each op that is waited for
    GArray *spare;    // events that nobody will wait for again
    uint32_t made;    // events
    IdMap links;      // the pairs of GPUs whose communicator is declared
} Writer;

static void put(Writer *writer, cJSON *record) {
    sink_put(writer->sink, record, &writer->error);
}

G_GNUC_PRINTF(3, 4) static void add_text(cJSON *record, const char *key, const char *format, ...) {
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cJSON_AddStringToObject(record, key, text);
}

static cJSON *numbers_json(const GArray *gpus) {
    return cJSON_CreateIntArray((const int *)gpus->data, (int)gpus->len);
}

static void declare(Writer *writer, const char *name, cJSON *gpus) {
    cJSON *record = cJSON_CreateObject();
    cJSON_AddStringToObject(record, "op", "comm");
    cJSON_AddStringToObject(record, "comm", name);
    cJSON_AddItemToObject(record, "ranks", gpus);
    put(writer, record);
}

// `clique` is NULL but for a collective.
static cJSON *new_call(const Writer *writer, const char *op, const Crew *crew, const Clique *clique, uint32_t lane) {
    cJSON *record = cJSON_CreateObject();
    cJSON_AddStringToObject(record, "op", op);
    if (clique && clique->index)
        cJSON_AddStringToObject(record, "comm", clique->name);
    if (crew->gpus->len < (clique ? clique->gpus->len : writer->job->gpus))
        cJSON_AddItemToObject(record, "rank",
                              crew->gpus->len > 1 ? numbers_json(crew->gpus) : cJSON_CreateNumber(crew_gpu(crew)));
    if (lane == LANE_CPU)
        cJSON_AddStringToObject(record, "thread", "cpu");
    if (lane >= LANE_FIRST_SENDER)
        add_text(record, "stream", "from %u", lane - LANE_FIRST_SENDER);
    else
        cJSON_AddStringToObject(record, "stream", (const char *[]){"cpu", "compute", "comm"}[lane]);
    json_add_integer(record, "call_us", 0);
    return record;
}

static void put_waits(Writer *writer, uint32_t turn, const Crew *crew, uint32_t lane) {
    Waits *waits = &writer->waits;
    for (uint32_t i = waits->first[turn]; i < waits->first[turn + 1]; i++) {
        uint32_t op = g_array_index(waits->awaited, uint32_t, i);
        cJSON *record = new_call(writer, lane == LANE_CPU ? "event_sync" : "wait", crew, NULL, lane);
        add_text(record, "event", "e%u", writer->events[op]);
        put(writer, record);
        if (!--waits->waiters[op])
            g_array_append_val(writer->spare, writer->events[op]);
    }
}

// A CPU node's event is recorded on a stream that holds nothing else, so it fires at once.
static void put_event(Writer *writer, uint32_t op, const Crew *crew, uint32_t lane) {
    GArray *spare = writer->spare;
    if (!writer->waits.waiters[op])
        return;
    writer->events[op] = spare->len ? g_array_index(spare, uint32_t, spare->len - 1) : writer->made++;
    g_array_set_size(spare, spare->len - (spare->len > 0));
    cJSON *record = new_call(writer, "record", crew, NULL, lane);
    add_text(record, "event", "e%u", writer->events[op]);
    put(writer, record);
}

static void put_named(Writer *writer, cJSON *record, const EtNode *node) {
    if (node->name && *node->name)
        cJSON_AddStringToObject(record, "name", node->name);
    put(writer, record);
}

static void put_work(Writer *writer, const Crew *crew, const EtNode *node, TaskKind kind, uint32_t lane) {
    cJSON *record = new_call(writer,
                             kind == TASK_HOST   ? "host"
                             : kind == TASK_COPY ? "memcpy"
                                                 : "kernel",
                             crew, NULL, lane);
    if (kind == TASK_COPY) {
        json_add_integer(record, "bytes", node->tensor_size);
        cJSON_AddStringToObject(record, "direction", node->type == ET_LOAD ? "host_to_device" : "device_to_host");
    } else if (kind == TASK_KERNEL && !node->us && (node->flops || node->tensor_size)) {
        cJSON_AddNumberToObject(record, "flops", (double)node->flops);
        json_add_integer(record, "mem_bytes", node->tensor_size);
        cJSON_AddStringToObject(record, "dtype", "bf16");
    } else {
        json_add_integer(record, "us", node->us);
    }
    put_named(writer, record, node);
}

// What the collective took on the rank that waited least, or 0.
static uint64_t recorded_us(const Writer *writer, uint32_t first) {
    const GArray *turns = writer->waits.turns;
    uint64_t us = UINT64_MAX;
    for (uint32_t i = first; i < turns->len && g_array_index(turns, Turn, i).partner == first; i++) {
        Turn turn = g_array_index(turns, Turn, i);
        us = MIN(us, et_node(((Crew *)writer->job->crews->pdata[turn.crew])->graph, turn.node)->us);
    }
    return us;
}

static void put_collective(Writer *writer, Turn turn, const Crew *crew, uint32_t lane) {
    static const char *const ops[] = {"all_reduce", "reduce",     "all_gather",     "all_gather",     "reduce_scatter",
                                      "broadcast",  "all_to_all", "reduce_scatter", "reduce_scatter", "all_reduce"};
    const EtNode *node = et_node(crew->graph, turn.node);
    const Clique *clique = writer->job->cliques->pdata[crew->tasks[turn.node].other];
    cJSON *record = new_call(writer, ops[node->collective], crew, clique, lane);
    // `comm_size` is the size of the input, and `bytes` that of the larger side.
    bool gathers = node->collective == ET_ALL_GATHER || node->collective == ET_GATHER;
    double bytes = node->collective == ET_BARRIER ? BARRIER_BYTES : (double)node->comm_size;
    cJSON_AddNumberToObject(record, "bytes", MIN(bytes * (gathers ? clique->gpus->len : 1), (double)(MAX_BYTES - 1)));
    if (node->collective == ET_BROADCAST || node->collective == ET_REDUCE)
        json_add_integer(record, "root", g_array_index(clique->gpus, uint32_t, 0));
    uint64_t us = clique->partial ? recorded_us(writer, turn.partner) : 0;
    if (us)
        json_add_integer(record, "us", us);
    put_named(writer, record, node);
}

// One end of a message. Each direction between two GPUs has a communicator, so that nothing else holds a message up.
static void put_end(Writer *writer, const char *op, uint32_t gpu, uint32_t peer, bool sending, const EtNode *node,
                    uint32_t lane) {
    uint32_t from = sending ? gpu : peer, to = sending ? peer : gpu;
    char comm[32];
    g_snprintf(comm, sizeof comm, "%u to %u", from, to);
    if (!idmap_get(&writer->links, id_pair(from, to))) {
        idmap_put(&writer->links, id_pair(from, to), writer);
        declare(writer, comm, cJSON_CreateIntArray((int[]){(int)from, (int)to}, 2));
    }
    cJSON *record = new_call(writer, op, writer->job->crews->pdata[writer->job->crew_of[gpu]], NULL, lane);
    json_add_integer(record, "peer", peer);
    if (!node) {
        cJSON_AddStringToObject(record, "flag", "sending");
        put(writer, record);
        return;
    }
    cJSON_AddStringToObject(record, "comm", comm);
    json_add_integer(record, "bytes", node->comm_size);
    put_named(writer, record, node);
}

// A send does not wait for its receive node, so the peer takes each message as it is sent, on a stream kept for that.
static void put_message(Writer *writer, uint32_t turn, const Crew *crew, const EtNode *node, uint32_t to,
                        uint32_t lane) {
    uint32_t from = crew_gpu(crew), inbox = LANE_FIRST_SENDER + from;
    put_end(writer, "signal", from, to, true, NULL, lane);
    put_end(writer, "send", from, to, true, node, lane);
    put_end(writer, "wait_signal", to, from, false, NULL, inbox);
    put_end(writer, "recv", to, from, false, node, inbox);
    put_event(writer, 2 * turn + 1, writer->job->crews->pdata[writer->job->crew_of[to]], inbox);
}

// On `world`, where nothing is ever sent.
static void put_hopeless_receive(Writer *writer, const Crew *crew, const EtNode *node, uint32_t from, uint32_t lane) {
    cJSON *record = new_call(writer, "recv", crew, NULL, lane);
    json_add_integer(record, "peer", from);
    json_add_integer(record, "bytes", MAX(node->comm_size, 1));
    put_named(writer, record, node);
}

static void put_turn(Writer *writer, uint32_t index) {
    Turn turn = g_array_index(writer->waits.turns, Turn, index);
    const Crew *crew = writer->job->crews->pdata[turn.crew];
    const EtNode *node = et_node(crew->graph, turn.node);
    Task task = crew->tasks[turn.node];
    uint32_t lane = et_waits_lane(&writer->waits, writer->job, 2 * index);
    put_waits(writer, index, crew, lane);
    if (task.kind == TASK_COLLECTIVE)
        put_collective(writer, turn, crew, lane);
    else if (task.kind == TASK_SEND)
        put_message(writer, index, crew, node, task.other, lane);
    else if (task.kind == TASK_RECEIVE)
        put_hopeless_receive(writer, crew, node, task.other, lane);
    else
        put_work(writer, crew, node, task.kind, lane);
    put_event(writer, 2 * index, crew, lane);
}

static void explain(EtJob *job, Turn turn) {
    const Crew *crew = job->crews->pdata[turn.crew];
    const EtNode *node = et_node(crew->graph, turn.node);
    Task task = crew->tasks[turn.node];
    if (task.kind == TASK_KERNEL && !node->us && node->flops)
        et_job_say(job, job->assumptions, "`num_ops` counts bf16 operations.");
    if (task.kind == TASK_COPY)
        et_job_say(job, job->assumptions, "Remote memory is the host's.");
    if (task.kind == TASK_RECEIVE && turn.partner == NO_TURN)
        et_job_say(job, job->warnings,
                   "%s: node %" G_GUINT64_FORMAT " waits for ever for %" G_GUINT64_FORMAT
                   " bytes with tag %" G_GUINT64_FORMAT " from rank %" G_GUINT64_FORMAT
                   "; a send must have the same size and tag, and not wait for it",
                   crew->graph->path, node->id, node->comm_size, node->tag, node->source);
    if (task.kind != TASK_COLLECTIVE)
        return;
    if (node->collective == ET_GATHER || node->collective == ET_SCATTER)
        et_job_say(job, job->assumptions, "A gather is timed as an all-gather, and a scatter as a reduce-scatter.");
    if (((Clique *)job->cliques->pdata[task.other])->partial)
        et_job_say(job, job->warnings,
                   "%s: the files of some partners of node %" G_GUINT64_FORMAT
                   " are not given, so such collectives take "
                   "their recorded time, if they have one; name the folder of all ranks, or give --gpus",
                   crew->graph->path, node->id);
}

static cJSON *sentences_json(const GPtrArray *sentences) {
    return sentences->len ? cJSON_CreateStringArray((const char *const *)sentences->pdata, (int)sentences->len)
                          : cJSON_CreateArray();
}

static void put_header(Writer *writer) {
    EtJob *job = writer->job;
    et_job_say(job, job->assumptions, "Chakra's dependencies are the only order, and launches are free.");
    for (guint i = 0; i < writer->waits.turns->len; i++)
        explain(job, g_array_index(writer->waits.turns, Turn, i));
    g_autofree char *title = g_utf8_make_valid(*job->files.prefix ? job->files.prefix : "chakra", -1);
    cJSON *header = cJSON_CreateObject();
    json_add_integer(header, "skew", TRACE_VERSION);
    json_add_integer(header, "ranks", job->gpus);
    cJSON_AddStringToObject(header, "name", title);
    cJSON_AddFalseToObject(header, "complete");
    cJSON_AddStringToObject(
        header, "fixed_ranks",
        "another count needs the Chakra files themselves, with one graph for all ranks, and no groups or sends");
    cJSON_AddItemToObject(header, "assumes", sentences_json(job->assumptions));
    cJSON_AddItemToObject(header, "warnings", sentences_json(job->warnings));
    put(writer, header);
    for (guint i = 1; i < job->cliques->len; i++) {
        const Clique *clique = job->cliques->pdata[i];
        declare(writer, clique->name, numbers_json(clique->gpus));
    }
}

bool chakra_detect(const char *path) {
    return rank_files_exist(path);
}

bool chakra_import(const char *path, const SkewInputOptions *options, const Sink *sink, GError **error) {
    g_autoptr(EtJob) job = et_job_read(path, options->gpus, error);
    if (!job)
        return false;
    g_autoptr(GArray) spare = g_array_new(false, false, sizeof(uint32_t));
    Writer writer = {.job = job, .sink = sink, .spare = spare};
    et_waits_find(&writer.waits, job, order_turns(job));
    const GArray *turns = writer.waits.turns;
    writer.events = g_new0(uint32_t, (size_t)2 * turns->len);
    put_header(&writer);
    for (guint i = 0; i < turns->len && !writer.error; i++)
        if (et_waits_has_op(job, g_array_index(turns, Turn, i)))
            put_turn(&writer, i);
    g_free(writer.events);
    idmap_clear(&writer.links, NULL);
    et_waits_clear(&writer.waits);
    if (writer.error)
        g_propagate_error(error, writer.error);
    return !writer.error;
}
