// Flags with values. A write takes effect as it ends. A wait looks as it starts, and after each write.
//
// That is one interleaving. Where another could end differently, this file notes the pair of ops whose order decides
// it, and the checker steps the program again with that order reversed (see check/interleavings.c). Two writes to a
// word make such a pair unless one happens before the other. A wait and a write do only if the wait could miss the
// value, or see it in a write that orders less. Seeing a later write of a chain, each after the last, orders more and
// so hides nothing: a wait is bound to the earliest of them that satisfies it, and a counter needs one pass.
#include "sim/base/text.h"
#include "sim/order/state.h"

#include <inttypes.h>

enum { OLD_WRITES_KEPT = 64, MOST_CHOICES = 4096, WRITES_SHOWN = 4 };

typedef struct {
    Node *node; // NULL for the 0 that a word begins with
    int64_t value;
    bool chained; // the write before it happens before it
} Write;

// A wait that has ended, but could have looked later.
typedef struct {
    Site site;
    Epoch end;
} PastWait;

typedef struct Word {
    GArray *writes;  // as they took effect; one stands for a chain of the same value
    uint32_t rising; // from this one on they are chained, and never fall
    bool cut;        // the oldest have been dropped
    Node *last;
    GPtrArray *pending; // nodes that have started and cannot end yet
    GArray *looks[2];   // for `>=`, and for `==`
} Word;

static Write *write_at(const Word *word, uint32_t index) {
    return &g_array_index(word->writes, Write, index);
}

static int64_t value_of(const Word *word) {
    return write_at(word, word->writes->len - 1)->value;
}

static bool satisfies(int64_t value, const Op *wait) {
    return wait->equals ? value == wait->value : value >= wait->value;
}

static Word *word_of(Stepper *stepper, const Site *site) {
    uint32_t gpu = plan_resolve(stepper->plan, site->op->peer, site->gpu);
    Word *word = idmap_ensure(&stepper->words, id_pair(site->op->object, gpu), sizeof(Word));
    if (!word->writes) {
        *word =
            (Word){.writes = g_array_new(false, true, sizeof(Write)),
                   .pending = g_ptr_array_new(),
                   .looks = {g_array_new(false, false, sizeof(PastWait)), g_array_new(false, false, sizeof(PastWait))}};
        g_array_set_size(word->writes, 1);
    }
    return word;
}

static bool precedes(Stepper *stepper, Epoch epoch, const Node *node) {
    return stepper_knows(stepper, node->start.clock, epoch);
}

static const Ordering *ordering_at(const Stepper *stepper, uint32_t index) {
    const GArray *orderings = stepper->options.orderings;
    return orderings && index < orderings->len ? &g_array_index(orderings, Ordering, index) : NULL;
}

static bool is_held(const Stepper *stepper, const Node *node) {
    const Ordering *ordering = NULL;
    for (uint32_t i = 0; (ordering = ordering_at(stepper, i)); i++)
        if (!stepper->orderings_met[i] && site_same(&ordering->then, &node->site))
            return true;
    return false;
}

static void note_happened(Stepper *stepper, const Node *node) {
    const Ordering *ordering = NULL;
    for (uint32_t i = 0; (ordering = ordering_at(stepper, i)); i++)
        stepper->orderings_met[i] |= site_same(&ordering->first, &node->site);
}

static void note_choice(Stepper *stepper, const Site *first, const Site *then) {
    Choices *choices = stepper->options.choices;
    const Ordering *ordering = NULL;
    for (uint32_t i = 0; (ordering = ordering_at(stepper, i)); i++)
        if (site_same(&ordering->first, first) && site_same(&ordering->then, then))
            return;
    if (choices->pairs->len < MOST_CHOICES)
        g_array_append_vals(choices->pairs, &(Ordering){*first, *then}, 1);
    else
        choices->lost = true;
}

// The earliest write of the chain that ends with the latest, all of which satisfy the wait.
static uint32_t earliest_seen(const Word *word, const Op *wait) {
    uint32_t seen = word->writes->len - 1;
    for (uint32_t low = word->rising; !wait->equals && low < seen;) {
        uint32_t middle = (low + seen) / 2;
        if (satisfies(write_at(word, middle)->value, wait))
            seen = middle;
        else
            low = middle + 1;
    }
    while (seen && write_at(word, seen)->chained && satisfies(write_at(word, seen - 1)->value, wait))
        seen--;
    return seen;
}

// Notes the latest write, from `index` back, that the wait could have slipped in front of and been satisfied.
static void look_back(Stepper *stepper, const Word *word, const Node *wait, uint32_t index) {
    if (!wait->site.op->equals)
        index = MIN(index, word->rising);
    for (; write_at(word, index)->node && !precedes(stepper, write_at(word, index)->node->epoch, wait); index--) {
        if (!index) {
            stepper->options.choices->lost |= word->cut;
            return;
        }
        if (satisfies(write_at(word, index - 1)->value, wait->site.op)) {
            note_choice(stepper, &write_at(word, index)->node->site, &wait->site);
            return;
        }
    }
}

// Of one stream's waits, the later stands for the earlier if whatever fails that fails it too.
static void remember_look(Word *word, const Node *wait) {
    const Op *op = wait->site.op;
    GArray *looks = word->looks[op->equals];
    const PastWait *last = looks->len ? &g_array_index(looks, PastWait, looks->len - 1) : NULL;
    if (last && last->end.chain == wait->epoch.chain && satisfies(op->value, last->site.op))
        g_array_set_size(looks, looks->len - 1);
    g_array_append_vals(looks, &(PastWait){wait->site, wait->epoch}, 1);
}

static void end_wait(Stepper *stepper, Word *word, Node *wait) {
    uint32_t seen = earliest_seen(word, wait->site.op);
    graph_after(&stepper->graph, write_at(word, seen)->node, &wait->end);
    note_happened(stepper, wait);
    if (stepper->options.choices) {
        look_back(stepper, word, wait, seen);
        remember_look(word, wait);
    }
}

static bool is_able(const Word *word, const Node *node) {
    return node->site.op->kind == OP_WRITE_VALUE || satisfies(value_of(word), node->site.op);
}

static void release_pending(Stepper *stepper, Word *word) {
    for (uint32_t i = 0; i < word->pending->len;) {
        Node *node = word->pending->pdata[i];
        if (!is_able(word, node) || is_held(stepper, node)) {
            i++;
            continue;
        }
        g_ptr_array_remove_index(word->pending, i);
        if (node->site.op->kind == OP_WAIT_VALUE)
            end_wait(stepper, word, node);
        graph_satisfy(&stepper->graph, &node->end);
        i = stepper->options.orderings ? 0 : i; // it may be what another was held for
    }
}

void value_started(Stepper *stepper, Node *node) {
    Word *word = word_of(stepper, &node->site);
    graph_hold(&node->end);
    g_ptr_array_add(word->pending, node);
    release_pending(stepper, word);
}

// Notes the ops that this write could have gone in front of. Returns whether it is chained.
static bool overtake(Stepper *stepper, Word *word, const Node *write) {
    int64_t value = write->site.op->value;
    bool chained = !word->last || precedes(stepper, word->last->epoch, write);
    if (!chained && stepper->options.choices)
        note_choice(stepper, &word->last->site, &write->site);
    for (int equals = chained && value >= value_of(word); equals < 2; equals++) {
        GArray *looks = word->looks[equals];
        for (uint32_t i = looks->len; i--;) {
            const PastWait *look = &g_array_index(looks, PastWait, i);
            if (chained && satisfies(value, look->site.op))
                continue;
            if (!precedes(stepper, look->end, write))
                note_choice(stepper, &look->site, &write->site);
            g_array_remove_index(looks, i);
        }
    }
    return chained;
}

static void drop_old_writes(Stepper *stepper, Word *word) {
    if (word->rising < 2 * OLD_WRITES_KEPT)
        return;
    uint32_t count = word->rising - OLD_WRITES_KEPT;
    for (uint32_t i = 0; i < count; i++)
        node_hold(&stepper->graph, &write_at(word, i)->node, NULL);
    g_array_remove_range(word->writes, 0, count);
    word->rising -= count;
    word->cut = true;
}

void value_written(Stepper *stepper, Node *node) {
    Word *word = word_of(stepper, &node->site);
    Write write = {NULL, node->site.op->value, overtake(stepper, word, node)};
    node_hold(&stepper->graph, &word->last, node);
    if (!write.chained || write.value < value_of(word))
        word->rising = word->writes->len;
    if (!write.chained || write.value != value_of(word)) {
        node_hold(&stepper->graph, &write.node, node);
        g_array_append_val(word->writes, write);
        drop_old_writes(stepper, word);
    }
    note_happened(stepper, node);
    graph_take(&stepper->graph, (Step){.node = node, .phase = PHASE_END});
    release_pending(stepper, word);
}

static void report_stuck(Stepper *stepper, FindingKind kind, const Word *word, const Node *wait) {
    bool passed = false;
    for (uint32_t i = 0; i < word->writes->len; i++)
        passed |= satisfies(write_at(word, i)->value, wait->site.op);
    Finding *finding = findings_note(stepper->findings, kind, passed ? REASON_FLAG_OVERWRITTEN : REASON_FLAG_NEVER_SET,
                                     &wait->site, NULL);
    if (!finding)
        return;
    finding->needs_absence = true;
    finding->flag_value = value_of(word);
    for (uint32_t i = word->writes->len - MIN(word->writes->len, WRITES_SHOWN); i < word->writes->len; i++)
        if (write_at(word, i)->node)
            finding_add_op(finding, (FindingOp){.site = write_at(word, i)->node->site});
}

// The earliest wait that its word does not satisfy, or NULL. Sets `held` if an ordering is all that stops some op.
static const Node *first_stuck(const Stepper *stepper, const Word **its_word, bool *held) {
    const Node *first = NULL;
    const Word *word = NULL;
    for (size_t at = 0; (word = idmap_next(&stepper->words, &at));) {
        for (uint32_t i = 0; i < word->pending->len; i++) {
            const Node *node = word->pending->pdata[i];
            *held |= is_able(word, node);
            if (!is_able(word, node) && (!first || site_before(&node->site, &first->site))) {
                first = node;
                *its_word = word;
            }
        }
    }
    return first;
}

bool values_finish(Stepper *stepper, bool all_read) {
    Word *word = NULL;
    for (size_t at = 0; stepper->options.choices && (word = idmap_next(&stepper->words, &at));) {
        for (uint32_t i = 0; i < word->pending->len; i++) {
            const Node *node = word->pending->pdata[i];
            if (node->site.op->kind == OP_WAIT_VALUE) {
                look_back(stepper, word, node,
                          satisfies(value_of(word), node->site.op) ? earliest_seen(word, node->site.op)
                                                                   : word->writes->len - 1);
                continue;
            }
            Word trial = *word; // each held write is tried against the same looks
            for (int equals = 0; equals < 2; equals++)
                trial.looks[equals] = g_array_copy(word->looks[equals]);
            overtake(stepper, &trial, node);
            g_array_unref(trial.looks[0]);
            g_array_unref(trial.looks[1]);
        }
    }
    bool held = false;
    const Word *its_word = NULL;
    const Node *wait = first_stuck(stepper, &its_word, &held);
    if (wait && !held)
        report_stuck(stepper, all_read ? FINDING_DEADLOCK : WARNING_UNEXPLORED, its_word, wait);
    return !held;
}

static void word_free(void *data) {
    Word *word = data;
    g_array_unref(word->writes);
    g_ptr_array_unref(word->pending);
    g_array_unref(word->looks[0]);
    g_array_unref(word->looks[1]);
    g_free(word);
}

void values_clear(Stepper *stepper) {
    idmap_clear(&stepper->words, word_free);
    g_free(stepper->orderings_met);
}
