#include "sim/import/recording/behaviours.h"

static uint8_t shared_rules(const RankTrace *a, const RankTrace *b, uint32_t index) {
    const RankMessage *left = &g_array_index(a->messages, RankMessage, index),
                      *right = &g_array_index(b->messages, RankMessage, index);
    int64_t drift = ((int64_t)left->peer - left->comm->own) - ((int64_t)right->peer - right->comm->own);
    return (left->peer == right->peer ? SAME_PLACE : 0) | (drift % left->comm->group->ranks->len ? 0 : SAME_DISTANCE);
}

static bool behaviour_take(Behaviour *behaviour, RankTrace *run, bool by_communication) {
    const RankTrace *first = behaviour->runs->pdata[0];
    bool alike = first->communication == run->communication && first->messages->len == run->messages->len &&
                 (by_communication || first->calls == run->calls);
    for (uint32_t i = 0; alike && i < run->messages->len; i++)
        alike = behaviour->rules->data[i] & shared_rules(first, run, i);
    for (uint32_t i = 0; alike && i < run->messages->len; i++)
        behaviour->rules->data[i] &= shared_rules(first, run, i);
    if (alike)
        g_ptr_array_add(behaviour->runs, run);
    return alike;
}

static Behaviour *behaviour_new(RankTrace *run) {
    Behaviour *behaviour = g_new(Behaviour, 1);
    *behaviour = (Behaviour){g_ptr_array_new(), g_byte_array_new()};
    g_ptr_array_add(behaviour->runs, run);
    for (uint32_t i = 0; i < run->messages->len; i++)
        g_byte_array_append(behaviour->rules, &(uint8_t){SAME_PLACE | SAME_DISTANCE}, 1);
    return behaviour;
}

static void behaviour_free(void *data) {
    Behaviour *behaviour = data;
    g_ptr_array_unref(behaviour->runs);
    g_byte_array_unref(behaviour->rules);
    g_free(behaviour);
}

GPtrArray *behaviours_of(const GPtrArray *runs, bool by_communication) {
    GPtrArray *behaviours = g_ptr_array_new_with_free_func(behaviour_free);
    for (uint32_t i = 0; i < runs->len; i++) {
        uint32_t taker = 0;
        while (taker < behaviours->len && !behaviour_take(behaviours->pdata[taker], runs->pdata[i], by_communication))
            taker++;
        if (taker == behaviours->len)
            g_ptr_array_add(behaviours, behaviour_new(runs->pdata[i]));
    }
    return behaviours;
}
