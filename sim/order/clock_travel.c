// What a clock keeps, and what it drops, when it goes to another home (see clock.h).
#include "sim/order/clock.h"

// In place of a home: a join node, which keeps what any member's home could want of another's.
#define ANY_HOME UINT32_MAX

static uint32_t home_of(uint64_t key) {
    return (uint32_t)(key >> 32);
}

static bool is_exact(const Chains *chains, uint32_t owner) {
    return chains->exact && chains->exact[owner];
}

static bool is_kept(const Chains *chains, uint32_t owner, uint32_t home) {
    if (owner == home || is_exact(chains, owner))
        return true;
    return home == ANY_HOME ? chains->plan->neighbours[owner] != NULL : plan_are_neighbours(chains->plan, home, owner);
}

static void leak(const Chains *chains, const ClockEntry *entry) {
    Chain *chain = chains->chains->pdata[(uint32_t)entry->key];
    chain->leaked = MAX(chain->leaked, entry->tick);
}

// Notes every entry as dropped, unless its home is exact.
static void leak_all(const Chains *chains, const Clock *clock) {
    for (uint32_t i = 0; i < clock->count; i++)
        if (!is_exact(chains, home_of(clock->entries[i].key)))
            leak(chains, &clock->entries[i]);
    if (clock->count || clock_fork(clock)->leaked)
        return;
    clock_fork(clock)->leaked = true;
    leak_all(chains, clock_fork(clock)->halves[0]);
    leak_all(chains, clock_fork(clock)->halves[1]);
}

static Clock *sift_array(const Chains *chains, Clock *array, uint32_t home) {
    uint32_t first_dropped = 0;
    for (uint32_t known = home; first_dropped < array->count; first_dropped++) {
        uint32_t owner = home_of(array->entries[first_dropped].key);
        if (owner != known && !is_kept(chains, owner, home))
            break;
        known = owner;
    }
    if (first_dropped == array->count)
        return clock_balanced(clock_ref(array));
    Clock *kept = clock_new(array->count - 1);
    for (uint32_t i = 0; i < array->count; i++) {
        if (i < first_dropped || is_kept(chains, home_of(array->entries[i].key), home))
            kept->entries[kept->count++] = array->entries[i];
        else
            leak(chains, &array->entries[i]);
    }
    if (kept->count)
        return clock_balanced(kept);
    g_free(kept);
    return NULL;
}

// A new reference to the entries that `home` keeps. The others are noted as dropped.
static Clock *sift(const Chains *chains, Clock *clock, uint32_t home) {
    if (clock->count)
        return sift_array(chains, clock, home);
    const ClockFork *fork = clock_fork(clock);
    if (fork->bit > UINT32_MAX)
        return clock_with_halves(clock, sift(chains, fork->halves[0], home), sift(chains, fork->halves[1], home));
    if (is_kept(chains, home_of(fork->prefix), home))
        return clock_ref(clock);
    leak_all(chains, clock);
    return NULL;
}

static void join_and_drop(Clock **clock, Clock *other) {
    clock_join(clock, other);
    clock_unref(other);
}

void clock_import(const Chains *chains, Clock **clock, Clock *other, uint32_t home) {
    if (other)
        join_and_drop(clock, sift(chains, other, home));
}

// Appends to an array that only this function has made, whose capacity is its count rounded up to a power of two.
static void append(Clock **array, const ClockEntry *entry) {
    if (!*array)
        *array = clock_new(4);
    else if ((*array)->count >= 4 && !((*array)->count & ((*array)->count - 1)))
        *array = g_realloc(*array, sizeof(Clock) + 2 * (size_t)(*array)->count * sizeof(ClockEntry));
    (*array)->entries[(*array)->count++] = *entry;
}

// While the members' clocks are arrays, the join node's is an unsorted list of their entries. From the first trie that
// it keeps, it is a trie too.
void clock_join_node_gather(const Chains *chains, Clock **join_node, Clock *member) {
    leak_all(chains, member);
    Clock *kept = sift(chains, member, ANY_HOME);
    if (kept && kept->count && (!*join_node || (*join_node)->count)) {
        for (uint32_t i = 0; i < kept->count; i++)
            append(join_node, &kept->entries[i]);
    } else if (kept) {
        clock_join_node_seal(join_node);
        clock_join(join_node, kept);
    }
    clock_unref(kept);
}

static int compare_entries(const void *a, const void *b) {
    const ClockEntry *left = a, *right = b;
    return (left->key > right->key) - (left->key < right->key);
}

void clock_join_node_seal(Clock **join_node) {
    Clock *list = *join_node;
    if (!list || !list->count)
        return;
    qsort(list->entries, list->count, sizeof(ClockEntry), compare_entries);
    uint32_t last = 0;
    for (uint32_t i = 1; i < list->count; i++) {
        if (list->entries[i].key != list->entries[last].key)
            list->entries[++last] = list->entries[i];
        else
            list->entries[last].tick = MAX(list->entries[last].tick, list->entries[i].tick);
    }
    list->count = last + 1;
    *join_node = clock_balanced(list);
}

void clock_join_node_share(const Chains *chains, Clock **clock, Clock *join_node, uint32_t home) {
    const GArray *lists[] = {chains->plan->neighbours[home], chains->exact_homes};
    if (join_node->count || (lists[0] ? lists[0]->len : 0) + lists[1]->len >= chains->plan->ranks / 4) {
        clock_import(chains, clock, join_node, home);
        return;
    }
    Clock *share = clock_of_home(join_node, home);
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (uint32_t k = 0; lists[i] && k < lists[i]->len; k++)
            join_and_drop(&share, clock_of_home(join_node, g_array_index(lists[i], uint32_t, k)));
    join_and_drop(clock, share);
}
