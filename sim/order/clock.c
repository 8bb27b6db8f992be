#include "sim/order/clock.h"

#include <string.h>

void chains_init(Chains *chains, const Plan *plan, const uint8_t *exact) {
    *chains =
        (Chains){plan, exact, g_array_new(false, false, sizeof(uint32_t)), g_ptr_array_new_with_free_func(g_free)};
    for (uint32_t home = 0; exact && home < plan->ranks; home++)
        if (exact[home])
            g_array_append_val(chains->exact_homes, home);
}

void chains_clear(Chains *chains) {
    g_ptr_array_unref(chains->chains);
    g_array_unref(chains->exact_homes);
}

Chain *chain_new(Chains *chains, uint32_t home) {
    Chain *chain = g_new0(Chain, 1);
    chain->key = id_pair(home, chains->chains->len);
    g_ptr_array_add(chains->chains, chain);
    return chain;
}

static size_t clock_bytes(size_t capacity) {
    return sizeof(Clock) + capacity * sizeof(ClockEntry);
}

static Clock *clock_new(size_t capacity) {
    Clock *clock = g_malloc(clock_bytes(capacity));
    *clock = (Clock){1, 0};
    return clock;
}

void clock_advance(Clock **clock, Epoch epoch) {
    Clock *old = *clock;
    uint32_t count = old ? old->count : 0, at = clock_seek(old, epoch.chain->key);
    bool known = at < count && old->entries[at].key == epoch.chain->key;
    if (known && old->entries[at].tick >= epoch.tick)
        return;
    if (!known || old->references > 1) {
        Clock *copy = clock_new(count + !known);
        copy->count = count + !known;
        for (uint32_t i = 0; i < count; i++)
            copy->entries[i + (!known && i >= at)] = old->entries[i];
        clock_unref(old);
        *clock = copy;
    }
    (*clock)->entries[at] = (ClockEntry){epoch.chain->key, epoch.tick};
}

bool clock_includes(const Clock *outer, const Clock *inner) {
    if (!outer || !inner)
        return !inner;
    const ClockEntry *have = outer->entries, *end = have + outer->count;
    for (const ClockEntry *need = inner->entries; need < inner->entries + inner->count; need++) {
        while (have < end && have->key < need->key)
            have++;
        if (have == end || have->key != need->key || have->tick < need->tick)
            return false;
    }
    return true;
}

static Clock *merge(const Clock *a, const Clock *b) {
    Clock *both = clock_new(a->count + b->count);
    for (uint32_t i = 0, j = 0; i < a->count || j < b->count;) {
        ClockEntry left = i < a->count ? a->entries[i] : (ClockEntry){UINT64_MAX, 0};
        ClockEntry right = j < b->count ? b->entries[j] : (ClockEntry){UINT64_MAX, 0};
        both->entries[both->count++] =
            left.key < right.key || (left.key == right.key && left.tick > right.tick) ? left : right;
        i += left.key <= right.key;
        j += right.key <= left.key;
    }
    return both;
}

void clock_join_both(Clock **clock, Clock *other) {
    Clock *old = *clock;
    if (clock_includes(old, other))
        return;
    *clock = clock_includes(other, old) ? clock_ref(other) : merge(old, other);
    clock_unref(old);
}

static uint32_t home_of(const ClockEntry *entry) {
    return (uint32_t)(entry->key >> 32);
}

static bool is_exact(const Chains *chains, const ClockEntry *entry) {
    return chains->exact && chains->exact[home_of(entry)];
}

static void leak(const Chains *chains, const ClockEntry *entry) {
    Chain *chain = chains->chains->pdata[(uint32_t)entry->key];
    chain->leaked = MAX(chain->leaked, entry->tick);
}

static void join_and_drop(Clock **clock, Clock *other) {
    if (other->count)
        clock_join(clock, other);
    clock_unref(other);
}

void clock_import(const Chains *chains, Clock **clock, Clock *other, uint32_t home) {
    if (!other)
        return;
    Clock *kept = clock_new(other->count);
    for (const ClockEntry *entry = other->entries; entry < other->entries + other->count; entry++) {
        if (home_of(entry) == home || is_exact(chains, entry) ||
            plan_are_neighbours(chains->plan, home, home_of(entry)))
            kept->entries[kept->count++] = *entry;
        else
            leak(chains, entry);
    }
    join_and_drop(clock, kept);
}

// Appends to a clock that only this function has made, whose capacity is its count rounded up to a power of two.
static void append(Clock **clock, const ClockEntry *entry) {
    if (!*clock)
        *clock = clock_new(4);
    else if ((*clock)->count >= 4 && !((*clock)->count & ((*clock)->count - 1)))
        *clock = g_realloc(*clock, clock_bytes(2 * (size_t)(*clock)->count));
    (*clock)->entries[(*clock)->count++] = *entry;
}

void clock_join_node_gather(const Chains *chains, Clock **join_node, const Clock *member) {
    for (uint32_t i = 0; member && i < member->count; i++) {
        const ClockEntry *entry = &member->entries[i];
        if (!is_exact(chains, entry))
            leak(chains, entry);
        if (is_exact(chains, entry) || chains->plan->neighbours[home_of(entry)])
            append(join_node, entry);
    }
}

static int compare_entries(const void *a, const void *b) {
    const ClockEntry *left = a, *right = b;
    return (left->key > right->key) - (left->key < right->key);
}

void clock_join_node_seal(Clock *join_node) {
    if (!join_node)
        return;
    qsort(join_node->entries, join_node->count, sizeof(ClockEntry), compare_entries);
    uint32_t last = 0;
    for (uint32_t i = 1; i < join_node->count; i++) {
        if (join_node->entries[i].key != join_node->entries[last].key)
            join_node->entries[++last] = join_node->entries[i];
        else
            join_node->entries[last].tick = MAX(join_node->entries[last].tick, join_node->entries[i].tick);
    }
    join_node->count = last + 1;
}

// Joins the join node's entries of some homes, which are in order.
static void share_homes(Clock **clock, const Clock *join_node, const uint32_t *homes, uint32_t count) {
    Clock *share = NULL;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t at = clock_seek(join_node, id_pair(homes[i], 0));
             at < join_node->count && home_of(&join_node->entries[at]) == homes[i]; at++)
            append(&share, &join_node->entries[at]);
    if (share)
        join_and_drop(clock, share);
}

void clock_join_node_share(const Chains *chains, Clock **clock, Clock *join_node, uint32_t home) {
    const GArray *lists[] = {chains->plan->neighbours[home], chains->exact_homes};
    if (!join_node || (lists[0] ? lists[0]->len : 0) + lists[1]->len >= join_node->count / 4) {
        clock_import(chains, clock, join_node, home);
        return;
    }
    share_homes(clock, join_node, &home, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        if (lists[i])
            share_homes(clock, join_node, (const uint32_t *)lists[i]->data, lists[i]->len);
}
