#include "sim/base/queue.h"

#include <glib.h>
#include <string.h>

static QueueEntry *ring_at(const Queue *queue, size_t index) {
    return &queue->ring[(queue->ring_first + index) & (queue->ring_capacity - 1)];
}

static void ring_push(Queue *queue, QueueEntry entry) {
    size_t old = queue->ring_capacity;
    if (queue->ring_count == old) {
        queue->ring_capacity = MAX(2 * old, 16);
        queue->ring = g_renew(QueueEntry, queue->ring, queue->ring_capacity);
        memcpy(queue->ring + old, queue->ring, queue->ring_first * sizeof(QueueEntry));
    }
    *ring_at(queue, queue->ring_count++) = entry;
}

static void heap_push(Queue *queue, QueueEntry entry) {
    if (queue->heap_count == queue->heap_capacity) {
        queue->heap_capacity = MAX(2 * queue->heap_capacity, 16);
        queue->heap = g_renew(QueueEntry, queue->heap, queue->heap_capacity);
    }
    size_t at = queue->heap_count++;
    for (; at && queue_before(&entry, &queue->heap[(at - 1) / 2]); at = (at - 1) / 2)
        queue->heap[at] = queue->heap[(at - 1) / 2];
    queue->heap[at] = entry;
}

void queue_push(Queue *queue, QueueEntry entry) {
    if (!queue->ring_count || !queue_before(&entry, ring_at(queue, queue->ring_count - 1)))
        ring_push(queue, entry);
    else
        heap_push(queue, entry);
}

QueueEntry queue_pop(Queue *queue) {
    const QueueEntry *top = queue_peek(queue);
    g_assert(top);
    QueueEntry least = *top;
    if (top != queue->heap) {
        queue->ring_first = (queue->ring_first + 1) & (queue->ring_capacity - 1);
        queue->ring_count--;
        return least;
    }
    QueueEntry last = queue->heap[--queue->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < queue->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < queue->heap_count && queue_before(&queue->heap[child + 1], &queue->heap[child]);
        if (!queue_before(&queue->heap[child], &last))
            break;
        queue->heap[at] = queue->heap[child];
    }
    queue->heap[at] = last;
    return least;
}

void queue_clear(Queue *queue) {
    g_free(queue->ring);
    g_free(queue->heap);
    *queue = (Queue){0};
}
