// Writes a Chakra workload as a trace. Calls cost the host nothing, as in ASTRA-sim; CPU nodes have a thread of their
// own.
#include "sim/import/chakra/chakra.h"

#include "sim/base/idmap.h"
#include "sim/base/text.h"
#include "sim/import/chakra/waits.h"
#include "sim/trace/program.h"

enum { BARRIER_BYTES = 4 };

typedef struct {
    EtJob *job;
    Waits waits;
    Emitter *emitter;
    uint32_t *events; // for each op that is waited for
    GArray *spare;    // events that nobody will wait for again
    uint32_t made;    // events
    IdMap links;      // the pairs of GPUs whose communicator is declared
} Writer;

// Writes a call of the crew in one of its lanes. `clique` is NULL but for a collective.
static void put_call(const Writer *writer, OpRecord record, const Crew *crew, const Clique *clique, uint32_t lane) {
    Words inbox = text_words("from %u", lane - LANE_FIRST_SENDER);
    if (clique && clique->index)
        record.comm = clique->name;
    if (crew->gpus->len < (clique ? clique->gpus->len : writer->job->gpus))
        record.rank = rank_list(crew->gpus);
    record.name = record.name && *record.name ? record.name : NULL;
    record.thread = lane == LANE_CPU ? "cpu" : NULL;
    record.stream = lane >= LANE_FIRST_SENDER ? inbox.text : (const char *[]){"cpu", "compute", "comm"}[lane];
    record.call_us = given(0);
    emit_op(writer->emitter, &record);
}

static void put_waits(Writer *writer, uint32_t turn, const Crew *crew, uint32_t lane) {
    Waits *waits = &writer->waits;
    for (uint32_t i = waits->first[turn]; i < waits->first[turn + 1]; i++) {
        uint32_t op = g_array_index(waits->awaited, uint32_t, i);
        Words event = text_words("e%u", writer->events[op]);
        put_call(writer, (OpRecord){lane == LANE_CPU ? OP_EVENT_SYNC : OP_WAIT, .event = event.text}, crew, NULL, lane);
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
    Words event = text_words("e%u", writer->events[op]);
    put_call(writer, (OpRecord){OP_RECORD, .event = event.text}, crew, NULL, lane);
}

static void put_work(Writer *writer, const Crew *crew, const EtNode *node, TaskKind kind, uint32_t lane) {
    OpRecord record = {kind == TASK_HOST ? OP_HOST : kind == TASK_COPY ? OP_MEMCPY : OP_KERNEL, .name = node->name};
    if (kind == TASK_COPY) {
        record.bytes = given((double)node->tensor_size);
        record.direction = node->type == ET_LOAD ? COPY_TO_DEVICE : COPY_TO_HOST;
    } else if (kind == TASK_KERNEL && !node->us && (node->flops || node->tensor_size)) {
        record.flops = (double)node->flops;
        record.mem_bytes = (double)node->tensor_size;
        record.dtype = DTYPE_BF16;
    } else {
        record.us = given((double)node->us);
    }
    put_call(writer, record, crew, NULL, lane);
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
    static const OpKind kinds[] = {OP_ALL_REDUCE,     OP_REDUCE,    OP_ALL_GATHER, OP_ALL_GATHER,
                                   OP_REDUCE_SCATTER, OP_BROADCAST, OP_ALL_TO_ALL, OP_REDUCE_SCATTER,
                                   OP_REDUCE_SCATTER, OP_ALL_REDUCE};
    const EtNode *node = et_node(crew->graph, turn.node);
    const Clique *clique = writer->job->cliques->pdata[crew->tasks[turn.node].other];
    OpRecord record = {kinds[node->collective], .name = node->name};
    // `comm_size` is the size of the input, and `bytes` that of the larger side.
    bool gathers = node->collective == ET_ALL_GATHER || node->collective == ET_GATHER;
    double bytes = node->collective == ET_BARRIER ? BARRIER_BYTES : (double)node->comm_size;
    record.bytes = given(MIN(bytes * (gathers ? clique->gpus->len : 1), (double)(MAX_BYTES - 1)));
    if (node->collective == ET_BROADCAST || node->collective == ET_REDUCE)
        record.peer = absolute_peer(g_array_index(clique->gpus, uint32_t, 0));
    uint64_t us = clique->partial ? recorded_us(writer, turn.partner) : 0;
    record.us = (OptionalNumber){us > 0, (double)us};
    put_call(writer, record, crew, clique, lane);
}

// One end of a message. Each direction between two GPUs has a communicator, so that nothing else holds a message up.
static void put_end(Writer *writer, OpKind kind, uint32_t gpu, uint32_t peer, bool sending, const EtNode *node,
                    uint32_t lane) {
    uint32_t ends[] = {sending ? gpu : peer, sending ? peer : gpu};
    Words comm = text_words("%u to %u", ends[0], ends[1]);
    if (!idmap_get(&writer->links, id_pair(ends[0], ends[1]))) {
        idmap_put(&writer->links, id_pair(ends[0], ends[1]), writer);
        emit_op(writer->emitter, &(OpRecord){OP_COMM, .comm = comm.text, .ranks = {ends, 2, false}});
    }
    OpRecord record = node ? (OpRecord){kind, node->name, .comm = comm.text, .bytes = given((double)node->comm_size)}
                           : (OpRecord){kind, .flag = "sending"};
    record.peer = absolute_peer(peer);
    put_call(writer, record, writer->job->crews->pdata[writer->job->crew_of[gpu]], NULL, lane);
}

// A send does not wait for its receive node, so the peer takes each message as it is sent, on a stream kept for that.
static void put_message(Writer *writer, uint32_t turn, const Crew *crew, const EtNode *node, uint32_t to,
                        uint32_t lane) {
    uint32_t from = crew_gpu(crew), inbox = LANE_FIRST_SENDER + from;
    put_end(writer, OP_SIGNAL, from, to, true, NULL, lane);
    put_end(writer, OP_SEND, from, to, true, node, lane);
    put_end(writer, OP_WAIT_SIGNAL, to, from, false, NULL, inbox);
    put_end(writer, OP_RECV, to, from, false, node, inbox);
    put_event(writer, 2 * turn + 1, writer->job->crews->pdata[writer->job->crew_of[to]], inbox);
}

// On `world`, where nothing is ever sent.
static void put_hopeless_receive(Writer *writer, const Crew *crew, const EtNode *node, uint32_t from, uint32_t lane) {
    OpRecord record = {OP_RECV, node->name, .peer = absolute_peer(from),
                       .bytes = given((double)MAX(node->comm_size, 1))};
    put_call(writer, record, crew, NULL, lane);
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

static void put_header(Writer *writer) {
    EtJob *job = writer->job;
    et_job_say(job, job->assumptions, "Chakra's dependencies are the only order, and launches are free.");
    for (guint i = 0; i < writer->waits.turns->len; i++)
        explain(job, g_array_index(writer->waits.turns, Turn, i));
    g_autofree char *title = g_utf8_make_valid(*job->files.prefix ? job->files.prefix : "chakra", -1);
    const char *why_fixed =
        "another count needs the Chakra files themselves, with one graph for all ranks, and no groups or sends";
    emit_header(writer->emitter, &(HeaderRecord){.ranks = job->gpus,
                                                 .name = title,
                                                 .incomplete = true,
                                                 .fixed_ranks = {true, why_fixed},
                                                 .assumes = text_list(job->assumptions),
                                                 .warnings = text_list(job->warnings)});
    for (guint i = 1; i < job->cliques->len; i++) {
        const Clique *clique = job->cliques->pdata[i];
        emit_op(writer->emitter, &(OpRecord){OP_COMM, .comm = clique->name, .ranks = rank_list(clique->gpus)});
    }
}

bool chakra_detect(const char *path) {
    return rank_files_exist(path);
}

bool chakra_import(const char *path, const SkewInputOptions *options, Emitter *emitter, GError **error) {
    g_autoptr(EtJob) job = et_job_read(path, options->gpus, error);
    if (!job)
        return false;
    g_autoptr(GArray) spare = g_array_new(false, false, sizeof(uint32_t));
    Writer writer = {.job = job, .emitter = emitter, .spare = spare};
    et_waits_find(&writer.waits, job, order_turns(job));
    const GArray *turns = writer.waits.turns;
    writer.events = g_new0(uint32_t, (size_t)2 * turns->len);
    put_header(&writer);
    for (guint i = 0; i < turns->len; i++)
        if (et_waits_has_op(job, g_array_index(turns, Turn, i)))
            put_turn(&writer, i);
    g_free(writer.events);
    idmap_clear(&writer.links, NULL);
    et_waits_clear(&writer.waits);
    return true;
}
