#include "key_clocks.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { FIRST_ROOM = 1024, CHUNK_BYTES = 1 << 20, LEAST_COUNT = 8 };

typedef struct {
    const void *key;
    uint32_t *calls, count;
} Slot;

static atomic_bool busy;

static struct {
    Slot *slots;
    size_t count, room;
    uint32_t *spare; // the rest of the latest chunk, which clocks are cut from
    size_t spare_count;
} table;

static void lock(void) {
    while (atomic_exchange_explicit(&busy, true, memory_order_acquire))
        sched_yield();
}

static void unlock(void) {
    atomic_store_explicit(&busy, false, memory_order_release);
}

static Slot *slot_of(const void *key) {
    size_t at = hash_address(key) % table.room;
    while (table.slots[at].calls && table.slots[at].key != key)
        at = (at + 1) % table.room;
    return &table.slots[at];
}

static void grow_table(void) {
    Slot *old = table.slots;
    size_t old_room = table.room;
    table.room = MAX(4 * old_room, FIRST_ROOM);
    table.slots = allocate_pages(table.room * sizeof(Slot));
    for (size_t i = 0; i < old_room; i++)
        if (old[i].calls)
            *slot_of(old[i].key) = old[i];
    if (old)
        munmap(old, old_room * sizeof(Slot));
}

// A clock at least doubles, so those that it leaves behind take no more than it does.
static void widen(Slot *slot, uint32_t count) {
    count = MAX(MAX(count, LEAST_COUNT), 2 * slot->count);
    if (table.spare_count < count) {
        table.spare = allocate_pages(CHUNK_BYTES);
        table.spare_count = CHUNK_BYTES / sizeof(uint32_t);
    }
    if (slot->calls)
        memcpy(table.spare, slot->calls, slot->count * sizeof(uint32_t));
    slot->calls = table.spare;
    slot->count = count;
    table.spare += count;
    table.spare_count -= count;
}

void key_clock_give(const void *key, const uint32_t *calls, uint32_t count) {
    lock();
    if (2 * table.count >= table.room)
        grow_table();
    Slot *slot = slot_of(key);
    table.count += !slot->calls;
    slot->key = key;
    if (!slot->calls || slot->count < count)
        widen(slot, count);
    for (uint32_t i = 0; i < count; i++)
        slot->calls[i] = MAX(slot->calls[i], calls[i]);
    unlock();
}

bool key_clock_take(const void *key, uint32_t *calls) {
    lock();
    const Slot *slot = table.room ? slot_of(key) : NULL;
    bool found = slot && slot->calls;
    for (uint32_t i = 0; found && i < slot->count; i++)
        if (slot->calls[i]) // a clock may have more room than there can be threads
            calls[i] = MAX(calls[i], slot->calls[i]);
    unlock();
    return found;
}

// Another thread of the parent may have been changing the table, so it is left as it is.
void key_clocks_forget(void) {
    memset(&table, 0, sizeof table);
    unlock();
}
