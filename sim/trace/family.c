#include "sim/trace/family.h"

#include "sim/base/idmap.h"
#include "sim/base/text.h"

struct Family {
    char *name;
    uint32_t *members, size;
    IdMap indices; // a GPU to its index in `members`, plus 1
    IdMap shares;  // by call_key: a trace makes the same few calls again and again
};

// The callers that have one communicator and one peer.
typedef struct {
    FamilyShare share;
    GArray *callers;
} Gathering;

Family *family_new(const char *name, RankList members, uint32_t size, GError **error) {
    if (members.count % size) {
        fail(error, "%u GPUs do not make whole communicators of %u; correct `ranks` or `size`", members.count, size);
        return NULL;
    }
    Family *family = g_new(Family, 1);
    *family = (Family){g_strdup(name), g_memdup2(members.items, members.count * sizeof(uint32_t)), .size = size};
    for (uint32_t i = 0; i < members.count; i++)
        idmap_put(&family->indices, members.items[i], GUINT_TO_POINTER(i + 1));
    return family;
}

void family_free(void *data) {
    Family *family = data;
    idmap_clear(&family->indices, NULL);
    idmap_clear(&family->shares, (GDestroyNotify)g_array_unref);
    g_free(family->members);
    g_free(family->name);
    g_free(family);
}

// A relative peer as a distance from 0 up to the size.
static uint32_t peer_number(const Family *family, Peer peer) {
    int32_t size = (int32_t)family->size;
    return (uint32_t)(peer.absolute ? peer.number : (peer.number % size + size) % size);
}

static uint64_t call_key(const Family *family, const FamilyCall *call) {
    uint32_t flags = call->peer.given | call->peer.value.absolute << 1 | call->pair << 2;
    return id_pair(call->set, peer_number(family, call->peer.value) << 3 | flags);
}

static FamilyShare share_of(const Family *family, const FamilyCall *call, const FamilyTables *tables, uint32_t index,
                            IdMap *comms) {
    uint32_t number = index / family->size, own = index % family->size;
    uint32_t other = (peer_number(family, call->peer.value) + (call->peer.value.absolute ? 0 : own)) % family->size;
    const uint32_t *members = family->members + (size_t)number * family->size;
    uint32_t low = MIN(own, other), high = MAX(own, other);
    uint64_t key = call->pair ? id_pair(index - own + low, high) : number;
    if (!idmap_get(comms, key)) {
        g_autofree char *name = call->pair ? g_strdup_printf("%s[%u][%u:%u]", family->name, number, low, high)
                                           : g_strdup_printf("%s[%u]", family->name, number);
        const uint32_t ends[] = {members[low], members[high]};
        RankList list =
            call->pair ? (RankList){ends, low == high ? 1 : 2, false} : (RankList){members, family->size, false};
        idmap_put(comms, key, GUINT_TO_POINTER(tables->declare_comm(tables->context, name, list) + 1));
    }
    FamilyShare share = {.comm = GPOINTER_TO_UINT(idmap_get(comms, key)) - 1};
    if (call->peer.given)
        share.peer = call->peer.value.absolute ? absolute_peer(members[other]).value
                                               : relative_peer((int32_t)members[other] - (int32_t)members[own]).value;
    return share;
}

static bool check_call(const Family *family, const FamilyCall *call, GError **error) {
    g_autofree char *name = text_printable(family->name);
    if (call->peer.value.absolute && (uint32_t)call->peer.value.number >= family->size)
        return fail(error, "the communicators of `%s` have no place %d; in a family, give a place from 0 to %u", name,
                    (int)call->peer.value.number, family->size - 1);
    for (uint32_t i = 0; i < call->callers->count; i++)
        if (!idmap_get(&family->indices, call->callers->ranks[i]))
            return fail(error, "rank %u is in no communicator of `%s`; leave it out of the call, or add it to `ranks`",
                        call->callers->ranks[i], name);
    return true;
}

static GArray *make_shares(const Family *family, const FamilyCall *call, const FamilyTables *tables) {
    g_autoptr(GPtrArray) gatherings = g_ptr_array_new();
    IdMap comms = {0}, by_share = {0};
    for (uint32_t i = 0; i < call->callers->count; i++) {
        uint32_t caller = call->callers->ranks[i];
        FamilyShare share =
            share_of(family, call, tables, GPOINTER_TO_UINT(idmap_get(&family->indices, caller)) - 1, &comms);
        Gathering *gathering =
            idmap_ensure(&by_share, id_pair(share.comm, (uint32_t)share.peer.number), sizeof *gathering);
        if (!gathering->callers) {
            *gathering = (Gathering){share, g_array_new(false, false, sizeof caller)};
            g_ptr_array_add(gatherings, gathering);
        }
        g_array_append_val(gathering->callers, caller);
    }
    GArray *shares = g_array_new(false, false, sizeof(FamilyShare));
    for (uint32_t i = 0; i < gatherings->len; i++) {
        Gathering *gathering = gatherings->pdata[i];
        gathering->share.ranks = tables->add_ranks(tables->context, rank_list(gathering->callers));
        g_array_append_val(shares, gathering->share);
        g_array_unref(gathering->callers);
    }
    idmap_clear(&comms, NULL);
    idmap_clear(&by_share, g_free);
    return shares;
}

const GArray *family_shares(Family *family, const FamilyCall *call, const FamilyTables *tables, GError **error) {
    GArray *shares = idmap_get(&family->shares, call_key(family, call));
    if (!shares && check_call(family, call, error))
        idmap_put(&family->shares, call_key(family, call), shares = make_shares(family, call, tables));
    return shares;
}
