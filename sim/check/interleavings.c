#include "sim/check/interleavings.h"

// An interleaving that has been stepped, and how many of its parts have.
typedef struct {
    GArray *orderings, *reversed, *pairs;
    uint32_t next;
} Split;

static GArray *copy_of(GArray *orderings) {
    return orderings ? g_array_copy(orderings) : g_array_new(false, false, sizeof(Ordering));
}

static void split_free(void *data) {
    Split *split = data;
    g_clear_pointer(&split->orderings, g_array_unref);
    g_clear_pointer(&split->reversed, g_array_unref);
    g_array_unref(split->pairs);
    g_free(split);
}

void interleavings_init(Interleavings *interleavings) {
    *interleavings = (Interleavings){.choices.pairs = copy_of(NULL)};
}

void interleavings_clear(Interleavings *interleavings) {
    g_queue_clear_full(&interleavings->splits, split_free);
    g_clear_pointer(&interleavings->orderings, g_array_unref);
    g_clear_pointer(&interleavings->reversed, g_array_unref);
    g_array_unref(interleavings->choices.pairs);
}

bool interleavings_next(Interleavings *interleavings) {
    Split *stepped = g_new(Split, 1);
    *stepped = (Split){g_steal_pointer(&interleavings->orderings), g_steal_pointer(&interleavings->reversed),
                       interleavings->choices.pairs, 0};
    interleavings->choices.pairs = copy_of(NULL);
    if (stepped->pairs->len)
        g_queue_push_tail(&interleavings->splits, stepped);
    else
        split_free(stepped);
    Split *split = g_queue_peek_head(&interleavings->splits);
    if (!split)
        return false;
    Ordering pair = g_array_index(split->pairs, Ordering, split->next), reversal = {pair.then, pair.first};
    interleavings->orderings = g_array_append_vals(copy_of(split->orderings), split->pairs->data, split->next);
    g_array_append_val(interleavings->orderings, reversal);
    interleavings->reversed = g_array_append_val(copy_of(split->reversed), reversal);
    if (++split->next == split->pairs->len)
        split_free(g_queue_pop_head(&interleavings->splits));
    return true;
}
