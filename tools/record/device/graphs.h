// Graphs as nodes and edges, whether they were captured or built.
#pragma once

#include "events.h"
#include "launches.h"

// cudaGraphNodeType.
typedef enum {
    NODE_KERNEL,
    NODE_MEMCPY,
    NODE_MEMSET,
    NODE_HOST,
    NODE_GRAPH,
    NODE_EMPTY,
    NODE_WAIT,
    NODE_RECORD,
    NODE_ALLOC = 10,
    NODE_FREE,
    NODE_WORDS,
} NodeType;

typedef struct {
    Graph *graph;
    size_t index;
    NodeType type;
    int gpu;
    NodeSet after;
    bool disabled;
    uint64_t group; // the NCCL group whose ops its calls are, or 0
    CallList calls;
    HostFunction host;
    Event *event;
    void *memory;
    Graph *child; // its own
} Node;

struct Graph {
    uint64_t id;
    Node **nodes;
    size_t count;
    // Whether the log has it, just as it is, as the graph `id` of `gpu`.
    bool logged;
    int gpu;
    bool paused;    // it was captured while recording was, so its kernels have no accesses
    Stream **lanes; // the streams that its nodes are written on
    size_t lane_count;
};

void node_set_add(NodeSet *set, size_t index);
void node_set_add_all(NodeSet *set, const NodeSet *more);
void node_set_clear(NodeSet *set);

Graph *graph_new(void);
// The copy is not in the log.
Graph *graph_copy(const Graph *graph);
void graph_free(Graph *graph);
Node *graph_add_node(Graph *graph, NodeType type, int gpu);
// The nodes, each after those that it depends on, or NULL if there is a cycle. The caller frees the array.
Node **graph_sorted(const Graph *graph);

// A cudaGraphExec_t.
typedef struct {
    Graph *graph; // its own
    bool frees_on_launch;
    uint64_t event;    // recorded after each launch
    uint64_t launched; // the graph of the log that its latest launch was of; 0 if that was written out in full
    bool has_launched;
} Executable;
