// CUDA graphs. A capture keeps batches of calls, and each launch queues them anew on streams of its own.
#include "tests/twin/model.h"

static const TwinScope live = {0};

typedef struct Node {
    GPtrArray *batch;
    TwinGraph *graph;     // NULL for a record outside any capture
    struct Node *awaited; // the record of a wait
    bool joined;
} Node;

struct TwinGraph {
    const char *name;
    bool open;
    GPtrArray *nodes;   // Node
    GPtrArray *streams; // TwinStream
    TwinEvent *last_launch;
};

static void join(TwinGraph *graph, TwinStream *stream) {
    stream->capture = graph;
    g_ptr_array_add(graph->streams, stream);
}

void model_begin_capture(TwinModel *m, const TwinCall *call) {
    TwinGraph *graph = model_alloc(m, sizeof *graph);
    *graph = (TwinGraph){model_text(call->json, "graph", NULL), true, model_list(m), model_list(m), NULL};
    join(graph, model_stream(m, live, call));
}

// Walks back from the end of the stream that began the capture.
static bool all_work_is_joined(TwinModel *m, const TwinGraph *graph) {
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    g_hash_table_add(reached, graph->streams->pdata[0]);
    for (guint n = graph->nodes->len; n-- > 0;) {
        Node *node = graph->nodes->pdata[n];
        for (guint i = 0; i < node->batch->len; i++)
            node->joined |= g_hash_table_contains(reached, model_stream(m, live, node->batch->pdata[i]));
        if (!node->joined && !model_is(node->batch->pdata[0], "record wait"))
            return false;
        for (guint i = 0; node->joined && i < node->batch->len; i++)
            g_hash_table_add(reached, model_stream(m, live, node->batch->pdata[i]));
        if (node->joined && node->awaited)
            node->awaited->joined = true;
    }
    return true;
}

void model_end_capture(TwinModel *m, const TwinCall *call) {
    TwinGraph *graph = model_stream(m, live, call)->capture;
    m->result->capture |= !all_work_is_joined(m, graph);
    for (guint i = 0; i < graph->streams->len; i++)
        ((TwinStream *)graph->streams->pdata[i])->capture = NULL;
    graph->open = false;
    *model_slot(m, "graph %d %s", call->gpu, graph->name) = graph;
}

static Node **latest_record(TwinModel *m, const TwinCall *call) {
    return (Node **)model_slot(m, "record %d %s", call->rank, model_text(call->json, "event", NULL));
}

bool model_event_is_captured(TwinModel *m, const TwinCall *call) {
    const Node *record = *latest_record(m, call);
    return record && record->graph && !cJSON_HasObjectItem(call->json, "from");
}

static void capture_wait(TwinModel *m, Node *node, TwinStream *stream) {
    const TwinCall *call = node->batch->pdata[0];
    if (cJSON_HasObjectItem(call->json, "from")) {
        m->result->capture |= stream->capture != NULL;
        return;
    }
    Node *record = *latest_record(m, call);
    if (!record)
        return;
    if (!stream->capture && record->graph && record->graph->open && !g_str_equal(stream->name, "default"))
        join(record->graph, stream);
    if (stream->capture == record->graph)
        node->awaited = record;
    else
        m->result->capture = true;
}

bool model_capture(TwinModel *m, GPtrArray *batch) {
    const TwinCall *call = batch->pdata[0];
    TwinStream *stream = model_stream(m, live, call);
    Node *node = model_alloc(m, sizeof *node);
    node->batch = batch;
    if (model_is(call, "wait"))
        capture_wait(m, node, stream);
    if (model_is(call, "record"))
        *latest_record(m, call) = node;
    for (guint i = 1; i < batch->len; i++)
        m->result->capture |= model_stream(m, live, batch->pdata[i])->capture != stream->capture;
    node->graph = stream->capture;
    if (node->graph)
        g_ptr_array_add(node->graph->nodes, node);
    return node->graph != NULL;
}

void model_launch(TwinModel *m, TwinOp *launch) {
    TwinGraph *graph = *model_slot(m, "graph %d %s", launch->call->gpu, model_text(launch->call->json, "graph", NULL));
    model_edge(m, RULE_RELAUNCH, graph->last_launch, launch->start);
    graph->last_launch = launch->end;
    for (guint i = 0; i < graph->nodes->len; i++) {
        const Node *node = graph->nodes->pdata[i];
        model_enqueue(m, (TwinScope){launch->start->id, launch}, node->batch, launch->start);
    }
}
