// Vector clocks whose size does not grow with the number of GPUs.
//
// A chain is a sequence of ops in a fixed order, such as a stream, and belongs to a home: a rank and its GPU. A clock
// holds, for some chains, the latest tick known to have ended. Only a home and its neighbours (see Plan) ever ask about
// its chains, so an entry is dropped when it travels anywhere else. That loses order which goes out through a third
// party and comes back. Each chain therefore remembers the latest tick that it lost: a later tick that a clock lacks is
// certainly unordered, and an earlier one is in doubt. The checker settles a doubt by stepping again with that home
// marked `exact`, so that its entries are never dropped.
//
// A small clock is one sorted array. A large one, as of a program with a stream or a thread for each request, is a
// binary trie of those. Clocks share their subtrees, so an op costs what it changes, and not what its clock holds.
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
    uint32_t references, count; // a count of 0 says that a ClockFork lies in place of the entries
    ClockEntry entries[];       // by key
} Clock;

// The keys below a fork share the bits above `bit`, which picks the half.
typedef struct {
    uint64_t prefix, bit;
    Clock *halves[2];
    Clock *within; // a fork that clock_includes has found to have all that this one has, or NULL
    bool leaked;   // every entry below it has been noted in its chain as dropped
} ClockFork;

static inline ClockFork *clock_fork(const Clock *clock) {
    return (ClockFork *)clock->entries;
}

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

void clock_free(Clock *clock);

static inline void clock_unref(Clock *clock) {
    if (clock && !--clock->references)
        clock_free(clock);
}

// In an array, the index of the first entry whose key is not below `key`.
static inline uint32_t clock_seek(const Clock *clock, uint64_t key) {
    uint32_t low = 0, high = clock->count;
    while (high - low > 8) {
        uint32_t middle = (low + high) / 2;
        *(clock->entries[middle].key < key ? &low : &high) = middle;
    }
    while (low < high && clock->entries[low].key < key)
        low++;
    return low;
}

// The latest tick that the clock has of the chain with this key, or 0.
static inline uint64_t clock_tick(const Clock *clock, uint64_t key) {
    if (!clock)
        return 0;
    while (!clock->count)
        clock = clock_fork(clock)->halves[(key & clock_fork(clock)->bit) != 0];
    uint32_t at = clock_seek(clock, key);
    return at < clock->count && clock->entries[at].key == key ? clock->entries[at].tick : 0;
}

// Whether `epoch` happens before the moment that `clock` stands for.
static inline Order clock_order(const Clock *clock, Epoch epoch) {
    if (clock_tick(clock, epoch.chain->key) >= epoch.tick)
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

// The entries of one home, as a new reference.
Clock *clock_of_home(Clock *clock, uint32_t home);
// Takes an array of any length, and makes it a trie if it is long.
Clock *clock_balanced(Clock *array);
// An array with room for `capacity` entries, and none yet.
Clock *clock_new(size_t capacity);
// Takes the two halves, either of which may be NULL, of what is left of a fork.
Clock *clock_with_halves(Clock *fork, Clock *low, Clock *high);

// clock_travel.c

// As clock_join, for a clock of `home` and one from another.
void clock_import(const Chains *chains, Clock **clock, Clock *other, uint32_t home);

// A join node gathers the clocks of a collective's members, is sealed, and then gives each member its share. That costs
// each member the same however many there are.
void clock_join_node_gather(const Chains *chains, Clock **join_node, Clock *member);
void clock_join_node_seal(Clock **join_node);
void clock_join_node_share(const Chains *chains, Clock **clock, Clock *join_node, uint32_t home);
