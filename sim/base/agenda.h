// Things to do, by time, and at one time in the order added.
//
// Thousands of ranks in lock-step schedule for the same instant, so entries are kept in a batch for each time, and only
// the batches are sorted. Items are fetched into the cache a few entries ahead.
#pragma once

#include "sim/base/picos.h"
#include "sim/base/queue.h"

enum { AGENDA_OPEN_BATCHES = 256 };

typedef struct {
    void *item;
    int kind;
} AgendaEntry;

typedef struct AgendaBatch AgendaBatch;

// A zeroed Agenda is empty.
typedef struct {
    Queue batches;
    uint64_t batch_count;
    AgendaBatch *open[AGENDA_OPEN_BATCHES]; // by a hash of the time: the latest batch, which alone may grow
    AgendaBatch *spare;
} Agenda;

// PICOS_NEVER if it is empty.
static inline Picos agenda_next(const Agenda *agenda) {
    const QueueEntry *first = queue_peek(&agenda->batches);
    return first ? (Picos)first->major : PICOS_NEVER;
}

void agenda_add(Agenda *agenda, Picos time, AgendaEntry entry);
// It must not be empty.
AgendaEntry agenda_take(Agenda *agenda);
void agenda_clear(Agenda *agenda);
