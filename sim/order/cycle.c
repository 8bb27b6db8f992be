#include "sim/order/cycle.h"

enum { UNSEEN, ON_PATH, CLEARED };

// A phase of a node on the search's path, and how far its successors have been tried.
typedef struct {
    Step step;
    const Edge *edge;
    uint8_t tried_phase, tried_call;
} Frame;

static Frame frame_of(Step step) {
    const Point *point = step.phase == PHASE_START ? &step.node->start : &step.node->end;
    step.node->marks[step.phase] = ON_PATH;
    return (Frame){step, step.phase == PHASE_CALL ? NULL : point->edges, 0, 0};
}

// The next thing that waits for the frame's step: the node's next phase, its thread's next call, or an edge's end.
static bool next_successor(Frame *frame, Step *next) {
    Node *node = frame->step.node;
    if (frame->edge) {
        *next = (Step){.node = point_node(frame->edge->to), .phase = frame->edge->to->phase};
        frame->edge = frame->edge->next;
        return true;
    }
    if (frame->step.phase != PHASE_END && !frame->tried_phase++) {
        *next = (Step){.node = node, .phase = frame->step.phase + 1};
        return true;
    }
    *next = (Step){.node = node->next_call, .phase = PHASE_CALL};
    bool frees_thread = frame->step.phase == (node->site.on_host ? PHASE_END : PHASE_CALL);
    return frees_thread && node->next_call && !frame->tried_call++;
}

// Depth first from `root`. If it meets its own path, the path is left as exactly that cycle.
static bool search(GArray *path, Step root) {
    Frame frame = frame_of(root);
    g_array_append_val(path, frame);
    while (path->len) {
        Frame *top = &g_array_index(path, Frame, path->len - 1);
        Step next;
        if (!next_successor(top, &next)) {
            top->step.node->marks[top->step.phase] = CLEARED;
            g_array_set_size(path, path->len - 1);
        } else if (next.node->marks[next.phase] == UNSEEN) {
            frame = frame_of(next);
            g_array_append_val(path, frame);
        } else if (next.node->marks[next.phase] == ON_PATH) {
            uint32_t first = 0;
            while (g_array_index(path, Frame, first).step.node != next.node ||
                   g_array_index(path, Frame, first).step.phase != next.phase)
                first++;
            g_array_remove_range(path, 0, first);
            return true;
        }
    }
    return false;
}

static Step step_at(const GArray *path, uint32_t index) {
    return g_array_index(path, Frame, index % path->len).step;
}

// Reads the path backwards, from who waits to what for. Glue, and ops that are only queued between two others, go.
static GArray *links_of(const GArray *path) {
    GArray *links = g_array_new(false, false, sizeof(FindingOp));
    for (uint32_t i = 2 * path->len; i > path->len; i--) {
        Step waiter = step_at(path, i), awaited = step_at(path, i - 1);
        const Node *node = waiter.node;
        bool launch = node->site.op->kind == OP_GRAPH_LAUNCH && node->thread;
        if (node == awaited.node || node->role == ROLE_JOIN_NODE || (node->role == ROLE_GLUE && !launch))
            continue;
        WaitKind wait = waiter.phase == PHASE_CALL ? WAIT_FOR_HOST : WAIT_IN_QUEUE;
        if (waiter.phase == PHASE_END)
            wait = awaited.node->role == ROLE_JOIN_NODE ? WAIT_FOR_PARTNER : WAIT_FOR_EVENT;
        if (wait < WAIT_IN_QUEUE || !links->len || g_array_index(links, FindingOp, links->len - 1).wait != wait)
            g_array_append_vals(links, &(FindingOp){node->site, .wait = wait}, 1);
    }
    return links;
}

// The finding begins at the cycle's earliest op.
static void report(const GArray *path, Findings *findings) {
    g_autoptr(GArray) found = links_of(path);
    const FindingOp *links = (const FindingOp *)found->data;
    uint32_t first = 0;
    for (uint32_t i = 1; i < found->len; i++)
        if (site_before(&links[i].site, &links[first].site))
            first = i;
    Finding *finding = findings_note(findings, FINDING_DEADLOCK, REASON_WAIT_CYCLE, &links[first].site, NULL);
    for (uint32_t i = 0; finding && i < found->len; i++)
        finding_add_op(finding, links[(first + i) % found->len]);
}

bool cycle_report(const Graph *graph, Findings *findings) {
    Node *node = NULL;
    for (size_t at = 0; (node = graph_next_node(graph, &at));) {
        node->marks[PHASE_CALL] = UNSEEN;
        node->marks[PHASE_START] = node->start.done ? CLEARED : UNSEEN;
        node->marks[PHASE_END] = node->end.done ? CLEARED : UNSEEN;
    }
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(Frame));
    for (size_t at = 0; (node = graph_next_node(graph, &at));) {
        if (node->marks[PHASE_END] == UNSEEN && search(path, (Step){.node = node, .phase = PHASE_END})) {
            report(path, findings);
            return true;
        }
    }
    return false;
}
