// Seats each op opposite its partners (see meeting.h), and links them through a hub.
#include "sim/order/meeting.h"

enum { MOST_CENSUS_SEATS = 1 << 23 };

Member *member_find(Stepper *stepper, uint32_t comm, uint32_t gpu) {
    Device *devices = stepper->devices;
    Member *member = idmap_get(&devices[gpu].members, comm);
    if (member || idmap_get(&devices[plan_comm_gpu(stepper->plan, comm, 0)].members, comm))
        return member;
    for (uint32_t place = 0; place < plan_comm_size(stepper->plan, comm); place++) {
        member = idmap_ensure(&devices[plan_comm_gpu(stepper->plan, comm, place)].members, comm, sizeof *member);
        member->place = place;
    }
    return idmap_get(&devices[gpu].members, comm);
}

bool members_check(Stepper *stepper, const Site *site, GError **error) {
    const Op *op = site->op;
    const uint32_t gpus[] = {site->gpu, plan_resolve(stepper->plan, op->peer, site->gpu)};
    const Comm *comm = program_comm(stepper->program, op->comm);
    for (size_t i = 0; op->comm && i < G_N_ELEMENTS(gpus); i++)
        if (!member_find(stepper, op->comm, gpus[i]))
            return program_fail(stepper->program, op, error,
                                "GPU %u is no member of communicator `%s` (line %u); add it there, or correct %s",
                                gpus[i], program_show(stepper->program, comm->name), comm->line,
                                i ? "`peer` or `root`, which count all GPUs and not the communicator's" : "`rank`");
    return true;
}

static Channel *channel_new(const Stepper *stepper, ChannelType type, const Op *op, uint32_t from, uint32_t to) {
    uint32_t seats = type <= CHANNEL_BARRIER ? plan_comm_size(stepper->plan, op->comm) : 2;
    Channel *channel = g_malloc0(sizeof(Channel) + seats * sizeof(uint64_t));
    *channel = (Channel){.type = type,
                         .comm = op->comm,
                         .seat_count = seats,
                         .gpus = {from, to},
                         .open = g_ptr_array_new_with_free_func(g_free)};
    return channel;
}

static Channel *find_seat(Stepper *stepper, const Site *site, uint32_t *seat) {
    const Op *op = site->op;
    ChannelType type = CHANNEL_SIGNAL;
    if (op_is_nccl(op->kind))
        type = op_is_collective(op->kind) ? CHANNEL_COLLECTIVE : CHANNEL_MESSAGE;
    else if (site->on_host)
        type = op->kind == OP_BARRIER ? CHANNEL_BARRIER : CHANNEL_NOTIFY;
    uint32_t ends[2] = {0, 0};
    if (type <= CHANNEL_BARRIER) {
        *seat = op->comm ? member_find(stepper, op->comm, site->gpu)->place : site->gpu;
    } else {
        *seat = op->kind == OP_SEND || op->kind == OP_NOTIFY || op->kind == OP_SIGNAL ? SEAT_FROM : SEAT_TO;
        ends[*seat] = type == CHANNEL_NOTIFY ? site->rank : site->gpu;
        ends[!*seat] = plan_resolve(stepper->plan, op->peer, ends[*seat]);
    }
    uint64_t name = type <= CHANNEL_MESSAGE ? op->comm : op->object;
    uint64_t key = (name << RANK_BITS | ends[SEAT_FROM]) << RANK_BITS | ends[SEAT_TO];
    Channel *channel = idmap_get(&stepper->channels[type], key);
    if (!channel) {
        channel = channel_new(stepper, type, op, ends[SEAT_FROM], ends[SEAT_TO]);
        idmap_put(&stepper->channels[type], key, channel);
    }
    return channel;
}

// Order runs from the start of the seats that give to the end of those that take.
typedef struct {
    bool gives, takes;
} Duty;

static Duty duty_of(const Stepper *stepper, const Channel *channel, const Site *first, uint32_t seat) {
    if (channel->type > CHANNEL_BARRIER)
        return (Duty){seat == SEAT_FROM, seat == SEAT_TO};
    bool root = plan_resolve(stepper->plan, first->op->peer, first->gpu) == seat_gpu(stepper->plan, channel, seat);
    return (Duty){first->op->kind != OP_BROADCAST || root, first->op->kind != OP_REDUCE || root};
}

static bool waits_for_all(const StepperOptions *options, const Node *hub) {
    if (!options->rendezvous || !op_is_nccl(hub->site.op->kind))
        return false;
    return !options->is_buffered || !options->is_buffered(options->scheduler, hub);
}

static Meeting *meeting_open(Stepper *stepper, Channel *channel, const Node *node, uint32_t seat) {
    Meeting *meeting = g_malloc0(sizeof(Meeting) + channel->seat_count * sizeof(Arrival));
    meeting->first = seat;
    g_ptr_array_add(channel->open, meeting);
    stepper->open_seats += channel->seat_count;
    if (stepper->options.census)
        return meeting;
    Node *hub = node_new(&stepper->graph, &node->site, ROLE_HUB);
    node_hold(&stepper->graph, &meeting->hub, hub);
    bool one_gives = channel->type > CHANNEL_BARRIER || node->site.op->kind == OP_BROADCAST;
    hub->bytes = node->bytes;
    hub->rendezvous = waits_for_all(&stepper->options, hub);
    hub->start.pending = one_gives && !hub->rendezvous ? 1 : channel->seat_count;
    return meeting;
}

static void take_seat(Stepper *stepper, const Channel *channel, Node *hub, Node *node, uint32_t seat) {
    Graph *graph = &stepper->graph;
    Duty duty = duty_of(stepper, channel, &hub->site, seat);
    if (duty.gives || hub->rendezvous) {
        graph_link(graph, &node->start, &hub->start, duty.gives);
        graph_satisfy(graph, &hub->start);
    }
    node->waits_for_hub = duty.takes || hub->rendezvous;
    if (node->waits_for_hub)
        graph_link(graph, &hub->end, &node->end, duty.takes);
    if (op_is_nccl(node->site.op->kind))
        node_hold(graph, &node->hub, hub);
}

// Each seat comes to meetings in order, so the one that fills is always the oldest.
static void meeting_close(Stepper *stepper, Channel *channel, Meeting *meeting) {
    if (meeting->mismatched)
        meeting_report_mismatch(stepper, channel, meeting, channel->base + channel->closed);
    node_hold(&stepper->graph, &meeting->hub, NULL);
    stepper->open_seats -= channel->seat_count;
    g_clear_pointer(&channel->open->pdata[channel->closed], g_free);
    if (++channel->closed > channel->open->len / 2) {
        g_ptr_array_remove_range(channel->open, 0, channel->closed);
        channel->base += channel->closed;
        channel->closed = 0;
    }
}

void meeting_join(Stepper *stepper, Node *node) {
    uint32_t seat = 0;
    Channel *channel = find_seat(stepper, &node->site, &seat);
    uint64_t index = channel->calls[seat]++ - channel->base;
    if (index >= channel->open->len) {
        channel->latest = node->site;
        channel->counting |= stepper->options.census && stepper->open_seats > MOST_CENSUS_SEATS;
        if (channel->counting)
            return;
    }
    Meeting *meeting =
        index < channel->open->len ? channel->open->pdata[index] : meeting_open(stepper, channel, node, seat);
    meeting->seats[seat] = (Arrival){node->site.op, node->bytes, node->site.rank};
    if (op_is_nccl(node->site.op->kind))
        meeting_compare(stepper->plan, channel, meeting, seat);
    if (meeting->hub)
        take_seat(stepper, channel, meeting->hub, node, seat);
    if (++meeting->arrived == channel->seat_count)
        meeting_close(stepper, channel, meeting);
}

void meetings_finish(Stepper *stepper) {
    Channel *channel = NULL;
    for (ChannelType type = 0; type < CHANNEL_TYPES; type++) {
        for (size_t at = 0; (channel = idmap_next(&stepper->channels[type], &at));) {
            for (uint32_t i = channel->closed; i < channel->open->len; i++)
                if (((Meeting *)channel->open->pdata[i])->mismatched)
                    meeting_report_mismatch(stepper, channel, channel->open->pdata[i], channel->base + i);
            channel_report_absence(stepper, channel);
        }
    }
}

static void channel_free(void *data) {
    g_ptr_array_unref(((Channel *)data)->open);
    g_free(data);
}

void meetings_clear(Stepper *stepper) {
    for (ChannelType type = 0; type < CHANNEL_TYPES; type++)
        idmap_clear(&stepper->channels[type], channel_free);
    for (uint32_t gpu = 0; gpu < stepper->plan->ranks; gpu++)
        idmap_clear(&stepper->devices[gpu].members, g_free);
}
