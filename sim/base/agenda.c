#include "sim/base/agenda.h"

#include <glib.h>

enum { FIRST_CAPACITY = 2, LARGEST_SPARE = 64, FETCHED_AHEAD = 6, FETCHED_BYTES = 192, CACHE_LINE = 64 };

struct AgendaBatch {
    Picos time;
    size_t taken, count, capacity;
    AgendaEntry *entries;
    AgendaBatch *next_spare;
};

static AgendaBatch **slot_of(Agenda *agenda, Picos time) {
    return &agenda->open[((uint64_t)time * 0x9E3779B97F4A7C15U >> 32) % AGENDA_OPEN_BATCHES];
}

void agenda_add(Agenda *agenda, Picos time, AgendaEntry entry) {
    AgendaBatch **slot = slot_of(agenda, time), *batch = *slot;
    if (!batch || batch->time != time) {
        batch = *slot = agenda->spare ? agenda->spare : g_new0(AgendaBatch, 1);
        agenda->spare = batch->next_spare;
        batch->time = time;
        batch->taken = batch->count = 0;
        queue_push(&agenda->batches, (QueueEntry){(uint64_t)time, agenda->batch_count++, batch});
    }
    if (batch->count == batch->capacity) {
        batch->capacity = MAX(4 * batch->capacity, FIRST_CAPACITY);
        batch->entries = g_renew(AgendaEntry, batch->entries, batch->capacity);
    }
    batch->entries[batch->count++] = entry;
}

static void retire_first(Agenda *agenda) {
    AgendaBatch *batch = queue_pop(&agenda->batches).item, **slot = slot_of(agenda, batch->time);
    if (*slot == batch)
        *slot = NULL;
    if (batch->capacity > LARGEST_SPARE) {
        g_clear_pointer(&batch->entries, g_free);
        batch->capacity = 0;
    }
    batch->next_spare = agenda->spare;
    agenda->spare = batch;
}

AgendaEntry agenda_take(Agenda *agenda) {
    AgendaBatch *batch = queue_peek(&agenda->batches)->item;
    AgendaEntry entry = batch->entries[batch->taken++];
    for (size_t at = 0; batch->taken + FETCHED_AHEAD < batch->count && at < FETCHED_BYTES; at += CACHE_LINE)
        __builtin_prefetch((char *)batch->entries[batch->taken + FETCHED_AHEAD].item + at);
    if (batch->taken == batch->count)
        retire_first(agenda);
    return entry;
}

void agenda_clear(Agenda *agenda) {
    while (queue_peek(&agenda->batches))
        retire_first(agenda);
    while (agenda->spare) {
        AgendaBatch *batch = agenda->spare;
        agenda->spare = batch->next_spare;
        g_free(batch->entries);
        g_free(batch);
    }
    queue_clear(&agenda->batches);
}
