// A map from 64-bit keys to non-NULL pointers, for the lookups that every op makes: it inlines to a multiply and a
// probe, where GHashTable calls two functions through pointers. A zeroed IdMap is empty. Nothing is ever removed.
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    uint64_t key;
    void *value;
} IdSlot;

typedef struct {
    IdSlot *slots;
    size_t capacity, count; // the capacity is 0 or a power of two, and at least twice the count
} IdMap;

static inline uint64_t id_pair(uint32_t high, uint32_t low) {
    return (uint64_t)high << 32 | low;
}

// Mixes all bits of `key` (the SplitMix64 finaliser).
static inline uint64_t id_hash(uint64_t key) {
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9U;
    key = (key ^ key >> 27) * 0x94D049BB133111EBU;
    return key ^ key >> 31;
}

static inline size_t idmap_home(uint64_t key) {
    return (key ^ key >> 29) * 0x9E3779B97F4A7C15U >> 32;
}

// These two need a map with slots.
static inline void idmap_prefetch(const IdMap *map, uint64_t key) {
    __builtin_prefetch(&map->slots[idmap_home(key) & (map->capacity - 1)]);
}

static inline IdSlot *idmap_probe(const IdMap *map, uint64_t key) {
    for (size_t at = idmap_home(key);; at++) {
        IdSlot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->value || slot->key == key)
            return slot;
    }
}

static inline void *idmap_get(const IdMap *map, uint64_t key) {
    return map->capacity ? idmap_probe(map, key)->value : NULL;
}

void idmap_put(IdMap *map, uint64_t key, void *value);

// The value of `key`, which is first set to `size` zeroed bytes from g_malloc if there is none.
static inline void *idmap_ensure(IdMap *map, uint64_t key, size_t size) {
    void *value = idmap_get(map, key);
    if (!value) {
        value = g_malloc0(size);
        idmap_put(map, key, value);
    }
    return value;
}

// The next value from position `*at`, which starts at 0, or NULL after the last.
void *idmap_next(const IdMap *map, size_t *at);

// Empties the map, calling `destroy` (which may be NULL) on each value.
void idmap_clear(IdMap *map, GDestroyNotify destroy);
