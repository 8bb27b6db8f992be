// An op waits for at most the latest op of each other stream, and not if its own stream has waited that far already.
#include "sim/import/chakra/waits.h"

#include "sim/base/idmap.h"

typedef struct {
    Waits *waits;
    const EtJob *job;
    uint32_t **turn_of; // for each rank class and node
    uint32_t *latest;   // for each stream, the op that the turn at hand needs, plus 1
    GArray *streams;    // those that are set
    IdMap passed;       // a rank class and two streams -> the op of the second that the first has waited for, plus 1
} Finder;

static const RankClass *rank_class_of(const EtJob *job, ScheduledNode turn) {
    return job->rank_classes->pdata[turn.rank_class];
}

bool et_waits_has_op(const EtJob *job, ScheduledNode turn) {
    TaskKind kind = rank_class_of(job, turn)->tasks[turn.node].kind;
    return kind != TASK_NOTHING && (kind != TASK_RECEIVE || turn.partner == NO_TURN);
}

uint32_t et_waits_stream(const Waits *waits, const EtJob *job, uint32_t op) {
    ScheduledNode turn = g_array_index(waits->turns, ScheduledNode, op / 2);
    TaskKind kind = rank_class_of(job, turn)->tasks[turn.node].kind;
    if (op % 2)
        return STREAM_FIRST_SENDER + rank_class_gpu(rank_class_of(job, turn));
    return kind == TASK_HOST                                       ? STREAM_CPU
           : kind == TASK_KERNEL || waits->serial[turn.rank_class] ? STREAM_COMPUTE
                                                                   : STREAM_COMM;
}

static bool depends_on(const EtGraph *graph, uint32_t node, uint32_t other) {
    for (uint32_t i = graph->before.first[node]; i < graph->before.first[node + 1]; i++)
        if (graph->before.nodes[i] == other)
            return true;
    return false;
}

static void find_serial(Waits *waits, const EtJob *job) {
    g_autofree uint32_t *last = g_new0(uint32_t, job->rank_classes->len); // its latest node on the GPU, plus 1
    for (guint i = 0; i < job->rank_classes->len; i++)
        waits->serial[i] = true;
    for (guint i = 0; i < waits->turns->len; i++) {
        ScheduledNode turn = g_array_index(waits->turns, ScheduledNode, i);
        const RankClass *rank_class = rank_class_of(job, turn);
        TaskKind kind = rank_class->tasks[turn.node].kind;
        if (kind == TASK_HOST || !et_waits_has_op(job, turn))
            continue;
        uint32_t previous = last[turn.rank_class] - 1;
        if (last[turn.rank_class] && (kind == TASK_KERNEL) != (rank_class->tasks[previous].kind == TASK_KERNEL))
            waits->serial[turn.rank_class] &= depends_on(rank_class->graph, turn.node, previous);
        last[turn.rank_class] = turn.node + 1;
    }
}

static void need(Finder *finder, uint32_t op) {
    uint32_t stream = et_waits_stream(finder->waits, finder->job, op);
    if (!finder->latest[stream])
        g_array_append_val(finder->streams, stream);
    finder->latest[stream] = MAX(finder->latest[stream], op + 1);
}

static void gather(Finder *finder, ScheduledNode turn) {
    const Waits *waits = finder->waits;
    const RankClass *rank_class = rank_class_of(finder->job, turn);
    const EtLists *before = &rank_class->graph->before;
    for (uint32_t i = before->first[turn.node]; i < before->first[turn.node + 1]; i++) {
        uint32_t other = finder->turn_of[turn.rank_class][before->nodes[i]];
        if (et_waits_has_op(finder->job, g_array_index(waits->turns, ScheduledNode, other)))
            need(finder, 2 * other);
        else
            for (uint32_t j = waits->first[other]; j < waits->first[other + 1]; j++)
                need(finder, g_array_index(waits->awaited, uint32_t, j));
    }
    if (rank_class->tasks[turn.node].kind == TASK_RECEIVE && turn.partner != NO_TURN)
        need(finder, 2 * turn.partner + 1);
}

static void find_awaited(Finder *finder, uint32_t index) {
    Waits *waits = finder->waits;
    ScheduledNode turn = g_array_index(waits->turns, ScheduledNode, index);
    finder->turn_of[turn.rank_class][turn.node] = index;
    gather(finder, turn);
    uint32_t own = et_waits_stream(waits, finder->job, 2 * index);
    for (guint i = 0; i < finder->streams->len; i++) {
        uint32_t stream = g_array_index(finder->streams, uint32_t, i), op = finder->latest[stream] - 1;
        finder->latest[stream] = 0;
        if (et_waits_has_op(finder->job, turn)) {
            uint64_t key = id_pair(turn.rank_class * STREAM_FIRST_SENDER + own, stream);
            if (stream == own || GPOINTER_TO_UINT(idmap_get(&finder->passed, key)) > op)
                continue;
            idmap_put(&finder->passed, key, GUINT_TO_POINTER(op + 1));
            waits->waiters[op]++;
        }
        g_array_append_val(waits->awaited, op);
    }
    g_array_set_size(finder->streams, 0);
    waits->first[index + 1] = waits->awaited->len;
}

void et_waits_find(Waits *waits, const EtJob *job, GArray *turns) {
    *waits = (Waits){turns, g_new(bool, job->rank_classes->len), g_new0(uint32_t, turns->len + 1),
                     g_array_new(false, false, sizeof(uint32_t)), g_new0(uint32_t, (size_t)2 * turns->len)};
    find_serial(waits, job);
    g_autoptr(GPtrArray) turn_of = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < job->rank_classes->len; i++)
        g_ptr_array_add(turn_of, g_new0(uint32_t, ((RankClass *)job->rank_classes->pdata[i])->graph->nodes->len));
    g_autofree uint32_t *latest = g_new0(uint32_t, STREAM_FIRST_SENDER + job->gpus);
    g_autoptr(GArray) streams = g_array_new(false, false, sizeof(uint32_t));
    Finder finder = {waits, job, (uint32_t **)turn_of->pdata, latest, streams, {0}};
    for (guint i = 0; i < turns->len; i++)
        find_awaited(&finder, i);
    idmap_clear(&finder.passed, NULL);
}

void et_waits_clear(Waits *waits) {
    g_array_unref(waits->turns);
    g_array_unref(waits->awaited);
    g_free(waits->serial);
    g_free(waits->first);
    g_free(waits->waiters);
}
