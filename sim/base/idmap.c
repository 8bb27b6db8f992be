#include "sim/base/idmap.h"

static void grow(IdMap *map) {
    IdMap old = *map;
    map->capacity = MAX(2 * old.capacity, 8);
    map->slots = g_new0(IdSlot, map->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value)
            *idmap_probe(map, old.slots[i].key) = old.slots[i];
    g_free(old.slots);
}

void idmap_put(IdMap *map, uint64_t key, void *value) {
    if (2 * (map->count + 1) > map->capacity)
        grow(map);
    IdSlot *slot = idmap_probe(map, key);
    map->count += !slot->value;
    *slot = (IdSlot){key, value};
}

void *idmap_next(const IdMap *map, size_t *at) {
    while (*at < map->capacity) {
        void *value = map->slots[(*at)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void idmap_clear(IdMap *map, GDestroyNotify destroy) {
    void *value = NULL;
    for (size_t at = 0; destroy && (value = idmap_next(map, &at));)
        destroy(value);
    g_free(map->slots);
    *map = (IdMap){0};
}
