#include "sim/check/host_order.h"

#include "sim/base/queue.h"

typedef struct {
    GArray *calls; // Site
    uint32_t next;
    const Thread *thread;
    bool queued; // in `free` or `held`
} HostThread;

struct HostOrder {
    Stepper *stepper;
    const GArray *orderings;
    bool *met; // by ordering: its first call has been made
    HostThread *threads;
    uint32_t count;
    Queue free;      // HostThread, by next call
    GPtrArray *held; // HostThread
    bool stuck;      // no thread is free, so the rest of the calls queue up behind those that never return
};

bool orders_calls(const GArray *orderings) {
    for (uint32_t i = 0; orderings && i < orderings->len; i++)
        if (ordering_is_of_calls(&g_array_index(orderings, Ordering, i)))
            return true;
    return false;
}

static const Site *next_call(const HostThread *host) {
    return &g_array_index(host->calls, Site, host->next);
}

void host_order_wake(HostOrder *order, const Thread *thread) {
    HostThread *host = &order->threads[thread->index];
    if (host->queued || (thread->first && !order->stuck) || host->next == host->calls->len)
        return;
    host->queued = true;
    queue_push(&order->free, (QueueEntry){next_call(host)->position, next_call(host)->rank, host});
}

static void wake_all(HostOrder *order) {
    for (uint32_t i = 0; i < order->count; i++)
        host_order_wake(order, order->threads[i].thread);
}

static bool deal_calls(HostOrder *order, const Plan *plan, GError **error) {
    Cursors cursors;
    cursors_init(&cursors, plan);
    bool valid = true;
    for (Cursor *cursor = cursors.all; cursor < cursors.all + cursors.count; cursor++) {
        for (; valid && cursor->op; cursor_advance(&cursors, cursor)) {
            Site site = cursor_site(plan, cursor);
            g_array_append_val(order->threads[plan_thread(plan, site.rank, site.op->thread)].calls, site);
            valid = stepper_foresee(order->stepper, &site, error);
        }
    }
    cursors_clear(&cursors);
    return valid;
}

HostOrder *host_order_new(Stepper *stepper, const Plan *plan, const GArray *orderings, GError **error) {
    HostOrder *order = g_new(HostOrder, 1);
    *order = (HostOrder){stepper,
                         orderings,
                         g_new0(bool, orderings->len),
                         g_new(HostThread, plan->threads->len),
                         plan->threads->len,
                         .held = g_ptr_array_new()};
    for (uint32_t i = 0; i < order->count; i++)
        order->threads[i] = (HostThread){g_array_new(false, false, sizeof(Site)), .thread = stepper_thread(stepper, i)};
    if (!deal_calls(order, plan, error)) {
        host_order_free(order);
        return NULL;
    }
    wake_all(order);
    return order;
}

void host_order_free(HostOrder *order) {
    if (!order)
        return;
    for (uint32_t i = 0; i < order->count; i++)
        g_array_unref(order->threads[i].calls);
    queue_clear(&order->free);
    g_ptr_array_unref(order->held);
    g_free(order->threads);
    g_free(order->met);
    g_free(order);
}

static bool is_held(const HostOrder *order, const Site *call) {
    for (uint32_t i = 0; i < order->orderings->len; i++) {
        const Ordering *ordering = &g_array_index(order->orderings, Ordering, i);
        if (site_same(&ordering->then, call) && !order->met[i] && ordering_is_of_calls(ordering))
            return true;
    }
    return false;
}

static void release_held(HostOrder *order) {
    while (order->held->len) {
        HostThread *host = g_ptr_array_steal_index(order->held, order->held->len - 1);
        host->queued = false;
        host_order_wake(order, host->thread);
    }
}

static void note_made(HostOrder *order, const Site *call) {
    for (uint32_t i = 0; i < order->orderings->len; i++) {
        if (site_same(&g_array_index(order->orderings, Ordering, i).first, call)) {
            order->met[i] = true;
            release_held(order);
        }
    }
}

// No thread is free. Returns whether the run goes on.
static bool unstick(HostOrder *order, HostTurn *turn) {
    uint32_t count = order->orderings->len;
    if (order->held->len && !order->met[count - 1]) {
        *turn = HOST_IMPOSSIBLE;
        return false;
    }
    // The reversal has been made, and a deadlock that it causes must not hide behind an ordering that was only kept.
    for (uint32_t i = 0; i < count; i++)
        order->met[i] = true;
    *turn = HOST_DONE;
    order->stuck = !order->held->len;
    release_held(order);
    wake_all(order);
    return queue_peek(&order->free);
}

bool host_order_call(HostOrder *order, HostTurn *turn, GError **error) {
    while (queue_peek(&order->free) || unstick(order, turn)) {
        HostThread *host = queue_pop(&order->free).item;
        const Site *call = next_call(host);
        if (is_held(order, call)) {
            g_ptr_array_add(order->held, host);
            continue;
        }
        *turn = HOST_CALLED;
        if (!stepper_call(order->stepper, call, error))
            return false;
        host->next++;
        host->queued = false;
        host_order_wake(order, host->thread);
        note_made(order, call);
        break;
    }
    return true;
}
