// A captured graph is in the log as it was captured. One that is built from nodes is written at its first launch, as a
// capture with a stream for each node and an event for each edge. Graphs last as long as the process.
#include "graphs.h"

#include "copies.h"
#include "ordinals.h"

#include <inttypes.h>

typedef struct {
    size_t index;
    Stream *stream;
    Text calls;
    HostFunction host;
} Node;

typedef struct {
    size_t from, to;
} Edge;

struct Graph {
    uint64_t id;
    Stream *origin; // of a capture that has not ended
    bool captured, written;
    Node **nodes; // a captured graph has only its host functions
    Edge *edges;
    size_t node_count, edge_count;
    Graph *next;
};

static Graph *graphs;

static Graph *graph_new(void) {
    return graphs = duplicate(&(Graph){.id = session_new_id(), .next = graphs}, sizeof(Graph));
}

uint64_t graph_id(const Graph *graph) {
    return graph->id;
}

Graph *graph_capturing(uint64_t id) {
    Graph *graph = graphs;
    while (graph && graph->id != id)
        graph = graph->next;
    return graph && graph->origin ? graph : NULL;
}

static Node *add_node(Graph *graph, Node node) {
    node.index = graph->node_count;
    APPEND(graph->nodes, graph->node_count, duplicate(&node, sizeof node));
    return graph->nodes[node.index];
}

void graph_add_host_function(Graph *graph, HostFunction host) {
    add_node(graph, (Node){.host = host});
}

static Text name_graph(const Graph *graph) {
    Text fields = {0};
    text_add(&fields, ",\"graph\":%" PRIu64, graph->id);
    return fields;
}

static int begin_capture(Stream *stream) {
    if (!stream)
        return fault(INVALID_HANDLE);
    if (!stream->place.id || stream->capture)
        return fault(stream->capture ? ILLEGAL_STATE : CAPTURE_UNSUPPORTED);
    Graph *graph = stream->capture = graph_new();
    graph->origin = stream;
    graph->captured = true;
    graph->written = !call_is_paused();
    TEXT fields = name_graph(graph);
    call_write("capture_begin", &stream->place, NULL, &fields);
    return SUCCESS;
}
STREAM_API(cudaStreamBeginCapture, begin_capture(stream_of(stream)), Handle stream, UNUSED int mode)
STREAM_ALIAS(cuStreamBeginCapture_v2, cudaStreamBeginCapture)

// Work that was not joined is for the check to report.
static int end_capture(Stream *stream, Graph **out) {
    Graph *graph = stream ? stream->capture : NULL;
    if (!graph || graph->origin != stream)
        return fault(ILLEGAL_STATE);
    call_write("capture_end", &stream->place, NULL, NULL);
    for (int gpu = 0; gpu < gpu_count(); gpu++)
        for (Stream *other = streams_of_gpu(gpu); other; other = other->next)
            other->capture = other->capture == graph ? NULL : other->capture;
    graph->origin = NULL;
    if (out)
        *out = graph;
    return SUCCESS;
}
STREAM_API(cudaStreamEndCapture, end_capture(stream_of(stream), graph), Handle stream, Graph **graph)
STREAM_ALIAS(cuStreamEndCapture, cudaStreamEndCapture)

static int describe_capture(const Stream *stream, int *active, uint64_t *id, Graph **graph, void **nodes,
                            size_t *count) {
    if (!stream)
        return fault(INVALID_HANDLE);
    *active = stream->capture != NULL;
    if (id)
        *id = stream->capture ? stream->capture->id : 0;
    if (graph)
        *graph = stream->capture;
    if (nodes)
        *nodes = NULL;
    if (count)
        *count = 0;
    return SUCCESS;
}
#define CAPTURE_INFO describe_capture(stream_of(stream), active, id, graph, nodes, count)
STREAM_API(cudaStreamIsCapturing, describe_capture(stream_of(stream), active, NULL, NULL, NULL, NULL), Handle stream,
           int *active)
STREAM_API(cudaStreamGetCaptureInfo_v2, CAPTURE_INFO, Handle stream, int *active, uint64_t *id, Graph **graph,
           void **nodes, size_t *count)
STREAM_API(cudaStreamGetCaptureInfo_v3, CAPTURE_INFO, Handle stream, int *active, uint64_t *id, Graph **graph,
           void **nodes, UNUSED void **edges, size_t *count)
STREAM_ALIAS(cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v3) // as CUDA 13 has it
STREAM_ALIAS(cuStreamIsCapturing, cudaStreamIsCapturing)
STREAM_ALIAS(cuStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo_v2)
STREAM_ALIAS(cuStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo_v3)

API int cudaThreadExchangeStreamCaptureMode(int *mode) {
    static _Thread_local int current;
    int old = current;
    current = *mode;
    *mode = old;
    return SUCCESS;
}
ALIAS(cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode)

API int cudaGraphCreate(Graph **graph, UNUSED unsigned flags) {
    LOCKED;
    *graph = graph_new();
    return SUCCESS;
}

API int cudaGraphGetNodes(const Graph *graph, Node **nodes, size_t *count) {
    LOCKED;
    if (graph->captured && nodes)
        return session_refuse("cudaGraphGetNodes for a captured graph");
    *count = graph->captured ? 1 : nodes ? MIN(*count, graph->node_count) : graph->node_count;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = graph->nodes[i];
    return SUCCESS;
}

// Until end_node, calls are the node's.
static Stream *begin_node(Node *node) {
    text_clear(&node->calls);
    call_divert(&node->calls);
    return node->stream;
}

static int end_node(int status) {
    call_divert(NULL);
    return status;
}

// cudaKernelNodeParams and cudaMemsetParams.
typedef struct {
    const void *function;
    Dim3 grid, block;
    unsigned shared_bytes;
    void **arguments, **extra;
} KernelNode;

typedef struct {
    Rows rows;
    uint32_t value, element_bytes;
    size_t width, height;
} FillNode;

static int set_kernel(Node *node, const KernelNode *kernel) {
    Launch launch = {kernel->function, kernel->grid, kernel->block, kernel->arguments, kernel->extra, false};
    return end_node(launch_kernel(&launch, begin_node(node)));
}

static int set_host(Node *node, const HostFunction *host) {
    node->host = *host;
    launch_host_function(begin_node(node));
    return end_node(SUCCESS);
}

static Node *new_node(Graph *graph, Node *const *after, size_t count) {
    Node *node = add_node(graph, (Node){.stream = stream_new(current_gpu(), false, 0)});
    for (size_t i = 0; i < count; i++)
        APPEND(graph->edges, graph->edge_count, (Edge){after[i]->index, node->index});
    return node;
}

#define NODE_PARAMETERS Node **out, Graph *graph, Node *const *after, size_t count
#define NODE_API(name, set, ...)                                                                                       \
    API int name(__VA_ARGS__) {                                                                                        \
        LOCKED;                                                                                                        \
        if (graph->captured)                                                                                           \
            return session_refuse(#name " for a captured graph");                                                      \
        Node *node = *out = new_node(graph, after, count);                                                             \
        return set;                                                                                                    \
    }
NODE_API(cudaGraphAddEmptyNode, node ? SUCCESS : INVALID_VALUE, NODE_PARAMETERS)
NODE_API(cudaGraphAddKernelNode, set_kernel(node, kernel), NODE_PARAMETERS, const KernelNode *kernel)
NODE_API(cudaGraphAddHostNode, set_host(node, host), NODE_PARAMETERS, const HostFunction *host)
NODE_API(cudaGraphAddMemcpyNode, end_node(copy_box(box, begin_node(node), false)), NODE_PARAMETERS, const Copy3D *box)
NODE_API(cudaGraphAddMemcpyNode1D, end_node(copy_bytes(to, from, bytes, begin_node(node), false)), NODE_PARAMETERS,
         void *to, const void *from, size_t bytes)
NODE_API(cudaGraphAddMemsetNode,
         end_node(fill_rows(fill->rows, fill->value, fill->element_bytes, fill->width, fill->height, begin_node(node))),
         NODE_PARAMETERS, const FillNode *fill)

// CUDA 12 has the count where CUDA 13 has the edges' data, which is null or an address, and the count after it.
API int cudaGraphAddDependencies(Graph *graph, Node *const *from, Node *const *to, size_t fourth, size_t fifth) {
    LOCKED;
    size_t count = fourth && fourth <= UINT32_MAX / 2 ? fourth : fifth;
    if (fourth && count != fourth)
        return session_refuse("cudaGraphAddDependencies with edge data");
    for (size_t i = 0; from && i < count; i++)
        APPEND(graph->edges, graph->edge_count, (Edge){from[i]->index, to[i]->index});
    return SUCCESS;
}

API int cudaGraphKernelNodeSetParams(Node *node, const KernelNode *kernel) {
    LOCKED;
    return set_kernel(node, kernel);
}

static Graph *copy_graph(Graph *graph) {
    if (graph->captured)
        return graph;
    Graph *copy = graph_new();
    for (size_t i = 0; i < graph->node_count; i++)
        text_append(&add_node(copy, (Node){.stream = graph->nodes[i]->stream, .host = graph->nodes[i]->host})->calls,
                    &graph->nodes[i]->calls);
    for (size_t i = 0; i < graph->edge_count; i++)
        APPEND(copy->edges, copy->edge_count, graph->edges[i]);
    return copy;
}

API int cudaGraphClone(Graph **copy, Graph *graph) {
    LOCKED;
    *copy = copy_graph(graph);
    return SUCCESS;
}

typedef struct {
    Graph *graph;
} Executable;

API int cudaGraphInstantiate(Executable **executable, Graph *graph) {
    LOCKED;
    if (!graph)
        return fault(INVALID_VALUE);
    *executable = duplicate(&(Executable){copy_graph(graph)}, sizeof(Executable));
    return SUCCESS;
}
ALIAS(cudaGraphInstantiateWithFlags, cudaGraphInstantiate)
ALIAS(cuGraphInstantiateWithFlags, cudaGraphInstantiate)
ALIAS(cudaGraphInstantiateWithParams, cudaGraphInstantiate)
ALIAS(cudaGraphInstantiateWithParams_ptsz, cudaGraphInstantiate)

API int cudaGraphExecUpdate(Executable *executable, Graph *graph, int *result) {
    LOCKED;
    executable->graph = copy_graph(graph);
    *result = 0;
    return SUCCESS;
}

API int cudaGraphExecKernelNodeSetParams(Executable *executable, const Node *node, const KernelNode *kernel) {
    LOCKED;
    if (executable->graph->captured || node->index >= executable->graph->node_count)
        return fault(INVALID_VALUE);
    executable->graph->written = false;
    return set_kernel(executable->graph->nodes[node->index], kernel);
}

API int cudaGraphExecDestroy(Executable *executable) {
    free(executable);
    return SUCCESS;
}
ALIAS(cuGraphExecDestroy, cudaGraphExecDestroy)

// The nodes' indices, each after those that it depends on. Returns false if there is a cycle.
static bool sort_nodes(const Graph *graph, size_t *order) {
    size_t *waiting = allocate(graph->node_count * sizeof *waiting), count = 0;
    for (size_t i = 0; i < graph->edge_count; i++)
        waiting[graph->edges[i].to]++;
    for (size_t i = 0; i < graph->node_count; i++)
        if (!waiting[i])
            order[count++] = i;
    for (size_t done = 0; done < count; done++)
        for (size_t i = 0; i < graph->edge_count; i++)
            if (graph->edges[i].from == order[done] && !--waiting[graph->edges[i].to])
                order[count++] = graph->edges[i].to;
    free(waiting);
    return count == graph->node_count;
}

static void write_nodes(Graph *graph, const size_t *order, int gpu) {
    Stream *origin = stream_new(gpu, false, 0);
    TEXT fields = name_graph(graph);
    call_write_unlabelled("capture_begin", &origin->place, &fields);
    for (size_t i = 0; i < graph->node_count; i++) {
        Node *node = graph->nodes[order[i]];
        stream_follow(node->stream, origin);
        for (size_t edge = 0; edge < graph->edge_count; edge++)
            if (graph->edges[edge].to == node->index)
                stream_follow(node->stream, graph->nodes[graph->edges[edge].from]->stream);
        call_replay(&node->calls);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        stream_follow(origin, graph->nodes[i]->stream);
    call_write_unlabelled("capture_end", &origin->place, NULL);
    graph->written = true;
}

static void write_launch(Graph *graph, const size_t *order, Stream *stream) {
    if (!graph->written && !graph->captured)
        write_nodes(graph, order, stream->place.gpu);
    TEXT fields = name_graph(graph);
    if (!graph->written)
        session_gap("a graph that was captured while recording was paused is launched afterwards");
    else if (stream->capture)
        session_gap("a graph is launched into a capture, which a trace cannot say");
    else
        stream_call(stream, "graph_launch", NULL, &fields);
}

static int launch(const Executable *executable, Stream *stream) {
    if (!executable || !stream)
        return fault(INVALID_HANDLE);
    Graph *graph = executable->graph;
    size_t *order = allocate(graph->node_count * sizeof *order);
    bool sorted = sort_nodes(graph, order);
    if (sorted && !call_is_paused())
        write_launch(graph, order, stream);
    for (size_t i = 0; sorted && i < graph->node_count; i++)
        if (graph->nodes[order[i]]->host.function)
            callback_run(stream, graph->nodes[order[i]]->host, NULL);
    free(order);
    return sorted ? SUCCESS : fault(INVALID_VALUE);
}
STREAM_API(cudaGraphLaunch, launch(executable, stream_of(stream)), const Executable *executable, Handle stream)
STREAM_ALIAS(cuGraphLaunch, cudaGraphLaunch)
