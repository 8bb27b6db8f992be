// The races and lifetime faults of one interleaving, from every pair of accesses.
#include "tests/twin/model.h"

static void add_instance(TwinModel *m, const char *kind, const char *hazard, const TwinBuffer *buffer,
                         const TwinOp *first, const TwinOp *second) {
    SkewFinding finding = {.kind = kind,
                           .hazard = hazard,
                           .buffer = buffer->name,
                           .first = {.line = (uint32_t)first->call->line, .rank = (uint32_t)first->call->rank},
                           .second = {.line = (uint32_t)second->call->line, .rank = (uint32_t)second->call->rank}};
    g_hash_table_add(m->result->instances, twin_instance(&finding));
    g_hash_table_add(m->result->buffers, g_strdup_printf("%s %s", kind, buffer->name));
}

// Whether the two race on any byte that they share.
static bool clash(const TwinOrder *order, const TwinAccess *a, const TwinAccess *b) {
    return a->op != b->op && (a->mode != b->mode || a->mode == TWIN_WRITE) && !model_before(order, a->end, b->start) &&
           !model_before(order, b->end, a->start);
}

static const char *hazard_of(const TwinOrder *order, const TwinBuffer *buffer, const TwinOp *first,
                             const TwinOp *second) {
    const char *hazard = "WAW";
    for (guint i = 0; i < first->accesses->len; i++) {
        for (guint k = 0; k < second->accesses->len; k++) {
            const TwinAccess *a = first->accesses->pdata[i], *b = second->accesses->pdata[k];
            if (a->region->buffer != buffer || b->region->buffer != buffer ||
                !(a->region->certain & b->region->certain) || !clash(order, a, b))
                continue;
            if (b->mode == TWIN_READ)
                return "RAW";
            if (a->mode == TWIN_READ)
                hazard = "WAR";
        }
    }
    return hazard;
}

// Returns the bytes that have a race.
static uint64_t find_races(TwinModel *m, const TwinOrder *order, const TwinBuffer *buffer) {
    uint64_t raced = 0;
    for (guint i = 0; i < buffer->accesses->len; i++) {
        for (guint k = 0; k < buffer->accesses->len; k++) {
            const TwinAccess *a = buffer->accesses->pdata[i], *b = buffer->accesses->pdata[k];
            if (!(a->region->possible & b->region->possible) || model_compare_ops(a->op, b->op) > 0 ||
                !clash(order, a, b))
                continue;
            uint64_t shared = a->region->certain & b->region->certain;
            if (shared)
                add_instance(m, "race", hazard_of(order, buffer, a->op, b->op), buffer, a->op, b->op);
            else
                m->result->guess_matters = true;
            raced |= shared;
        }
    }
    return raced;
}

static void find_lifetime_faults(TwinModel *m, const TwinOrder *order, const TwinBuffer *buffer) {
    for (guint i = 0; i < buffer->accesses->len; i++) {
        const TwinAccess *access = buffer->accesses->pdata[i];
        if (buffer->alloc && !model_before(order, buffer->alloc->end, access->start))
            add_instance(m, "use-before-alloc", NULL, buffer, buffer->alloc, access->op);
        if (buffer->free && !model_before(order, access->end, buffer->free->end))
            add_instance(m, "use-after-free", NULL, buffer, access->op, buffer->free);
    }
}

static int compare_turns(const void *a, const void *b, void *turns) {
    const int *turn = turns;
    const TwinAccess *one = *(TwinAccess *const *)a, *other = *(TwinAccess *const *)b;
    int difference = turn[one->start->id] - turn[other->start->id];
    return difference ? difference : model_compare_ops(one->op, other->op);
}

// From one write, goes one way through the accesses to a byte as far as the next write. That one is a neighbour only if
// nothing lies between them.
static void add_neighbours(TwinModel *m, const TwinOrder *order, const GPtrArray *history, int at, int step) {
    const TwinAccess *write = history->pdata[at];
    bool adjacent = true;
    for (at += step; at >= 0 && at < (int)history->len; at += step) {
        const TwinAccess *other = history->pdata[at];
        if ((adjacent || other->mode != TWIN_WRITE) && clash(order, write, other))
            g_hash_table_add(m->result->neighbours,
                             twin_lines(write->region->buffer->name, (uint32_t)write->op->call->line,
                                        (uint32_t)other->op->call->line));
        if (other->mode == TWIN_WRITE)
            break;
        adjacent = false;
    }
}

static void find_neighbours(TwinModel *m, const TwinOrder *order, const TwinBuffer *buffer, int byte) {
    g_autoptr(GPtrArray) history = g_ptr_array_new();
    for (guint i = 0; i < buffer->accesses->len; i++) {
        TwinAccess *access = buffer->accesses->pdata[i];
        if (access->region->certain >> byte & 1)
            g_ptr_array_add(history, access);
    }
    g_ptr_array_sort_with_data(history, compare_turns, order->turn);
    for (int i = 0; i < (int)history->len; i++) {
        if (((TwinAccess *)history->pdata[i])->mode != TWIN_WRITE)
            continue;
        add_neighbours(m, order, history, i, -1);
        add_neighbours(m, order, history, i, +1);
    }
}

void model_find_faults(TwinModel *m, const TwinOrder *order) {
    for (guint i = 0; i < m->buffers->len; i++) {
        const TwinBuffer *buffer = m->buffers->pdata[i];
        find_lifetime_faults(m, order, buffer);
        uint64_t raced = find_races(m, order, buffer);
        for (int byte = 0; order->turn && byte < 64; byte++)
            if (raced >> byte & 1)
                find_neighbours(m, order, buffer, byte);
    }
}
