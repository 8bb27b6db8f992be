// Plays a collective's schedule slice by slice, each a transfer of its own, from the time that each member comes.
//
// NCCL's credits keep every edge to the pace of the slowest, so no slice moves faster than the whole flow would. Alone,
// the steps then add up to the flow's time, and what delays one edge or member reaches the others hop by hop.
#include "models/nccl/schedule.h"
#include "sim/engine/state.h"

#include <math.h>

typedef struct Play Play;

// A member of the communicator.
typedef struct {
    Play *play;
    Node *node;
    bool ready;
    uint32_t ends_left; // of its legs: those that have slices to send from it, or to bring to it
    GSList *legs;
} Player;

typedef struct {
    Play *play;
    const Hop *hop;
    Player *sender, *receiver; // NULL for the switch
    Shipment slice;
    Picos latency;
    uint64_t begun, arrived;
    bool busy;
} Leg;

// A station's legs.
typedef struct {
    GSList *in, *out;
} Stop;

struct Play {
    const Node *hub;
    Schedule *schedule;
    Leg *legs;
    Stop *stops;
    IdMap players; // by GPU
    size_t players_left;
    uint64_t slices;
    Picos setup;
    Cause cause; // open since the latest player came
};

static void player_free(void *player) {
    g_slist_free(((Player *)player)->legs);
    g_free(player);
}

void steps_free_play(void *data) {
    Play *play = data;
    for (uint32_t i = 0; i < play->schedule->stations->len; i++) {
        g_slist_free(play->stops[i].in);
        g_slist_free(play->stops[i].out);
    }
    idmap_clear(&play->players, player_free);
    schedule_free(play->schedule);
    g_free(play->stops);
    g_free(play->legs);
    g_free(play);
}

static Player *enlist(Play *play, Leg *leg, uint32_t station) {
    const Station *at = schedule_station(play->schedule, station);
    if (at->in_switch)
        return NULL;
    Player *player = idmap_ensure(&play->players, at->gpu, sizeof *player);
    player->play = play;
    player->ends_left++;
    player->legs = g_slist_prepend(player->legs, leg);
    return player;
}

static void lay_leg(Engine *engine, Play *play, const NcclCost *cost, uint32_t index) {
    const Topology *topology = engine->simulation->topology;
    const Schedule *schedule = play->schedule;
    const Hop *hop = schedule_hop(schedule, index);
    const Shipment *whole = &cost->shipment;
    Pattern *pattern = schedule_pattern(schedule, engine->comms[play->hub->site.op->comm], hop);
    double slices = (double)play->slices, stretch = work_comm_stretch(engine, play->hub);
    double duty = whole->duty * hop->share * pattern_seconds_per_byte(pattern, topology) /
                  pattern_seconds_per_byte(whole->pattern, topology);
    // The flow may count a part of a slice. The hops make up for slices that are shorter than its own.
    double depth = schedule->near_hops + schedule->far_hops;
    double rounding_us = (whole->us / cost->slices - whole->us / slices) * (depth - 1) / depth;
    Leg *leg = &play->legs[index];
    *leg = (Leg){
        .play = play,
        .hop = hop,
        .sender = enlist(play, leg, hop->from),
        .receiver = enlist(play, leg, hop->to),
        .slice = {pattern, whole->bytes * hop->share / slices, whole->us / slices * stretch, fmin(duty, 1), false},
        .latency =
            picos_from_us(((pattern->peak[LINK_NET] > 0 ? cost->far_us : cost->near_us) + rounding_us) * stretch)};
    play->stops[hop->from].out = g_slist_prepend(play->stops[hop->from].out, leg);
    play->stops[hop->to].in = g_slist_prepend(play->stops[hop->to].in, leg);
}

static Play *play_new(Engine *engine, const Node *hub) {
    const Op *op = hub->site.op;
    NcclCost cost = *collectives_cost(engine, hub);
    Schedule *schedule =
        schedule_new(engine->comms[op->comm], cost.choice.algorithm, collective_of(op), collectives_peer(engine, hub));
    Play *play = g_new(Play, 1);
    *play = (Play){.hub = hub,
                   .schedule = schedule,
                   .legs = g_new0(Leg, schedule->hops->len),
                   .stops = g_new0(Stop, schedule->stations->len),
                   .slices = (uint64_t)ceil(cost.slices),
                   .setup = picos_from_us(cost.setup_us * work_comm_stretch(engine, hub))};
    for (uint32_t i = 0; i < schedule->hops->len; i++)
        lay_leg(engine, play, &cost, i);
    play->players_left = play->players.count;
    g_hash_table_insert(engine->plays, (void *)hub, play);
    return play;
}

void steps_join(Engine *engine, Node *node) {
    Play *play = g_hash_table_lookup(engine->plays, node->hub);
    if (!play)
        play = play_new(engine, node->hub);
    else if (engine->trail)
        trail_close(engine->trail, play->cause, engine->now);
    watch_open(engine, &play->cause, node, SPENT_TRANSFER,
               pattern_slowest(collectives_cost(engine, node->hub)->shipment.pattern, engine->simulation->topology));
    Player *player = idmap_get(&play->players, node->site.gpu);
    player->node = node;
    graph_hold(&node->end);
    engine_schedule(engine, play->setup, EVENT_SET_UP, player);
}

static void try_to_send(Engine *engine, Leg *leg) {
    const Play *play = leg->play;
    if (leg->busy || leg->begun == play->slices || (leg->sender && !leg->sender->ready) ||
        (leg->receiver && !leg->receiver->ready))
        return;
    for (const GSList *in = play->stops[leg->hop->from].in; in; in = in->next)
        if (((const Leg *)in->data)->arrived + play->schedule->cyclic <= leg->begun)
            return;
    leg->busy = true;
    leg->begun++;
    fabric_start(engine->fabric, engine->now, &leg->slice, (Receipt){leg, EVENT_SENT});
}

static void try_each(Engine *engine, const GSList *legs) {
    for (; legs; legs = legs->next)
        try_to_send(engine, legs->data);
}

// This frees the play after its last player.
static void count_off(Engine *engine, Player *player) {
    if (!player || --player->ends_left)
        return;
    Play *play = player->play;
    if (!--play->players_left)
        watch_close(engine, play->cause);
    else if (engine->trail)
        engine->graph->cause = trail_branch(engine->trail, play->cause, engine->now);
    graph_satisfy(engine->graph, &player->node->end);
    if (!play->players_left)
        g_hash_table_remove(engine->plays, play->hub);
}

void steps_handle(Engine *engine, EventKind kind, void *item) {
    if (kind == EVENT_SET_UP) {
        Player *player = item;
        player->ready = true;
        try_each(engine, player->legs);
        return;
    }
    Leg *leg = item;
    if (kind == EVENT_SENT) {
        engine_schedule(engine, leg->latency, EVENT_ARRIVED, leg);
        leg->busy = false;
        if (leg->begun == leg->play->slices)
            count_off(engine, leg->sender);
        else
            try_to_send(engine, leg);
    } else {
        leg->arrived++;
        try_each(engine, leg->play->stops[leg->hop->to].out);
        if (leg->arrived == leg->play->slices)
            count_off(engine, leg->receiver);
    }
}
