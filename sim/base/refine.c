#include "sim/base/refine.h"

#include <string.h>

enum { MOST_ROUNDS = 256 };

uint64_t colour_with_real(uint64_t colour, double fact) {
    float rounded = (float)fact;
    uint32_t bits = 0;
    memcpy(&bits, &rounded, sizeof bits);
    return colour_with(colour, bits);
}

uint64_t colour_of_bytes(const void *bytes, size_t size) {
    uint64_t colour = 0, word = 0;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)bytes + at, sizeof word);
        colour += id_hash(word + (at + 1) * 0x9E3779B97F4A7C15U);
    }
    for (word = 0; at < size; at++)
        word = word << 8 | ((const unsigned char *)bytes)[at];
    return colour_with(colour, word);
}

uint32_t colours_number(const uint64_t *colours, uint32_t count, uint32_t *classes) {
    IdMap numbers = {0};
    for (uint32_t vertex = 0; vertex < count; vertex++) {
        uint32_t number = GPOINTER_TO_UINT(idmap_get(&numbers, colours[vertex]));
        if (!number) {
            number = (uint32_t)numbers.count + 1;
            idmap_put(&numbers, colours[vertex], GUINT_TO_POINTER(number));
        }
        if (classes)
            classes[vertex] = number - 1;
    }
    uint32_t found = (uint32_t)numbers.count;
    idmap_clear(&numbers, NULL);
    return found;
}

bool colours_refine(uint64_t *colours, uint32_t count, const GArray *arcs) {
    g_autofree uint64_t *sums = g_new0(uint64_t, count);
    uint32_t before = colours_number(colours, count, NULL);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        for (uint32_t i = 0; i < arcs->len; i++) {
            const Arc *arc = &g_array_index(arcs, Arc, i);
            sums[arc->from] += id_hash(colours[arc->to] + arc->label);
            sums[arc->to] += id_hash(colours[arc->from] + ~arc->label);
        }
        for (uint32_t vertex = 0; vertex < count; vertex++) {
            colours[vertex] = colour_with(colours[vertex], sums[vertex]);
            sums[vertex] = 0;
        }
        uint32_t after = colours_number(colours, count, NULL);
        if (after == before)
            return true;
        before = after;
    }
    return false;
}
