#include "sim/order/cycle.h"

enum { MOST_ROWS = 12 };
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

typedef enum { FOR_PARTNER, FOR_EVENT, BEHIND, FOR_HOST, WAIT_KINDS } Wait;

// An op of the cycle, and how it waits for the next.
typedef struct {
    const Node *node;
    Wait wait;
} Link;

static Step step_at(const GArray *path, uint32_t index) {
    return g_array_index(path, Frame, index % path->len).step;
}

// Reads the path backwards, from who waits to what for. Glue, and ops that are only queued between two others, go.
static GArray *links_of(const GArray *path) {
    GArray *links = g_array_new(false, false, sizeof(Link));
    for (uint32_t i = 2 * path->len; i > path->len; i--) {
        Step waiter = step_at(path, i), awaited = step_at(path, i - 1);
        const Node *node = waiter.node;
        bool launch = node->site.op->kind == OP_GRAPH_LAUNCH && node->thread;
        if (node == awaited.node || node->role == ROLE_HUB || (node->role == ROLE_GLUE && !launch))
            continue;
        Wait wait = waiter.phase == PHASE_CALL ? FOR_HOST : BEHIND;
        if (waiter.phase == PHASE_END)
            wait = awaited.node->role == ROLE_HUB ? FOR_PARTNER : FOR_EVENT;
        if (wait < BEHIND || !links->len || g_array_index(links, Link, links->len - 1).wait != wait)
            g_array_append_vals(links, &(Link){node, wait}, 1);
    }
    return links;
}

static void describe(const GArray *path, Findings *findings) {
    static const char *const verbs[WAIT_KINDS] = {[FOR_PARTNER] = "waits for its partner",
                                                  [FOR_EVENT] = "waits for",
                                                  [BEHIND] = "is queued behind",
                                                  [FOR_HOST] = "is not issued until after"};
    g_autoptr(GArray) found = links_of(path);
    const Link *links = (const Link *)found->data;
    uint32_t first = 0;
    for (uint32_t i = 1; i < found->len; i++)
        if (site_before(&links[i].node->site, &links[first].node->site))
            first = i;
    Finding *finding = findings_note(findings, FINDING_DEADLOCK, &links[first].node->site, NULL, "a cycle of waits");
    const char *role = "stuck";
    bool messages = false;
    for (uint32_t row = 0; finding && row <= found->len; row++) {
        const Link *link = &links[(first + row) % found->len];
        if (row < MOST_ROWS || row == found->len)
            finding_row(finding, findings->program, role, &link->node->site, true);
        else if (row == MOST_ROWS)
            finding_line(finding, "and so on, through %u more ops", found->len - MOST_ROWS);
        role = verbs[link->wait];
        messages |= link->node->site.op->kind == OP_SEND;
    }
    if (finding)
        finding_line(finding, messages
                                  ? "fix: put the send and the recv in one group, or let one side receive first"
                                  : "fix: issue these ops in one order on every rank, or put them on separate streams");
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
            describe(path, findings);
            return true;
        }
    }
    return false;
}
