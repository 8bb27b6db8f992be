// The accesses to one buffer that a later access could still race with.
//
// An access is forgotten where a write that comes after it covers it: whatever races with it there races with that
// write. Of one chain's reads of the same bytes, the latest few lines are kept: whatever races with an earlier one
// races with them. So a history's size follows the buffer's pieces and the chains, and not the length of the trace.
#pragma once

#include "sim/order/buffer.h"

typedef struct Cell Cell;

// A zeroed History is empty.
typedef struct {
    Cell *trees[MODE_ATOMIC + 1]; // by mode
} History;

// Called for an earlier access that is not certainly ordered. `guessed` is whether it is. Returns whether
// that access has been reported enough, and may be forgotten.
typedef bool (*Unordered)(void *context, Footprint *earlier, bool guessed, Order order);

typedef struct {
    const Clock *clock; // what happens before the access
    Unordered report;
    void *context;
    GPtrArray *scratch;
    // If not 0, this is the fast pass, and the number tells the op from those that end with it. No footprint is then
    // kept, and `report` gets none.
    uint32_t serial;
    // If not 0, the access must not stand in for others, and the number tells where in the source its op is. It then
    // makes the history forget only the chain's earlier accesses from the same place.
    uint32_t place;
} Visit;

// Reports the accesses of other ops that conflict with this one, and then remembers it.
void history_access(History *history, Footprint *footprint, const Access *access, const Visit *visit);

// Reports every access, as for a `free`.
void history_sweep(const History *history, const Visit *visit);

// Brings into the processor's cache what an access looks at first.
void history_prefetch(const History *history);

void history_clear(History *history);

static inline bool modes_conflict(Mode a, Mode b) {
    return a != b || a == MODE_WRITE;
}
