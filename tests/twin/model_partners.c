// Counted synchronisation: the k-th op of one party meets the k-th of another.
#include "tests/twin/model.h"

// The ops of one party that are counted together. `other` is the far end, if there is only one.
static GPtrArray *series(TwinModel *m, const char *kind, const TwinCall *call, int own, int other) {
    const char *channel = model_text(call->json, "flag", model_text(call->json, "comm", "world"));
    return model_list_at(m, model_slot(m, "series %s %s %d %d", kind, channel, own, other));
}

static int party_of(const TwinCall *call) {
    return model_is(call, "barrier notify await") ? call->rank : call->gpu;
}

static bool is_collective(const TwinCall *call) {
    return model_is_nccl(call) && !model_is(call, "send recv");
}

static GPtrArray *own_series(TwinModel *m, const TwinCall *call) {
    int own = party_of(call);
    if (is_collective(call) || model_is(call, "barrier"))
        return series(m, is_collective(call) ? "collective" : call->op, call, own, -1);
    return series(m, call->op, call, own, model_target(m, call->json, "peer", own));
}

// With no partner, the op waits for its own end.
static TwinOp *partner_in(TwinModel *m, const GPtrArray *others, guint turn, TwinOp *op) {
    if (turn < others->len)
        return others->pdata[turn];
    model_edge(m, RULE_NONE, op->end, op->end);
    return NULL;
}

static bool labels_differ(const TwinCall *a, const TwinCall *b, const char *field) {
    const char *one = model_text(a->json, field, NULL), *other = model_text(b->json, field, NULL);
    return one && other && !g_str_equal(one, other);
}

static int root_of(const TwinModel *m, const TwinCall *call) {
    return model_is(call, "broadcast reduce") ? model_target(m, call->json, "root", call->gpu) : -1;
}

static void meet_in_nccl(TwinModel *m, TwinOp *op, const TwinOp *partner) {
    const TwinCall *call = op->call, *other = partner->call;
    m->result->mismatch |= (is_collective(call) && !g_str_equal(call->op, other->op)) || call->size != other->size ||
                           root_of(m, call) != root_of(m, other) || labels_differ(call, other, "dtype") ||
                           labels_differ(call, other, "tag");
    if (m->forgotten != RULE_NCCL_BLOCKS)
        g_ptr_array_add(model_list_at(m, (void **)&op->end->may_await), partner->start);
    if (model_is(call, "all_reduce all_gather reduce_scatter all_to_all"))
        model_edge(m, RULE_COLLECTIVE, partner->start, op->end);
    if (model_is(call, "broadcast") && other->gpu == root_of(m, call))
        model_edge(m, RULE_BROADCAST, partner->start, op->end);
    if (model_is(call, "reduce") && call->gpu == root_of(m, call))
        model_edge(m, RULE_REDUCE, partner->start, op->end);
    if (model_is(call, "recv"))
        model_edge(m, RULE_MESSAGE, partner->start, op->end);
}

static void meet(TwinModel *m, TwinOp *op, const char *kind, int party, int far_end) {
    guint turn = 0;
    g_ptr_array_find(own_series(m, op->call), op, &turn);
    const TwinOp *partner = partner_in(m, series(m, kind, op->call, party, far_end), turn, op);
    if (!partner)
        return;
    if (model_is_nccl(op->call))
        meet_in_nccl(m, op, partner);
    else if (model_is(op->call, "barrier"))
        model_edge(m, RULE_BARRIER, partner->start, op->end);
    else
        model_edge(m, model_is(op->call, "await") ? RULE_NOTIFY : RULE_SIGNAL, partner->start, op->end);
}

void model_pair(TwinModel *m) {
    static const char *const counterparts[][2] = {
        {"await", "notify"}, {"wait_signal", "signal"}, {"send", "recv"}, {"recv", "send"}};
    for (guint i = 0; i < m->pairing->len; i++) {
        TwinOp *op = m->pairing->pdata[i];
        g_ptr_array_add(own_series(m, op->call), op);
    }
    for (guint i = 0; i < m->pairing->len; i++) {
        TwinOp *op = m->pairing->pdata[i];
        const TwinCall *call = op->call;
        for (size_t k = 0; k < G_N_ELEMENTS(counterparts); k++)
            if (model_is(call, counterparts[k][0]))
                meet(m, op, counterparts[k][1], model_target(m, call->json, "peer", party_of(call)), party_of(call));
        if (!is_collective(call) && !model_is(call, "barrier"))
            continue;
        for (int member = 0; member < m->ranks; member++)
            if (model_is_member(m, call->json, member))
                meet(m, op, is_collective(call) ? "collective" : "barrier", member, -1);
    }
}
