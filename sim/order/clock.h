// Vector clocks whose size does not grow with the number of GPUs.
//
// A chain is a sequence of ops in a fixed order, such as a stream, and belongs to a home: a rank and its GPU. A clock
// holds, for some chains, the latest tick known to have ended. Only a home and its neighbours (see Plan) ever ask about
// its chains, so an entry is dropped when it travels anywhere else. That loses order which goes out through a third
// party and comes back. Each chain therefore remembers the latest tick that it lost: a later tick that a clock lacks is
// certainly unordered, and an earlier one is in doubt. The checker settles a doubt by stepping again with that home
// marked `exact`, so that its entries are never dropped.
#pragma once

#include "sim/trace/plan.h"

typedef struct {
    uint64_t key;    // its home above its number
    uint64_t ticks;  // given out so far
    uint64_t leaked; // the latest that some clock has dropped
} Chain;

// The end of one op.
typedef struct {
    Chain *chain;
    uint64_t tick;
} Epoch;

typedef struct {
    uint64_t key, tick;
} ClockEntry;

// Counted, and never changed while shared. NULL is the empty clock.
typedef struct {
    uint32_t references, count;
    ClockEntry entries[]; // by key
} Clock;

typedef struct {
    const Plan *plan;
    const uint8_t *exact; // by home, or NULL for none
    GArray *exact_homes;  // uint32_t: the same, as a list
    GPtrArray *chains;
} Chains;

typedef enum { ORDER_CERTAIN, ORDER_NONE, ORDER_IN_DOUBT } Order;

void chains_init(Chains *chains, const Plan *plan, const uint8_t *exact);
void chains_clear(Chains *chains);
Chain *chain_new(Chains *chains, uint32_t home);

static inline uint32_t chain_home(const Chain *chain) {
    return (uint32_t)(chain->key >> 32);
}

static inline Epoch chain_next(Chain *chain) {
    return (Epoch){chain, ++chain->ticks};
}

static inline Clock *clock_ref(Clock *clock) {
    if (clock)
        clock->references++;
    return clock;
}

static inline void clock_unref(Clock *clock) {
    if (clock && !--clock->references)
        g_free(clock);
}

// The index of the first entry whose key is not below `key`.
static inline uint32_t clock_seek(const Clock *clock, uint64_t key) {
    uint32_t low = 0, high = clock ? clock->count : 0;
    while (high - low > 8) {
        uint32_t middle = (low + high) / 2;
        *(clock->entries[middle].key < key ? &low : &high) = middle;
    }
    while (low < high && clock->entries[low].key < key)
        low++;
    return low;
}

// Whether `epoch` happens before the moment that `clock` stands for.
static inline Order clock_order(const Clock *clock, Epoch epoch) {
    uint32_t at = clock_seek(clock, epoch.chain->key);
    if (clock && at < clock->count && clock->entries[at].key == epoch.chain->key &&
        clock->entries[at].tick >= epoch.tick)
        return ORDER_CERTAIN;
    return epoch.tick > epoch.chain->leaked ? ORDER_NONE : ORDER_IN_DOUBT;
}

// Whether `outer` has all that `inner` has.
bool clock_includes(const Clock *outer, const Clock *inner);

void clock_advance(Clock **clock, Epoch epoch);
void clock_join_both(Clock **clock, Clock *other);

static inline void clock_join(Clock **clock, Clock *other) {
    if (!*clock)
        *clock = clock_ref(other);
    else if (other && other != *clock)
        clock_join_both(clock, other);
}
// The same, for a clock of `home` and one from another.
void clock_import(const Chains *chains, Clock **clock, Clock *other, uint32_t home);

// A join node gathers the clocks of a collective's members, is sealed, and then gives each member its share. That costs
// each member the same however many there are.
void clock_join_node_gather(const Chains *chains, Clock **join_node, const Clock *member);
void clock_join_node_seal(Clock *join_node);
void clock_join_node_share(const Chains *chains, Clock **clock, Clock *join_node, uint32_t home);
