#include "sim/import/recording/traits.h"

#include "sim/import/recording/roster.h"

// More places than this cannot all be recorded.
enum { MOST_DIFFERING_PLACES = MOST_EXCHANGING_RANKS, NEIGHBOURS = 2 };

// Returns whether the rank uses the family.
static bool note_roots(WorldAxis *axis, const RankTrace *run) {
    bool used = false;
    GHashTableIter comms;
    g_hash_table_iter_init(&comms, run->comms);
    for (void *comm = NULL, *list = NULL; g_hash_table_iter_next(&comms, &comm, &list);) {
        if (((const GroupComm *)comm)->group->family != axis->family)
            continue;
        used = true;
        for (uint32_t i = 0; i < ((GArray *)list)->len && axis->root_count <= MOST_ROOTS; i++) {
            uint32_t root = g_array_index((GArray *)list, uint32_t, i), known = 0;
            while (known < axis->root_count && axis->roots[known] != root)
                known++;
            if (known < MOST_ROOTS)
                axis->roots[known] = root;
            axis->root_count += known == axis->root_count;
        }
    }
    return used;
}

typedef struct {
    uint64_t by_place, by_distance; // hashes of its messages
    uint32_t peers;
} Messaging;

static Messaging messaging_of(const WorldAxis *axis, const RankTrace *run) {
    Messaging messaging = {0};
    g_autofree bool *is_peer = g_new0(bool, axis->size);
    for (uint32_t i = 0; i < run->messages->len; i++) {
        const RankMessage *message = &g_array_index(run->messages, RankMessage, i);
        if (message->comm->group->family != axis->family)
            continue;
        uint64_t distance = (message->peer + axis->size - (uint32_t)message->comm->own) % axis->size;
        messaging.by_place = id_hash(messaging.by_place + 2 * (uint64_t)message->peer + message->sends + 1);
        messaging.by_distance = id_hash(messaging.by_distance + 2 * distance + message->sends + 1);
        messaging.peers += !is_peer[message->peer];
        is_peer[message->peer] = true;
    }
    return messaging;
}

// A pipeline is a family whose members send to their neighbours, and not all in the same way as in a ring.
static void judge_messages(WorldAxis *axis, const GPtrArray *runs) {
    Messaging first = {0};
    bool any = false, same_places = true, same_distances = true;
    uint32_t most_peers = 0;
    for (uint32_t i = 0; i < runs->len; i++) {
        const RankTrace *run = runs->pdata[i];
        if (world_axis_place(axis, run->rank) == NO_PLACE)
            continue;
        Messaging messaging = messaging_of(axis, run);
        first = any ? first : messaging;
        any = true;
        same_places &= messaging.by_place == first.by_place;
        same_distances &= messaging.by_distance == first.by_distance;
        most_peers = MAX(most_peers, messaging.peers);
        axis->chained |= messaging.peers && messaging.peers < axis->size;
    }
    bool is_pipeline = !same_places && !same_distances && most_peers <= NEIGHBOURS;
    axis->every_place_differs = axis->size <= MOST_DIFFERING_PLACES && (is_pipeline || axis->family->exchanges);
}

void traits_init(Traits *traits, uint32_t size, uint32_t node_gpus, const WorldFacts *facts, const GPtrArray *runs) {
    *traits = (Traits){size, g_array_new(false, false, sizeof(WorldAxis))};
    for (uint32_t i = 0; i < facts->families->len; i++) {
        WorldAxis axis = {.family = facts->families->pdata[i]};
        axis.size = axis.family->size;
        bool used = false;
        for (uint32_t run = 0; run < runs->len; run++)
            used |= note_roots(&axis, runs->pdata[run]);
        if (axis.root_count > MOST_ROOTS)
            axis.root_count = 0; // the members take turns, so none is special
        if (!used)
            continue;
        judge_messages(&axis, runs);
        g_array_append_val(traits->axes, axis);
    }
    g_array_append_vals(traits->axes, &(WorldAxis){.size = node_gpus}, 1);
}

void traits_clear(Traits *traits) {
    g_clear_pointer(&traits->axes, g_array_unref);
}

uint64_t traits_stratum(const Traits *traits, uint32_t rank) {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < traits->axes->len; i++) {
        const WorldAxis *axis = traits_axis(traits, i);
        int32_t place = world_axis_place(axis, rank);
        hash = id_hash(hash + 2 + (uint64_t)(axis->every_place_differs || place == NO_PLACE ? place : 0));
    }
    return hash;
}

uint64_t traits_of(const Traits *traits, uint32_t rank, uint8_t *bits) {
    enum { PLAIN = 1, FIRST = 2, LAST = 4, FIRST_ROOT = 4 };
    for (uint32_t i = 0; i < traits->axes->len; i++) {
        const WorldAxis *axis = traits_axis(traits, i);
        int32_t place = world_axis_place(axis, rank);
        bits[i] = place == 0 ? FIRST : PLAIN;
        for (uint32_t root = 0; place > 0 && root < axis->root_count; root++)
            bits[i] = axis->roots[root] == (uint32_t)place ? (uint8_t)(FIRST_ROOT << root) : bits[i];
    }
    bits[traits->axes->len] = rank == 0 ? FIRST : rank == traits->size - 1 ? LAST : PLAIN;
    bits[traits->axes->len + 1] = rank % 2 ? PLAIN : FIRST;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < traits_count(traits); i++)
        hash = id_hash(hash + bits[i]);
    return hash;
}
