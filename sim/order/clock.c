#include "sim/order/clock.h"

#include <string.h>

enum { LONGEST_ARRAY = 32 };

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

Clock *clock_new(size_t capacity) {
    Clock *clock = g_malloc(sizeof(Clock) + capacity * sizeof(ClockEntry));
    *clock = (Clock){1, 0};
    return clock;
}

void clock_free(Clock *clock) {
    if (!clock->count) {
        clock_unref(clock_fork(clock)->halves[0]);
        clock_unref(clock_fork(clock)->halves[1]);
        clock_unref(clock_fork(clock)->within);
    }
    g_free(clock);
}

// Bounds on a clock's keys.
static uint64_t least_key(const Clock *clock) {
    return clock->count ? clock->entries[0].key : clock_fork(clock)->prefix;
}

static uint64_t greatest_key(const Clock *clock) {
    return clock->count ? clock->entries[clock->count - 1].key
                        : clock_fork(clock)->prefix + 2 * clock_fork(clock)->bit - 1;
}

static uint64_t highest_differing_bit(uint64_t a, uint64_t b) {
    return UINT64_C(1) << (63 - __builtin_clzll(a ^ b));
}

// Takes the two halves.
static Clock *fork_new(uint64_t bit, Clock *low, Clock *high) {
    Clock *fork = g_malloc(sizeof(Clock) + sizeof(ClockFork));
    *fork = (Clock){1, 0};
    *clock_fork(fork) = (ClockFork){least_key(low) & ~(2 * bit - 1), bit, {low, high}, NULL, false};
    return fork;
}

static bool has_halves(const Clock *clock, const Clock *low, const Clock *high) {
    return !clock->count && clock_fork(clock)->halves[0] == low && clock_fork(clock)->halves[1] == high;
}

Clock *clock_with_halves(Clock *fork, Clock *low, Clock *high) {
    if (!low || !high)
        return low ? low : high;
    if (!has_halves(fork, low, high))
        return fork_new(clock_fork(fork)->bit, low, high);
    low->references--;
    high->references--;
    return clock_ref(fork);
}

// A new reference to the entries of an array from `first` up to `end`.
static Clock *slice(Clock *array, uint32_t first, uint32_t end) {
    if (first == end || end - first == array->count)
        return first == end ? NULL : clock_ref(array);
    Clock *part = clock_new(end - first);
    part->count = end - first;
    memcpy(part->entries, array->entries + first, part->count * sizeof(ClockEntry));
    return part;
}

// New references to the entries without and with a bit, above which the clock's keys agree.
static void halve(Clock *clock, uint64_t bit, Clock *halves[2]) {
    if (clock->count) {
        uint32_t middle = clock_seek(clock, (least_key(clock) & ~(2 * bit - 1)) | bit);
        halves[0] = slice(clock, 0, middle);
        halves[1] = slice(clock, middle, clock->count);
    } else if (clock_fork(clock)->bit == bit) {
        halves[0] = clock_ref(clock_fork(clock)->halves[0]);
        halves[1] = clock_ref(clock_fork(clock)->halves[1]);
    } else {
        bool high = least_key(clock) & bit;
        halves[high] = clock_ref(clock);
        halves[!high] = NULL;
    }
}

Clock *clock_balanced(Clock *array) {
    if (array->count <= LONGEST_ARRAY)
        return array;
    uint64_t bit = highest_differing_bit(least_key(array), greatest_key(array));
    Clock *halves[2];
    halve(array, bit, halves);
    clock_unref(array);
    return fork_new(bit, clock_balanced(halves[0]), clock_balanced(halves[1]));
}

Clock *clock_of_home(Clock *clock, uint32_t home) {
    uint64_t first = id_pair(home, 0), end = id_pair(home + 1, 0);
    while (!clock->count && clock_fork(clock)->bit > UINT32_MAX)
        clock = clock_fork(clock)->halves[(first & clock_fork(clock)->bit) != 0];
    if (clock->count)
        return slice(clock, clock_seek(clock, first), clock_seek(clock, end));
    return least_key(clock) >> 32 == home ? clock_ref(clock) : NULL;
}

static bool array_includes(const Clock *outer, const Clock *inner) {
    const ClockEntry *have = outer->entries, *end = have + outer->count;
    for (const ClockEntry *need = inner->entries; need < inner->entries + inner->count; need++) {
        while (have < end && have->key < need->key)
            have++;
        if (have == end || have->key != need->key || have->tick < need->tick)
            return false;
    }
    return true;
}

// Two tries that grow side by side, a little at a time, are compared only where they have changed.
static bool includes_fork(const Clock *outer, ClockFork *inner) {
    if (inner->within == outer)
        return true;
    if (!clock_includes(outer, inner->halves[1]) || !clock_includes(outer, inner->halves[0]))
        return false;
    if (!outer->count && !clock_fork(outer)->within) { // so no references go round in a circle
        clock_unref(inner->within);
        inner->within = clock_ref((Clock *)outer);
    }
    return true;
}

bool clock_includes(const Clock *outer, const Clock *inner) {
    if (!outer || !inner || outer == inner)
        return !inner || outer == inner;
    while (!outer->count && (least_key(inner) ^ greatest_key(inner)) < clock_fork(outer)->bit)
        outer = clock_fork(outer)->halves[(least_key(inner) & clock_fork(outer)->bit) != 0];
    if (!inner->count)
        return outer == inner || includes_fork(outer, clock_fork(inner));
    if (outer->count)
        return outer == inner || array_includes(outer, inner);
    for (const ClockEntry *need = inner->entries; need < inner->entries + inner->count; need++)
        if (clock_tick(outer, need->key) < need->tick)
            return false;
    return true;
}

static Clock *merge_arrays(const Clock *a, const Clock *b) {
    Clock *both = clock_new(a->count + b->count);
    for (uint32_t i = 0, j = 0; i < a->count || j < b->count;) {
        ClockEntry left = i < a->count ? a->entries[i] : (ClockEntry){UINT64_MAX, 0};
        ClockEntry right = j < b->count ? b->entries[j] : (ClockEntry){UINT64_MAX, 0};
        both->entries[both->count++] =
            left.key < right.key || (left.key == right.key && left.tick > right.tick) ? left : right;
        i += left.key <= right.key;
        j += right.key <= left.key;
    }
    return clock_balanced(both);
}

// A new reference to the union of two clocks of which one at least is a fork. It shares all that it can with them.
G_GNUC_NO_INLINE static Clock *merge_tries(Clock *a, Clock *b) {
    uint64_t bit = highest_differing_bit(MIN(least_key(a), least_key(b)), MAX(greatest_key(a), greatest_key(b)));
    Clock *halves[2], *others[2];
    halve(a, bit, halves);
    halve(b, bit, others);
    for (int half = 0; half < 2; half++) {
        clock_join(&halves[half], others[half]);
        clock_unref(others[half]);
    }
    Clock *same = has_halves(b, halves[0], halves[1]) ? b : has_halves(a, halves[0], halves[1]) ? a : NULL;
    return same ? clock_with_halves(same, halves[0], halves[1]) : fork_new(bit, halves[0], halves[1]);
}

void clock_join_both(Clock **clock, Clock *other) {
    Clock *old = *clock;
    if (!old->count || !other->count)
        *clock = merge_tries(old, other);
    else if (array_includes(other, old))
        *clock = clock_ref(other);
    else if (array_includes(old, other))
        return;
    else
        *clock = merge_arrays(old, other);
    clock_unref(old);
}

G_GNUC_NO_INLINE static void add_entry(Clock **clock, ClockEntry entry) {
    Clock *alone = clock_new(1);
    alone->entries[alone->count++] = entry;
    clock_join(clock, alone);
    if (!--alone->references)
        g_free(alone);
}

void clock_advance(Clock **clock, Epoch epoch) {
    Clock *old = *clock;
    uint32_t at = old ? clock_seek(old, epoch.chain->key) : 0;
    if (!old || at == old->count || old->entries[at].key != epoch.chain->key) {
        add_entry(clock, (ClockEntry){epoch.chain->key, epoch.tick});
        return;
    }
    if (old->entries[at].tick >= epoch.tick)
        return;
    if (old->references > 1) {
        *clock = g_memdup2(old, sizeof(Clock) + old->count * sizeof(ClockEntry));
        (*clock)->references = 1;
        old->references--;
    }
    (*clock)->entries[at].tick = epoch.tick;
}
