#include "sim/order/clock.h"

#include <string.h>

void lanes_init(Lanes *lanes, const Plan *plan, const uint8_t *exact) {
    *lanes = (Lanes){plan, exact, g_array_new(false, false, sizeof(uint32_t)), g_ptr_array_new_with_free_func(g_free)};
    for (uint32_t home = 0; exact && home < plan->ranks; home++)
        if (exact[home])
            g_array_append_val(lanes->exact_homes, home);
}

void lanes_clear(Lanes *lanes) {
    g_ptr_array_unref(lanes->lanes);
    g_array_unref(lanes->exact_homes);
}

Lane *lane_new(Lanes *lanes, uint32_t home) {
    Lane *lane = g_new0(Lane, 1);
    lane->key = id_pair(home, lanes->lanes->len);
    g_ptr_array_add(lanes->lanes, lane);
    return lane;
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
    uint32_t count = old ? old->count : 0, at = clock_seek(old, epoch.lane->key);
    bool known = at < count && old->entries[at].key == epoch.lane->key;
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
    (*clock)->entries[at] = (ClockEntry){epoch.lane->key, epoch.tick};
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

static bool is_exact(const Lanes *lanes, const ClockEntry *entry) {
    return lanes->exact && lanes->exact[home_of(entry)];
}

static void leak(const Lanes *lanes, const ClockEntry *entry) {
    Lane *lane = lanes->lanes->pdata[(uint32_t)entry->key];
    lane->leaked = MAX(lane->leaked, entry->tick);
}

static void join_and_drop(Clock **clock, Clock *other) {
    if (other->count)
        clock_join(clock, other);
    clock_unref(other);
}

void clock_import(const Lanes *lanes, Clock **clock, Clock *other, uint32_t home) {
    if (!other)
        return;
    Clock *kept = clock_new(other->count);
    for (const ClockEntry *entry = other->entries; entry < other->entries + other->count; entry++) {
        if (home_of(entry) == home || is_exact(lanes, entry) || plan_are_neighbours(lanes->plan, home, home_of(entry)))
            kept->entries[kept->count++] = *entry;
        else
            leak(lanes, entry);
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

void clock_hub_gather(const Lanes *lanes, Clock **hub, const Clock *member) {
    for (uint32_t i = 0; member && i < member->count; i++) {
        const ClockEntry *entry = &member->entries[i];
        if (!is_exact(lanes, entry))
            leak(lanes, entry);
        if (is_exact(lanes, entry) || lanes->plan->neighbours[home_of(entry)])
            append(hub, entry);
    }
}

static int compare_entries(const void *a, const void *b) {
    const ClockEntry *left = a, *right = b;
    return (left->key > right->key) - (left->key < right->key);
}

void clock_hub_seal(Clock *hub) {
    if (!hub)
        return;
    qsort(hub->entries, hub->count, sizeof(ClockEntry), compare_entries);
    uint32_t last = 0;
    for (uint32_t i = 1; i < hub->count; i++) {
        if (hub->entries[i].key != hub->entries[last].key)
            hub->entries[++last] = hub->entries[i];
        else
            hub->entries[last].tick = MAX(hub->entries[last].tick, hub->entries[i].tick);
    }
    hub->count = last + 1;
}

// Joins the hub's entries of some homes, which are in order.
static void share_homes(Clock **clock, const Clock *hub, const uint32_t *homes, uint32_t count) {
    Clock *share = NULL;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t at = clock_seek(hub, id_pair(homes[i], 0));
             at < hub->count && home_of(&hub->entries[at]) == homes[i]; at++)
            append(&share, &hub->entries[at]);
    if (share)
        join_and_drop(clock, share);
}

void clock_hub_share(const Lanes *lanes, Clock **clock, Clock *hub, uint32_t home) {
    const GArray *lists[] = {lanes->plan->neighbours[home], lanes->exact_homes};
    if (!hub || (lists[0] ? lists[0]->len : 0) + lists[1]->len >= hub->count / 4) {
        clock_import(lanes, clock, hub, home);
        return;
    }
    share_homes(clock, hub, &home, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        if (lists[i])
            share_homes(clock, hub, (const uint32_t *)lists[i]->data, lists[i]->len);
}
