// One queue holds the ops that may start and the cursors, each under the site of its next call, so the program is
// read no further than the order needs.
//
// A trace that lists one rank after another would still be read far ahead of what can run. So a cursor with very many
// unfinished ops is parked until they drain or nothing else can go. Its later ops then come later than the strict
// order has them, which no verdict depends on.
//
// Where orderings are imposed on calls, host_order.h makes the calls in place of the cursors.
#include "sim/check/reference.h"

#include "sim/base/queue.h"
#include "sim/check/host_order.h"
#include "sim/order/cycle.h"

enum { UNFINISHED_BUDGET = 1 << 18, LEAST_UNFINISHED_EACH = 1 << 10, MOST_UNFINISHED_BEHIND_FLAGS = 1 << 21 };

struct Reference {
    const Plan *plan;
    Findings *findings;
    Stepper *stepper;
    Graph *graph;
    const Cursors *cursors;
    HostOrder *hosts; // or NULL
    Choices *call_choices;
    Queue queue;
    Node *given;
    bool *parked; // by cursor
    uint32_t parked_count;
    uint64_t most_unfinished; // for one cursor
    bool counted;             // a census has been taken, or would add nothing
    bool over;
};

static void queue_cursor(Reference *reference, uint32_t index) {
    const Cursor *cursor = &reference->cursors->all[index];
    if (cursor->op)
        queue_push(&reference->queue, (QueueEntry){cursor->position, cursor->rank, NULL});
}

Reference *reference_new(const Plan *plan, const StepperOptions *options, Findings *findings, GError **error) {
    Stepper *stepper = stepper_new(plan, options, findings, error);
    if (!stepper)
        return NULL;
    const Cursors *cursors = stepper_cursors(stepper);
    Reference *reference = g_new(Reference, 1);
    *reference = (Reference){.plan = plan,
                             .findings = findings,
                             .stepper = stepper,
                             .graph = stepper_graph(stepper),
                             .cursors = cursors,
                             .parked = g_new0(bool, cursors->count),
                             .most_unfinished = MAX(UNFINISHED_BUDGET / cursors->count, LEAST_UNFINISHED_EACH),
                             .call_choices = options->call_choices,
                             .counted = options->census || options->orderings};
    if (!orders_calls(options->orderings)) {
        for (uint32_t i = 0; i < cursors->count; i++)
            queue_cursor(reference, i);
    } else if (!(reference->hosts = host_order_new(stepper, plan, options->orderings, error))) {
        g_clear_pointer(&reference, reference_free);
    }
    return reference;
}

void reference_free(Reference *reference) {
    if (!reference)
        return;
    host_order_free(reference->hosts);
    stepper_free(reference->stepper);
    queue_clear(&reference->queue);
    g_free(reference->parked);
    g_free(reference);
}

static void unpark(Reference *reference, uint32_t cursor) {
    if (reference->parked[cursor] &&
        cursor_unfinished(reference->cursors, reference->graph, cursor) <= reference->most_unfinished / 2) {
        reference->parked[cursor] = false;
        reference->parked_count--;
        queue_cursor(reference, cursor);
    }
}

// Takes the steps that are no choice, and queues the starts of ops.
static void settle(Reference *reference) {
    Step step;
    while (graph_next_step(reference->graph, &step)) {
        const Site *site = &step.node->site;
        uint32_t rank = site->rank;
        const Thread *thread = step.node->thread;
        if (step.phase == PHASE_START && step.node->role < ROLE_GLUE)
            queue_push(&reference->queue, (QueueEntry){site->position, site_minor(site), step.node});
        else
            stepper_take(reference->stepper, step);
        if (reference->hosts && thread)
            host_order_wake(reference->hosts, thread);
        if (reference->parked_count)
            unpark(reference, cursors_index(reference->cursors, rank));
    }
}

static bool read_call(Reference *reference, uint32_t cursor, GError **error) {
    if (cursor_unfinished(reference->cursors, reference->graph, cursor) > reference->most_unfinished) {
        reference->parked[cursor] = true;
        reference->parked_count++;
        return true;
    }
    if (!stepper_read(reference->stepper, cursor, error))
        return false;
    queue_cursor(reference, cursor);
    return true;
}

static bool take_census(Reference *reference, GError **error) {
    g_autoptr(Reference) census =
        reference_new(reference->plan, &(StepperOptions){.census = true}, reference->findings, error);
    reference->counted = true;
    const Node *node = NULL;
    do {
        if (!census || !reference_next(census, &node, error))
            return false;
    } while (node);
    return true;
}

// Nothing can go. Either the program is done, or it is deadlocked, or a parked cursor holds what the rest waits for.
// A deadlock early in a long program is told without queueing all that follows it: a cycle shows among the nodes that
// there are, and a partner who never comes shows in a census.
static bool stall(Reference *reference, GError **error) {
    bool cycle = reference->graph->unfinished && cycle_report(reference->graph, reference->findings);
    if (!reference->parked_count) {
        reference->over = true;
        return stepper_finish(reference->stepper, error);
    }
    if (!reference->counted) {
        if (!take_census(reference, error))
            return false;
        cycle |= findings_gravest(reference->findings, true) < FINDING_RACE;
    }
    // Whether a flag is ever written cannot be counted, so there the search for that write has to stop somewhere.
    bool hopeless =
        !cycle && reference->plan->has_value_waits && reference->graph->unfinished > MOST_UNFINISHED_BEHIND_FLAGS;
    if (hopeless)
        stepper_give_up(reference->stepper);
    reference->over = cycle || hopeless;
    reference->most_unfinished *= 4;
    for (uint32_t cursor = 0; cursor < reference->cursors->count; cursor++)
        unpark(reference, cursor);
    return true;
}

// An order that cannot be leaves nothing more to try.
static bool let_a_host_call(Reference *reference, GError **error) {
    HostTurn turn = HOST_DONE;
    if (!host_order_call(reference->hosts, &turn, error))
        return false;
    if (turn == HOST_IMPOSSIBLE) {
        g_array_set_size(reference->call_choices->pairs, 0);
        reference->over = true;
    }
    return turn != HOST_DONE || stall(reference, error);
}

bool reference_next(Reference *reference, const Node **node, GError **error) {
    *node = NULL;
    while (!reference->over) {
        if (reference->given)
            stepper_take(reference->stepper, (Step){.node = g_steal_pointer(&reference->given), .phase = PHASE_START});
        settle(reference);
        if (!queue_peek(&reference->queue)) {
            if (!(reference->hosts ? let_a_host_call : stall)(reference, error))
                return false;
            continue;
        }
        QueueEntry next = queue_pop(&reference->queue);
        Node *given = reference->given = next.item;
        if (!given && !read_call(reference, cursors_index(reference->cursors, (uint32_t)next.minor), error))
            return false;
        if (given && (given->footprint || node_has_buffer(given))) {
            *node = given;
            break;
        }
    }
    return true;
}
