#include "sim/fix/conflict.h"

#include "sim/base/idmap.h"

guint conflict_hash(const void *conflict) {
    const Conflict *key = conflict;
    uint64_t calls = id_hash(id_pair(end_call(&key->from)->line, end_call(&key->to)->line));
    return (guint)id_hash(id_hash(calls + id_pair(key->from.op->line, key->to.op->line)) + (uint32_t)key->shift);
}

static bool end_equal(const ConflictSide *a, const ConflictSide *b) {
    return a->op == b->op && a->launch == b->launch && a->gpu_shift == b->gpu_shift && a->on_host == b->on_host &&
           a->early == b->early;
}

gboolean conflict_equal(const void *a, const void *b) {
    const Conflict *left = a, *right = b;
    return left->kind == right->kind && left->shift == right->shift && left->by_line == right->by_line &&
           end_equal(&left->from, &right->from) && end_equal(&left->to, &right->to);
}
