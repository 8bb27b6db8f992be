// The structural faults of a random trace. Each comes with near misses, which are no fault.
#include "tests/twin/draft.h"

static void add_fault_in_capture(Draft *d, Place origin, Place side) {
    Place host = draft_on(origin, ON_HOST), any = draft_on(origin, ON_S1 + draft_below(d, 2));
    switch (draft_below(d, 10)) {
    case 0:
        draft_op(d, any, "stream_sync", "");
        break;
    case 1:
        draft_op(d, host, "device_sync", "");
        break;
    case 2:
        draft_op(d, host, "alloc", ",'buf':'scratch','bytes':8,'space':'%s'", draft_pick(d, "device pinned"));
        draft_op(d, host, "free", ",'buf':'scratch'");
        break;
    case 3:
        draft_host_op(d, host, "event_sync", ",'event':'%s'", draft_pick(d, "inside outside"));
        break;
    case 4:
        draft_op(d, any, "wait", ",'event':'%s'", draft_pick(d, "outside never"));
        break;
    case 5:
        draft_op(d, draft_on(origin, ON_DEFAULT), "wait", ",'event':'%s'", draft_pick(d, "inside outside"));
        break;
    case 6:
        draft_op(d, any, "wait", ",'event':'never','from':'+1'");
        break;
    case 7:
        draft_host_op(d, origin, "group_start", "");
        draft_op(d, origin, "all_reduce", ",'bytes':8");
        draft_op(d, side, "all_reduce", ",'bytes':8");
        draft_host_op(d, origin, "group_end", "");
        break;
    case 8:
        draft_op(d, any, "memcpy", ",'src':{'buf':'b0','bytes':1},'dst':{'buf':'%s','bytes':1},'sync':true",
                 draft_pick(d, "a0 p0"));
        break;
    default:
        draft_op(d, side, "kernel", ",'us':1");
    }
}

static void add_capture_fault(Draft *d) {
    Place origin = draft_on(draft_place(d, 1), ON_S1), side = draft_on(origin, ON_S2);
    draft_op(d, side, "record", ",'event':'outside'");
    draft_op(d, origin, "capture_begin", ",'graph':'faulty'");
    draft_op(d, origin, "kernel", ",'us':1");
    draft_op(d, origin, "record", ",'event':'inside'");
    bool forks = draft_chance(d, 50);
    if (forks)
        draft_op(d, side, "wait", ",'event':'inside'");
    if (draft_chance(d, 85))
        add_fault_in_capture(d, origin, side);
    if (forks && draft_chance(d, 50)) {
        draft_op(d, side, "record", ",'event':'rejoin'");
        draft_op(d, origin, "wait", ",'event':'rejoin'");
    }
    draft_op(d, origin, "capture_end", "");
    if (draft_chance(d, 15))
        draft_op(d, side, "wait", ",'event':'inside'");
    if (draft_chance(d, 50))
        draft_op(d, origin, "graph_launch", ",'graph':'faulty'");
}

static const char *nccl_fields(Draft *d) {
    return draft_pick(d, ",'bytes':8 ,'bytes':8 ,'bytes':16 ,'bytes':8,'dtype':'fp16' ,'bytes':8,'dtype':'bf16' "
                         ",'bytes':8,'tag':'x' ,'bytes':8,'tag':'y'");
}

static void add_mismatch(Draft *d) {
    Place at = draft_place(d, 1);
    if (d->ranks <= 6 && draft_may(d, RANDOM_ABSOLUTE, 60)) {
        bool rooted = draft_chance(d, 40);
        for (int rank = 0; rank < d->ranks; rank++) {
            const char *op = rooted ? "reduce" : draft_chance(d, 90) ? "all_reduce" : "all_gather";
            const char *root = rooted ? draft_text(d, ",'root':%d", draft_chance(d, 15) % d->ranks) : "";
            draft_op(d, (Place){rank, at.thread, rank, at.stream, d->ranks}, op, "%s%s", nccl_fields(d), root);
        }
    } else if (draft_chance(d, 25)) {
        draft_op(d, at, "broadcast", ",'bytes':8,'root':'+0'");
    } else {
        draft_host_op(d, at, "group_start", "");
        draft_op(d, at, "send", ",'peer':'+1'%s", nccl_fields(d));
        draft_op(d, at, "recv", ",'peer':'-1'%s", nccl_fields(d));
        draft_host_op(d, at, "group_end", "");
    }
}

// Two communicators in opposite orders, which hangs if they share a stream.
static void add_crossed_collectives(Draft *d) {
    int other_stream = ON_S1 + draft_below(d, 2);
    const char *op = draft_pick(d, "all_reduce broadcast reduce");
    const char *root = g_str_equal(op, "all_reduce") ? "" : ",'root':0";
    for (int rank = 0; rank < d->ranks; rank++) {
        Place at = {rank, 0, rank, ON_S1, d->ranks};
        if (rank == 0)
            draft_op(d, draft_on(at, other_stream), op, ",'bytes':8,'comm':'even'%s", root);
        draft_op(d, at, op, ",'bytes':8%s", root);
        if (rank > 0 && rank % 2 == 0)
            draft_op(d, draft_on(at, other_stream), op, ",'bytes':8,'comm':'even'%s", root);
    }
}

static void add_deadlock(Draft *d) {
    Place first = draft_place(d, draft_may(d, RANDOM_ABSOLUTE, 30) ? d->ranks : 1), second = first;
    second.stream = draft_below(d, STREAM_CHOICES);
    second.thread = draft_may(d, RANDOM_THREADS, 50);
    switch (draft_below(d, d->features & RANDOM_ABSOLUTE ? 6 : 5)) {
    case 0:
        draft_op(d, first, "wait_signal", ",'flag':'stuck','peer':'-1'");
        if (draft_chance(d, 30))
            draft_op(d, first, "stream_sync", "");
        draft_op(d, second, "signal", ",'flag':'stuck','peer':'+1'");
        break;
    case 1:
        draft_host_op(d, first, "await", ",'flag':'stuck','peer':'-1'");
        draft_host_op(d, second, "notify", ",'flag':'stuck','peer':'+1'");
        break;
    case 2:
        draft_op(d, first, "send", ",'bytes':8,'peer':'+1'");
        draft_op(d, second, "recv", ",'bytes':8,'peer':'-1'");
        break;
    case 3:
        draft_host_op(d, first, "barrier", "");
        break;
    case 4:
        draft_op(d, first, "all_reduce", ",'bytes':%d", 64 * d->unit);
        break;
    default:
        add_crossed_collectives(d);
    }
}

void draft_fault(Draft *d) {
    if (draft_may(d, RANDOM_GRAPHS, 40))
        add_capture_fault(d);
    else if (draft_chance(d, 45))
        add_mismatch(d);
    else
        add_deadlock(d);
}
