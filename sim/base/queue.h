// A priority queue on two-word keys, least first. A zeroed Queue is empty.
//
// Ranks in lock-step push their keys in rising order. Those go to a sorted ring, at a cost that does not grow with
// the number of ranks; only the others go to a heap.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t major, minor;
    void *item;
} QueueEntry;

typedef struct {
    QueueEntry *ring, *heap;
    size_t ring_first, ring_count, ring_capacity, heap_count, heap_capacity;
} Queue;

static inline bool queue_before(const QueueEntry *a, const QueueEntry *b) {
    return a->major != b->major ? a->major < b->major : a->minor < b->minor;
}

// The least entry, or NULL.
static inline const QueueEntry *queue_peek(const Queue *queue) {
    const QueueEntry *ring = queue->ring_count ? &queue->ring[queue->ring_first] : NULL;
    return queue->heap_count && (!ring || queue_before(queue->heap, ring)) ? queue->heap : ring;
}

void queue_push(Queue *queue, QueueEntry entry);
// The queue must not be empty.
QueueEntry queue_pop(Queue *queue);
void queue_clear(Queue *queue);
