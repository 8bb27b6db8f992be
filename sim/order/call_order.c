// Finds the calls whose order a recording only happened to see. Two threads of a rank that no `notify` and `await`
// order can make their calls either way round, and that matters if they use one communicator, or if one records an
// event that the other records or waits for. Each such pair is a choice, which the checker tries reversed.
//
// Order that passes through a GPU or another rank is not followed here. The reversal then turns out to be impossible.
#include "sim/order/state.h"

enum { MOST_CHOICES = 4096 };

typedef struct {
    Site call; // `op` is NULL for none
    Epoch made;
} Use;

// An event, or one GPU's part in a communicator.
typedef struct {
    Use change;
    GArray *looks; // Use: each thread's latest since that change; or NULL
} Shared;

// The notifies that no await has taken, or else the awaits that are ahead of them.
typedef struct {
    GQueue notifies; // Clock *
    GQueue awaits;   // Caller *
} Flag;

typedef struct {
    Chain chain;
    Clock *clock;
} Caller;

typedef struct CallOrder {
    Caller *callers; // by thread
    uint32_t count;
    IdMap events, comms, flags;
    Site call; // the latest
    Caller *caller;
} CallOrder;

CallOrder *call_order_new(const Stepper *stepper) {
    const GArray *threads = stepper->plan->threads;
    bool several = false;
    for (uint32_t i = 1; stepper->options.call_choices && stepper->program->observed_order && i < threads->len; i++)
        several |= g_array_index(threads, PlannedThread, i).rank == g_array_index(threads, PlannedThread, i - 1).rank;
    if (!several)
        return NULL;
    CallOrder *order = g_new(CallOrder, 1);
    *order = (CallOrder){.callers = g_new0(Caller, threads->len), .count = threads->len};
    for (uint32_t i = 0; i < threads->len; i++)
        order->callers[i].chain.key = i;
    return order;
}

static bool is_listed(const GArray *orderings, const Ordering *pair) {
    for (uint32_t i = orderings ? orderings->len : 0; i--;) {
        const Ordering *listed = &g_array_index(orderings, Ordering, i);
        if (site_same(&listed->first, &pair->first) && site_same(&listed->then, &pair->then))
            return true;
    }
    return false;
}

// Returns whether the latest call could have gone before this one.
static bool note_if_unordered(Stepper *stepper, const Use *earlier) {
    const CallOrder *order = stepper->call_order;
    if (!earlier->call.op || earlier->call.rank != order->call.rank || earlier->made.chain == &order->caller->chain ||
        clock_order(order->caller->clock, earlier->made) == ORDER_CERTAIN)
        return false;
    Choices *choices = stepper->options.call_choices;
    Ordering pair = {earlier->call, order->call};
    if (choices->pairs->len >= MOST_CHOICES)
        choices->lost = true;
    else if (!is_listed(stepper->options.orderings, &pair) && !is_listed(choices->pairs, &pair))
        g_array_append_val(choices->pairs, pair);
    return true;
}

static Use latest_use(const CallOrder *order) {
    return (Use){order->call, chain_next(&order->caller->chain)};
}

static void note_look(Stepper *stepper, Shared *shared) {
    note_if_unordered(stepper, &shared->change);
    Use use = latest_use(stepper->call_order);
    shared->looks = shared->looks ? shared->looks : g_array_new(false, false, sizeof(Use));
    uint32_t count = shared->looks->len;
    if (count && g_array_index(shared->looks, Use, count - 1).made.chain == use.made.chain)
        g_array_set_size(shared->looks, count - 1);
    g_array_append_val(shared->looks, use);
}

// Returns whether it could have gone before the previous change.
static bool note_change(Stepper *stepper, Shared *shared) {
    bool unordered = note_if_unordered(stepper, &shared->change);
    for (uint32_t i = 0; shared->looks && i < shared->looks->len; i++)
        note_if_unordered(stepper, &g_array_index(shared->looks, Use, i));
    g_clear_pointer(&shared->looks, g_array_unref);
    shared->change = latest_use(stepper->call_order);
    return unordered;
}

static void hand_over(Flag *flag, Caller *caller, bool notifies) {
    if (notifies) {
        clock_advance(&caller->clock, chain_next(&caller->chain));
        g_queue_push_tail(&flag->notifies, clock_ref(caller->clock));
    } else {
        g_queue_push_tail(&flag->awaits, caller);
    }
    if (flag->notifies.length && flag->awaits.length) {
        Clock *clock = g_queue_pop_head(&flag->notifies);
        clock_join(&((Caller *)g_queue_pop_head(&flag->awaits))->clock, clock);
        clock_unref(clock);
    }
}

static Shared *comm_of(CallOrder *order, const Site *site) {
    return idmap_ensure(&order->comms, id_pair(site->op->comm, site->gpu), sizeof(Shared));
}

void call_order_note(Stepper *stepper, const Call *call) {
    CallOrder *order = stepper->call_order;
    const Op *op = call->site.op;
    uint64_t key = id_pair(op->object, call->site.rank);
    order->call = call->site;
    order->caller = &order->callers[call->thread->index];
    if (op->kind == OP_RECORD)
        note_change(stepper, idmap_ensure(&order->events, key, sizeof(Shared)));
    else if ((op->kind == OP_WAIT || op->kind == OP_EVENT_SYNC) && !op->has_from)
        note_look(stepper, idmap_ensure(&order->events, key, sizeof(Shared)));
    else if (op->kind == OP_DEVICE_SYNC && op->comm_only)
        note_look(stepper, comm_of(order, &call->site));
    else if ((op->kind == OP_NOTIFY || op->kind == OP_AWAIT) &&
             plan_resolve(stepper->plan, op->peer, call->site.rank) == call->site.rank)
        hand_over(idmap_ensure(&order->flags, key, sizeof(Flag)), order->caller, op->kind == OP_NOTIFY);
}

void call_order_note_nccl(Stepper *stepper, const Site *site) {
    Shared *comm = comm_of(stepper->call_order, site);
    Site previous = comm->change.call;
    if (!note_change(stepper, comm) || stepper->options.checked || plan_comm_size(stepper->plan, site->op->comm) == 1)
        return;
    Site call = stepper->call_order->call;
    previous.on_host = call.on_host = true;
    Finding *warning =
        findings_note(stepper->findings, WARNING_THREAD_ORDER, REASON_THREADS_SHARE_COMM, &previous, &call);
    if (warning)
        finding_add_op(warning, (FindingOp){.site = *site});
}

static void shared_free(void *shared) {
    g_clear_pointer(&((Shared *)shared)->looks, g_array_unref);
    g_free(shared);
}

static void drop_clock(void *clock) {
    clock_unref(clock);
}

static void flag_free(void *flag) {
    g_queue_clear_full(&((Flag *)flag)->notifies, drop_clock);
    g_queue_clear(&((Flag *)flag)->awaits);
    g_free(flag);
}

void call_order_free(CallOrder *order) {
    if (!order)
        return;
    for (uint32_t i = 0; i < order->count; i++)
        clock_unref(order->callers[i].clock);
    idmap_clear(&order->events, shared_free);
    idmap_clear(&order->comms, shared_free);
    idmap_clear(&order->flags, flag_free);
    g_free(order->callers);
    g_free(order);
}
