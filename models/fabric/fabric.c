#include "models/fabric/fabric.h"

#include "models/fabric/simgrid.h"
#include "sim/base/idmap.h"
#include "sim/base/pool.h"
#include "sim/base/queue.h"

// Each start and end makes SimGrid share out all the flows that touch. So in a crowd, those that are closer than this
// share of any transfer's time are taken together.
enum { CROWD_FLOWS = 128, CROWD_PARTS = 500 };

typedef struct {
    TransferOwner receipt;
    Pattern *pattern;
    uint64_t ticket; // of its entry among the lone transfers; 0 once it is shared, or over
    Picos start, due;
    double bytes, duty;
    uint32_t flows; // unfinished in SimGrid
} Transfer;

typedef struct {
    uint32_t users;
    Picos since;    // when it last became busy
    Transfer *lone; // its one user, if SimGrid does not have that
} Link;

struct Fabric {
    const Topology *topology;
    bool always_share;
    Link *links;
    LinkUse *use;
    IdMap copies, *borrowed_copies;
    Pool transfers;
    Queue lone; // by due time and ticket
    uint64_t tickets;
    FabricWatcher *watcher;
    void *context;

    const SimGridCalls *calls;
    GError *error; // why there are none
    SimGrid *simgrid;
    uint64_t flows; // with their images
    Picos synced;   // the time that SimGrid has reached
    double seconds; // from then to its next flow's end; negative if that must be asked again
    GQueue ended;

    Picos latest_start, shortest; // of the transfers shared since there were none
    GQueue joining;               // transfers that go at full speed until `join_at`, and are then shared
    Picos join_at;
};

Fabric *fabric_new(const Topology *topology, bool always_share) {
    Fabric *fabric = g_new(Fabric, 1);
    uint32_t count = topology_link_count(topology);
    *fabric = (Fabric){.topology = topology,
                       .always_share = always_share,
                       .join_at = PICOS_NEVER,
                       .links = g_new0(Link, count),
                       .use = g_new0(LinkUse, count)};
    return fabric;
}

// SimGrid itself lives until the process ends.
void fabric_free(Fabric *fabric) {
    idmap_clear(&fabric->copies, (GDestroyNotify)pattern_free);
    pool_clear(&fabric->transfers);
    queue_clear(&fabric->lone);
    g_queue_clear(&fabric->ended);
    g_queue_clear(&fabric->joining);
    g_clear_error(&fabric->error);
    g_free(fabric->links);
    g_free(fabric->use);
    g_free(fabric);
}

void fabric_watch(Fabric *fabric, FabricWatcher *watcher, void *context) {
    fabric->watcher = watcher;
    fabric->context = context;
}

const LinkUse *fabric_use(const Fabric *fabric) {
    return fabric->use;
}

bool fabric_used_simgrid(const Fabric *fabric, GError **error) {
    if (fabric->error)
        g_propagate_error(error, g_error_copy(fabric->error));
    return fabric->simgrid;
}

Pattern *fabric_copy_pattern(Fabric *fabric, Location from, Location to) {
    return pattern_of_copy(fabric->borrowed_copies ? fabric->borrowed_copies : &fabric->copies, fabric->topology, from,
                           to);
}

void fabric_borrow_copies(Fabric *fabric, IdMap *copies) {
    fabric->borrowed_copies = copies;
}

static Picos next_flow_end(Fabric *fabric) {
    if (!fabric->flows)
        return PICOS_NEVER;
    if (fabric->seconds < 0)
        fabric->seconds = fabric->calls->next(fabric->simgrid);
    return fabric->synced + picos_round(fabric->seconds * 1e12);
}

static bool is_crowded(const Fabric *fabric) {
    return fabric->flows > CROWD_FLOWS && !fabric->always_share;
}

static void advance_simgrid(Fabric *fabric, Picos now, double seconds) {
    Picos early = is_crowded(fabric) ? MAX(now - fabric->latest_start, fabric->shortest) / CROWD_PARTS : 0;
    fabric->calls->advance(fabric->simgrid, seconds, (double)early / 1e12);
    fabric->seconds = -1;
    fabric->synced = now;
    for (Transfer *transfer = NULL; (transfer = fabric->calls->ended(fabric->simgrid));) {
        fabric->flows -= transfer->pattern->images;
        if (!--transfer->flows)
            g_queue_push_tail(&fabric->ended, transfer);
    }
}

static bool prepare_simgrid(Fabric *fabric, Picos now) {
    if (!fabric->simgrid) {
        if (fabric->error || !(fabric->calls = simgrid_calls(&fabric->error)))
            return false;
        fabric->simgrid = fabric->calls->create();
        for (uint32_t link = 0; link < topology_link_count(fabric->topology); link++) {
            g_autofree char *name = g_strdup_printf("link%u", link);
            fabric->calls->add_link(fabric->simgrid, name, link_bytes_per_s(fabric->topology, link));
        }
    }
    if (fabric->flows && now > fabric->synced)
        advance_simgrid(fabric, now,
                        next_flow_end(fabric) <= now ? fabric->seconds : (double)(now - fabric->synced) / 1e12);
    fabric->synced = now;
    return true;
}

static void add_routes(Fabric *fabric, Pattern *pattern) {
    pattern_make_flows(pattern, fabric->topology);
    g_autofree uint32_t *links = g_new(uint32_t, pattern->loads->len);
    for (uint32_t i = 0; i < pattern->loads->len; i++)
        links[i] = g_array_index(pattern->flow_loads, Load, i).link;
    const uint32_t *bounds = (const uint32_t *)pattern->flows->data;
    for (uint32_t flow = 0; flow + 1 < pattern->flows->len; flow++) {
        int64_t route =
            fabric->calls->add_route(fabric->simgrid, links + bounds[flow], bounds[flow + 1] - bounds[flow]);
        pattern->first_route = flow ? pattern->first_route : route;
    }
}

// Hands SimGrid what is left of a transfer. No flow of it may run ahead of the pace that its slowest sets.
static void start_flows(Fabric *fabric, Picos now, Transfer *transfer) {
    Pattern *pattern = transfer->pattern;
    if (!prepare_simgrid(fabric, now))
        return;
    if (pattern->first_route < 0)
        add_routes(fabric, pattern);
    fabric->latest_start = now;
    fabric->shortest = MIN(fabric->flows ? fabric->shortest : PICOS_NEVER, transfer->due - transfer->start);
    transfer->flows = pattern->flows->len - 1;
    double bytes_per_s = transfer->duty / pattern_seconds_per_byte(pattern, fabric->topology);
    for (uint32_t flow = 0; flow < transfer->flows; flow++) {
        double pace =
            g_array_index(pattern->flow_loads, Load, g_array_index(pattern->flows, uint32_t, flow)).wire * bytes_per_s;
        fabric->calls->start(fabric->simgrid, pattern->first_route + flow, pace * (double)(transfer->due - now) / 1e12,
                             pace, transfer);
    }
    fabric->flows += (uint64_t)transfer->flows * pattern->images;
    fabric->seconds = -1;
}

static void share(Fabric *fabric, Picos now, Transfer *transfer) {
    for (uint32_t i = 0; i < transfer->pattern->loads->len; i++)
        fabric->links[pattern_at(transfer->pattern, i)->link].lone = NULL;
    transfer->ticket = 0;
    transfer->pattern->met = true;
    if (is_crowded(fabric) && now > fabric->synced) {
        g_queue_push_tail(&fabric->joining, transfer);
        fabric->join_at = MIN(fabric->join_at, now + (transfer->due - now) / CROWD_PARTS);
    } else {
        start_flows(fabric, now, transfer);
    }
}

void fabric_start(Fabric *fabric, Picos now, const TransferRequest *shipment, TransferOwner receipt) {
    Pattern *pattern = shipment->pattern->folded ? shipment->pattern->folded : shipment->pattern;
    Transfer *transfer = pool_take(&fabric->transfers, sizeof *transfer);
    *transfer =
        (Transfer){receipt,        pattern, ++fabric->tickets, now, now + picos_from_us(shipment->us), shipment->bytes,
                   shipment->duty, 0};
    bool meets = fabric->always_share && pattern->loads->len;
    for (uint32_t i = 0; i < pattern->loads->len; i++) {
        const Load *load = pattern_at(pattern, i);
        Link *link = &fabric->links[load->link];
        if (link->lone && link->lone != transfer && !shipment->timed)
            share(fabric, now, link->lone);
        meets |= link->users > 0;
        link->since = link->users++ ? link->since : now;
        link->lone = shipment->timed ? link->lone : transfer;
        fabric->use[load->link].bytes += shipment->bytes * load->payload;
    }
    if (meets && !shipment->timed)
        share(fabric, now, transfer);
    else
        queue_push(&fabric->lone, (QueueEntry){(uint64_t)transfer->due, transfer->ticket, transfer});
}

static Picos next_lone_end(Fabric *fabric) {
    const QueueEntry *first = NULL;
    while ((first = queue_peek(&fabric->lone)) && ((Transfer *)first->item)->ticket != first->minor)
        queue_pop(&fabric->lone);
    return first ? (Picos)first->major : PICOS_NEVER;
}

Picos fabric_next(Fabric *fabric) {
    Picos lone = next_lone_end(fabric), shared = fabric->ended.length ? fabric->synced : next_flow_end(fabric);
    return MIN(MIN(lone, shared), fabric->join_at);
}

bool fabric_finish(Fabric *fabric, Picos now, TransferOwner *receipt) {
    if (fabric->join_at <= now) {
        while (fabric->joining.length)
            start_flows(fabric, now, g_queue_pop_head(&fabric->joining));
        fabric->join_at = PICOS_NEVER;
    }
    if (!fabric->ended.length && next_flow_end(fabric) <= now)
        advance_simgrid(fabric, now, fabric->seconds);
    Transfer *transfer =
        next_lone_end(fabric) <= now ? queue_pop(&fabric->lone).item : g_queue_pop_head(&fabric->ended);
    if (!transfer)
        return false;
    for (uint32_t i = 0; i < transfer->pattern->loads->len; i++) {
        uint32_t number = pattern_at(transfer->pattern, i)->link;
        Link *link = &fabric->links[number];
        link->lone = link->lone == transfer ? NULL : link->lone;
        if (!--link->users)
            fabric->use[number].busy += now - link->since;
    }
    if (fabric->watcher)
        fabric->watcher(fabric->context, transfer->pattern, transfer->bytes, transfer->start);
    *receipt = transfer->receipt;
    transfer->ticket = 0;
    pool_return(&fabric->transfers, transfer);
    return true;
}
