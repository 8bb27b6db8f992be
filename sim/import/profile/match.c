// Finds which NCCL kernels of different ranks are one collective, and parts each kernel's time into waiting and
// transfer.
//
// Kernels meet only if they all ran at one moment, so a replay cannot deadlock on a wrong match. Any other kernel goes
// alone, on a communicator of its own stream.
#include "sim/base/hash.h"
#include "sim/base/text.h"
#include "sim/import/profile/channel.h"

typedef struct {
    Job *job;
    GHashTable *circles; // by name
    Nanos *caused;       // by GPU: how long others waited for it
    uint64_t unmatched;
} Matcher;

static void seat_clear(void *seat) {
    g_ptr_array_unref(((Seat *)seat)->exchanges);
}

static void channel_free(void *channel) {
    g_array_unref(((Channel *)channel)->seats);
    g_free(channel);
}

static int compare_starts(const void *a, const void *b, void *works) {
    return ORDER(AT((GArray *)works, Work, (*(Exchange *const *)a)->work)->start,
                 AT((GArray *)works, Work, (*(Exchange *const *)b)->work)->start);
}

static Seat *seat_in(Channel *channel, Recording *recording) {
    GArray *seats = channel->seats;
    if (!seats->len || AT(seats, Seat, seats->len - 1)->recording != recording)
        g_array_append_vals(seats, &(Seat){.recording = recording, .exchanges = g_ptr_array_new()}, 1);
    return AT(seats, Seat, seats->len - 1);
}

static GPtrArray *find_channels(const Job *job) {
    GPtrArray *channels = g_ptr_array_new_with_free_func(channel_free);
    g_autoptr(GHashTable) by_team = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < job->recordings->len; i++) {
        Recording *recording = job->recordings->pdata[i];
        g_autoptr(GPtrArray) sorted = g_ptr_array_new();
        for (uint32_t e = 0; e < recording->exchanges->len; e++)
            g_ptr_array_add(sorted, AT(recording->exchanges, Exchange, e));
        g_ptr_array_sort_with_data(sorted, compare_starts, recording->works);
        for (uint32_t e = 0; e < sorted->len; e++) {
            Exchange *exchange = sorted->pdata[e];
            // A message to an unknown peer is no collective of its team, and has a channel to itself.
            bool stray = !op_is_collective(exchange->kind) && exchange->peer == NONE;
            Channel *channel = stray ? NULL : g_hash_table_lookup(by_team, exchange->team);
            if (!channel) {
                channel =
                    g_memdup2(&(Channel){exchange->team, g_array_new(false, false, sizeof(Seat))}, sizeof *channel);
                g_array_set_clear_func(channel->seats, seat_clear);
                g_hash_table_insert(by_team, stray ? NULL : (void *)exchange->team, channel);
                g_ptr_array_add(channels, channel);
            }
            g_ptr_array_add(seat_in(channel, recording)->exchanges, exchange);
        }
    }
    return channels;
}

static Circle *circle_new(Job *job, const Team *team) {
    Circle *circle = g_new(Circle, 1);
    *circle = (Circle){g_strdup_printf("%s#%u", team->name, job->circles->len), team,
                       g_array_new(false, false, sizeof(uint32_t))};
    g_ptr_array_add(job->circles, circle);
    return circle;
}

// A message with no partner is timed as an all-to-all of its two ends, which moves half its size each way.
static void go_alone(Matcher *matcher, const Channel *channel, Seat *seat) {
    const Work *work = seat_work(seat, seat->next);
    Exchange *exchange = seat_exchange(seat, seat->next++);
    char *key = g_strdup_printf("%p %u %u", (const void *)channel->team, seat->recording->rank, work->stream);
    Circle *circle = g_hash_table_lookup(matcher->circles, key);
    if (!circle) {
        circle = circle_new(matcher->job, channel->team);
        g_array_append_vals(circle->gpus, &(uint32_t){job_gpu(matcher->job, seat->recording, work->stream)}, 1);
    }
    g_hash_table_insert(matcher->circles, key, circle);
    exchange->circle = circle;
    exchange->transfer = work->end - work->start;
    if (!op_is_collective(exchange->kind)) {
        exchange->kind = OP_ALL_TO_ALL;
        exchange->bytes = MIN(2 * exchange->bytes, MAX_BYTES - 1);
    }
    matcher->unmatched += channel->seats->len > 1;
}

// The next exchange of each seat.
typedef struct {
    Seat *last_to_start, *first_to_end;
    Nanos last_start, first_end, last_end;
    const Exchange *model; // the one that says most
    bool agree, in_order, as_many_left;
} Heads;

static bool read_heads(const Channel *channel, Heads *heads) {
    Seat *seats = AT(channel->seats, Seat, 0);
    *heads = (Heads){.last_start = INT64_MIN,
                     .first_end = INT64_MAX,
                     .last_end = INT64_MIN,
                     .agree = true,
                     .in_order = true,
                     .as_many_left = true};
    for (Seat *seat = seats; seat < seats + channel->seats->len; seat++) {
        if (seat->next == seat->exchanges->len)
            return false;
        const Work *work = seat_work(seat, seat->next);
        const Exchange *exchange = seat_exchange(seat, seat->next), *model = heads->model;
        heads->last_to_start = work->start > heads->last_start ? seat : heads->last_to_start;
        heads->first_to_end = work->end < heads->first_end ? seat : heads->first_to_end;
        heads->last_start = MAX(heads->last_start, work->start);
        heads->first_end = MIN(heads->first_end, work->end);
        heads->last_end = MAX(heads->last_end, work->end);
        heads->agree &= !model || exchanges_agree(model, exchange);
        heads->in_order &= !seat->last_met || (seat->last_met < work && seat->last_met->end <= work->start);
        heads->as_many_left &= seat->exchanges->len - seat->next == seats->exchanges->len - seats->next;
        int more =
            model ? ORDER(exchange->kind_known + exchange->size_known, model->kind_known + model->size_known) : 1;
        if (more > 0 || (!more && exchange->bytes > model->bytes))
            heads->model = exchange;
    }
    return true;
}

// Where partners disagree, each keeps what it recorded, for the check to report.
static void meet(Matcher *matcher, const Channel *channel, const Circle *circle, const Heads *heads) {
    const Exchange model = *heads->model;
    for (Seat *seat = AT(channel->seats, Seat, 0); seat < AT(channel->seats, Seat, channel->seats->len); seat++) {
        const Work *work = seat->last_met = seat_work(seat, seat->next);
        Exchange *exchange = seat_exchange(seat, seat->next++);
        if (exchanges_agree(&model, exchange)) {
            exchange->kind = op_is_collective(exchange->kind) ? model.kind : exchange->kind;
            exchange->bytes = model.bytes;
            exchange->size_known = model.size_known;
            exchange->facts.dtype = model.facts.dtype;
        }
        exchange->circle = circle;
        exchange->whole = channel->seats->len == team_size(matcher->job, channel->team);
        exchange->transfer = heads->first_end - heads->last_start;
        exchange->tail = work->end - heads->first_end;
        matcher->caused[heads->last_to_start->recording->rank] += heads->last_start - work->start;
    }
}

// Kernels that disagree are partners only if their times leave little doubt of it.
static bool are_partners(const Channel *channel, const Heads *heads) {
    bool together = heads->last_end - heads->first_end <= ENDS_TOGETHER;
    if (heads->last_start > heads->first_end || !heads->in_order)
        return false;
    return heads->agree || (channel->team->assumed ? together && heads->as_many_left : together || heads->as_many_left);
}

// A root or a sender may finish before its partners start, and a clock may be a little off.
static bool passed_each_other(const Heads *heads) {
    return heads->agree &&
           (heads->model->kind >= OP_BROADCAST || heads->last_start - heads->first_end <= ENDS_TOGETHER) &&
           (heads->as_many_left || heads->last_end - heads->first_end <= ENDS_TOGETHER);
}

static void match_channel(Matcher *matcher, const Channel *channel) {
    Seat *seats = AT(channel->seats, Seat, 0), *end = seats + channel->seats->len;
    Circle *circle = NULL;
    for (Heads heads; channel->seats->len > 1 && read_heads(channel, &heads);) {
        if (are_partners(channel, &heads)) {
            circle = circle ? circle : circle_new(matcher->job, channel->team);
            meet(matcher, channel, circle, &heads);
            continue;
        }
        for (Seat *seat = seats; seat < end; seat++)
            if (seat == heads.first_to_end || passed_each_other(&heads))
                go_alone(matcher, channel, seat);
    }
    for (Seat *seat = seats; seat < end; seat++) {
        while (seat->next < seat->exchanges->len)
            go_alone(matcher, channel, seat);
        if (circle)
            g_array_append_val(circle->gpus, seat->recording->rank);
    }
}

static int compare_kinds(const Exchange *left, const Exchange *right) {
    return left->team != right->team ? ORDER((uintptr_t)left->team, (uintptr_t)right->team)
                                     : ORDER(left->kind, right->kind);
}

static int largest_first(const void *a, const void *b) {
    const Exchange *left = *(Exchange *const *)a, *right = *(Exchange *const *)b;
    return compare_kinds(left, right) ? compare_kinds(left, right) : ORDER(right->bytes, left->bytes);
}

// Of one team and kind, and within a tenth in size.
static bool are_alike(const Exchange *larger, const Exchange *smaller) {
    return !compare_kinds(larger, smaller) && larger->bytes - smaller->bytes <= larger->bytes / 10;
}

// Where ranks are missing, a kernel may have waited for one of them. It is taken to have done so for as long as it
// outlasts the median of those alike, or of any larger ones. Their least would be too little: kernels that run beside a
// transfer slow it too.
static void separate_waiting(const Job *job) {
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    for (uint32_t i = 0; i < job->recordings->len; i++) {
        const GArray *exchanges = ((Recording *)job->recordings->pdata[i])->exchanges;
        for (uint32_t e = 0; e < exchanges->len; e++)
            if (AT(exchanges, Exchange, e)->size_known && AT(exchanges, Exchange, e)->transfer)
                g_ptr_array_add(all, AT(exchanges, Exchange, e));
    }
    g_ptr_array_sort(all, largest_first);
    Exchange **sorted = (Exchange **)all->pdata;
    Nanos usual = 0;
    for (uint32_t first = 0, end = 0; first < all->len; first = end) {
        g_autoptr(GArray) times = g_array_new(false, false, sizeof(Nanos));
        for (; end < all->len && are_alike(sorted[first], sorted[end]); end++)
            g_array_append_val(times, sorted[end]->transfer);
        Nanos median = median_of(times);
        usual = first && !compare_kinds(sorted[first - 1], sorted[first]) ? MIN(usual, median) : median;
        for (Exchange **exchange = sorted + first; exchange < sorted + end; exchange++) {
            (*exchange)->wait = (*exchange)->whole ? 0 : MAX((*exchange)->transfer - usual, 0);
            (*exchange)->transfer -= (*exchange)->wait;
        }
    }
}

void match_exchanges(Job *job) {
    g_autoptr(GPtrArray) channels = find_channels(job);
    g_autoptr(GHashTable) circles = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    g_autofree Nanos *caused = g_new0(Nanos, job->gpus);
    Matcher matcher = {job, circles, caused, 0};
    clocks_align(job, channels);
    for (uint32_t i = 0; i < channels->len; i++)
        match_channel(&matcher, channels->pdata[i]);
    separate_waiting(job);
    for (uint32_t gpu = 0; gpu < job->gpus; gpu++)
        if (caused[gpu] > (job->straggler == NONE ? 0 : caused[job->straggler]))
            job->straggler = gpu;
    if (matcher.unmatched)
        job_warn(job,
                 "%s of the NCCL kernels did not run together with a partner in each other file; these replay alone, "
                 "with their recorded wait",
                 text_count(matcher.unmatched).text);
}
