// The synchronisation of a random trace. A hop takes a baton some of the way to a place, by one rule of the format, or
// returns false and writes nothing if that rule cannot help.
#include "tests/twin/draft.h"

static bool on_streams(Place from, Place to) {
    return from.stream != ON_HOST && to.stream != ON_HOST;
}

// Where the waiting half of a hop goes.
static Place waiter(Draft *d, Place to) {
    if (draft_slips(d))
        to.stream = draft_below(d, STREAM_CHOICES);
    return to;
}

// `peer`, which an op may leave out if it is its own.
static const char *peer(Draft *d, Place at, int own, int other) {
    return own == other && draft_chance(d, 70) ? "" : draft_text(d, ",'peer':%s", draft_number(d, at, own, other));
}

static void add_notify(Draft *d, Place from, Place to) {
    const char *flag = draft_pick(d, "n1 n2");
    draft_host_op(d, from, "notify", ",'flag':'%s'%s", flag, peer(d, from, from.rank, to.rank));
    draft_host_op(d, to, "await", ",'flag':'%s'%s", flag, peer(d, to, to.rank, from.rank));
}

static bool by_line_order(Draft *d, Place *at, Place to) {
    bool legacy = d->blocking && MIN(at->stream, to.stream) == ON_DEFAULT && MAX(at->stream, to.stream) >= ON_B1;
    if (!on_streams(*at, to) || at->gpu != to.gpu || (at->stream != to.stream && !legacy))
        return false;
    *at = to;
    return true;
}

static bool by_launch(Draft *d, Place *at, Place to) {
    if (at->stream != ON_HOST)
        return false;
    if (at->rank != to.rank || at->thread != to.thread) {
        if (at->thread == to.thread && draft_chance(d, 40))
            draft_host_op(d, draft_everywhere(to), "barrier", "");
        else if (!draft_slips(d))
            add_notify(d, *at, to);
    }
    *at = to;
    return true;
}

static bool by_host_sync(Draft *d, Place *at, Place to) {
    if (at->stream == ON_HOST || (to.stream != ON_HOST && draft_chance(d, 40)))
        return false;
    Place host = draft_on(*at, ON_HOST), stream = waiter(d, *at);
    if (draft_chance(d, 35)) {
        bool through_default = d->blocking && stream.stream >= ON_B1 && draft_chance(d, 50);
        draft_op(d, through_default ? draft_on(stream, ON_DEFAULT) : stream, "stream_sync", "");
    } else if (draft_chance(d, 50)) {
        draft_op(d, stream, "record", ",'event':'e1'");
        draft_host_op(d, host, "event_sync", ",'event':'e1'");
    } else if (draft_may(d, RANDOM_LIFETIMES, 40)) {
        draft_op(d, draft_slips(d) ? stream : host, "alloc", ",'buf':'scratch','bytes':8");
        draft_op(d, host, "free", ",'buf':'scratch'");
    } else {
        draft_op(d, host, "device_sync", "");
    }
    *at = host;
    return true;
}

static bool by_event(Draft *d, Place *at, Place to) {
    if (!on_streams(*at, to) || at->rank != to.rank)
        return false;
    const char *event = draft_pick(d, "e1 e2");
    if (!draft_slips(d))
        draft_op(d, *at, "record", ",'event':'%s'", event);
    draft_op(d, waiter(d, to), "wait", ",'event':'%s'", event);
    *at = to;
    return true;
}

static bool by_peer_event(Draft *d, Place *at, Place to) {
    if (at->stream == ON_HOST || at->rank == to.rank)
        return false;
    // Such an event must keep to one stream, so it is named after it.
    const char *event = draft_text(d, "%s%+d", draft_stream_name(at->stream), at->gpu - at->rank);
    bool late = draft_slips(d);
    if (!late)
        draft_op(d, *at, "record", ",'event':'%s'", event);
    if (at->thread == to.thread && draft_chance(d, 40))
        draft_host_op(d, draft_everywhere(to), "barrier", "");
    else
        add_notify(d, *at, to);
    if (late || draft_chance(d, 15))
        draft_op(d, *at, "record", ",'event':'%s'", event);
    const char *fields = draft_text(d, ",'event':'%s','from':%s", event, draft_number(d, to, to.rank, at->rank));
    if (to.stream == ON_HOST || draft_chance(d, 25))
        draft_host_op(d, to, "event_sync", "%s", fields);
    else
        draft_op(d, to, "wait", "%s", fields);
    *at = to;
    return true;
}

static bool by_signal(Draft *d, Place *at, Place to) {
    if (!on_streams(*at, to))
        return false;
    const char *flag = draft_pick(d, "f1 f2");
    draft_op(d, *at, "signal", ",'flag':'%s'%s", flag, peer(d, *at, at->gpu, to.gpu));
    Place wait_at = waiter(d, to);
    draft_op(d, wait_at, "wait_signal", ",'flag':'%s'%s", flag, peer(d, to, to.gpu, at->gpu));
    *at = to;
    return true;
}

static bool take_values(Draft *d, Place at, int ops) {
    int cost = ops * d->iterations * d->ranks / at.period;
    if (cost > d->values_left)
        return false;
    d->values_left -= cost;
    return true;
}

static bool by_value(Draft *d, Place *at, Place to) {
    if (!on_streams(*at, to) || !take_values(d, to, 2))
        return false;
    const char *flag = draft_pick(d, "u1 u1 u2");
    int value = ++d->serial;
    draft_op(d, *at, "write_value", ",'flag':'%s','value':%d%s", flag, value, peer(d, *at, at->gpu, to.gpu));
    const char *cmp = draft_pick(d, "  ,'cmp':'>=' ,'cmp':'=='");
    draft_op(d, to, "wait_value", ",'flag':'%s','value':%d%s", flag, draft_slips(d) ? value - 1 : value, cmp);
    // In a loop the word must be cleared, or the next round passes at once.
    if (d->iterations > 1 && !draft_slips(d) && take_values(d, to, 1))
        draft_op(d, to, "write_value", ",'flag':'%s','value':0", flag);
    *at = to;
    return true;
}

static bool by_message(Draft *d, Place *at, Place to) {
    if (!on_streams(*at, to) || at->gpu == to.gpu)
        return false;
    // Where senders also receive, only a group keeps them from blocking each other.
    bool grouped = at->period < d->ranks || !(d->features & RANDOM_ABSOLUTE);
    if (grouped) {
        to = (Place){to.gpu - (at->gpu - at->rank), at->thread, to.gpu, to.stream, to.period};
        if (d->features & RANDOM_ABSOLUTE)
            to.rank = (to.rank + d->ranks) % d->ranks;
        draft_host_op(d, draft_everywhere(*at), "group_start", "");
    }
    bool backwards = draft_slips(d);
    draft_op(d, *at, backwards ? "recv" : "send", ",'bytes':%d,'peer':%s", d->unit,
             draft_number(d, *at, at->gpu, to.gpu));
    draft_op(d, to, backwards ? "send" : "recv", ",'bytes':%d,'peer':%s", d->unit,
             draft_number(d, to, to.gpu, at->gpu));
    if (grouped)
        draft_host_op(d, draft_everywhere(*at), "group_end", "");
    *at = to;
    return true;
}

static bool by_collective(Draft *d, Place *at, Place to) {
    if (at->stream == ON_HOST || at->gpu != at->rank)
        return false;
    bool alone = at->period == d->ranks && d->features & RANDOM_ABSOLUTE;
    const char *op = draft_pick(d, "all_reduce all_gather reduce_scatter all_to_all");
    const char *fields = draft_text(d, ",'bytes':%d", draft_slips(d) ? 0 : 64 * d->unit);
    if (alone && draft_chance(d, 50)) {
        bool outward = draft_chance(d, 50);
        op = outward ? "broadcast" : "reduce";
        fields = draft_text(d, "%s,'root':%d", fields, outward != draft_slips(d) ? at->gpu : to.gpu);
    }
    Place all = draft_everywhere(*at);
    if (alone && d->some >> at->gpu & 1 && d->some >> to.gpu & 1) {
        draft_op(d, all, op, "%s,'comm':'some'", fields);
    } else if (alone && at->gpu % 2 == to.gpu % 2) {
        draft_op(d, all, op, "%s,'comm':'%s'", fields, at->gpu % 2 ? "odd" : "even");
    } else if (!alone && d->ranks % 2 == 0 && at->gpu % 2 == to.gpu % 2 && draft_may(d, RANDOM_ABSOLUTE, 70)) {
        draft_op(d, all, op, "%s,'comm':'even'", fields);
        draft_op(d, all, op, "%s,'comm':'odd'", fields);
    } else {
        draft_op(d, all, op, "%s", fields);
        // A communicator's next op comes after this one, on whichever stream.
        if (to.stream != ON_HOST && draft_chance(d, 40)) {
            at->stream = to.stream;
            draft_op(d, draft_everywhere(*at), "all_reduce", ",'bytes':%d", d->unit);
        }
    }
    at->rank = at->gpu = to.gpu;
    return true;
}

static bool arrived(Place at, Place to) {
    return at.rank == to.rank && at.thread == to.thread && at.gpu == to.gpu && at.stream == to.stream;
}

void draft_move(Draft *d, Baton *baton, Place to) {
    static bool (*const hops[])(Draft *, Place *, Place) = {by_launch,     by_host_sync, by_event,   by_event,
                                                            by_peer_event, by_signal,    by_message, by_collective,
                                                            by_value,      by_value};
    while (!arrived(baton->at, to) && !by_line_order(d, &baton->at, to))
        hops[draft_below(d, G_N_ELEMENTS(hops))](d, &baton->at, to);
}

// A wait that stands above what it waits for, so that reference order departs from line order.
static void add_early_wait(Draft *d, const Baton *baton) {
    Baton late = *baton;
    Place to = draft_on(draft_place(d, baton->at.period), ON_S2);
    Place from = draft_on(draft_place(d, baton->at.period), ON_S1);
    draft_op(d, to, "wait_signal", ",'flag':'early'%s", peer(d, to, to.gpu, from.gpu));
    late.at = to;
    // Captured work is the kind that never blocks the host.
    d->capturing = true;
    draft_work(d, &late);
    late.at = from;
    draft_work(d, &late);
    d->capturing = false;
    draft_op(d, from, "signal", ",'flag':'early'%s", peer(d, from, from.gpu, to.gpu));
}

// Several writers of one word, and waits that may see any of them or miss them all.
void draft_contest(Draft *d, Baton *baton) {
    Place reader = draft_place(d, baton->at.period);
    int most = 0;
    for (int left = 1 + draft_below(d, 3); left > 0 && take_values(d, reader, 1); left--) {
        int value = draft_below(d, 4);
        most = MAX(most, value);
        if (baton->at.stream == ON_HOST || draft_chance(d, 50))
            draft_move(d, baton, draft_place(d, reader.period));
        draft_work(d, baton);
        const char *target = peer(d, baton->at, baton->at.gpu, reader.gpu);
        draft_op(d, baton->at, "write_value", ",'flag':'u3','value':%d%s", value, target);
    }
    baton->at = reader;
    for (int left = 1 + draft_below(d, 2); left > 0 && take_values(d, reader, 1); left--) {
        int value = draft_chance(d, 60) ? most : draft_below(d, most + 1);
        draft_op(d, reader, "wait_value", ",'flag':'u3','value':%d%s", value, draft_pick(d, "  ,'cmp':'=='"));
        draft_work(d, baton);
    }
}

// Synchronisation that no baton needs.
void draft_stray_sync(Draft *d, const Baton *baton) {
    Baton stray = {.at = draft_place(d, baton->at.period)};
    if (d->slips_left > 1 && draft_chance(d, 30)) {
        add_early_wait(d, baton);
    } else if (d->values_left > 0 && draft_chance(d, 70) && take_values(d, stray.at, 1)) {
        const char *target = peer(d, stray.at, stray.at.gpu, baton->at.gpu);
        draft_op(d, stray.at, "write_value", ",'flag':'u1','value':%d%s", draft_below(d, d->serial + 3), target);
    } else if (draft_chance(d, 15)) {
        draft_op(d, stray.at, "signal", ",'flag':'surplus','peer':'+1'");
        draft_host_op(d, stray.at, "notify", ",'flag':'surplus'");
    } else if (draft_may(d, RANDOM_ABSOLUTE, 20)) {
        draft_host_op(d, draft_everywhere(stray.at), "barrier", ",'comm':'%s'", draft_pick(d, "some even"));
    } else {
        draft_move(d, &stray, draft_place(d, baton->at.period));
    }
}
