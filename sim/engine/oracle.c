#include "sim/engine/oracle.h"

#include "sim/base/text.h"

// An instance of a race, kept by the op whose time is still to come: first by its later op, and then by its earlier.
typedef struct {
    Margin *margin;
    Footprint *earlier; // until the later op starts
    Site later;
    Picos later_start;
} Pair;

// An op that the reference order has taken, and the simulation has not ended.
typedef struct {
    Site site;
    Footprint *footprint;
    GArray *pairs; // or NULL
    Reading readings[];
} Expectation;

struct Oracle {
    const SkewCheck *check;
    const bool *watched;
    FinalContents *final;
    void *context;
    Replay replay;
    GHashTable *expectations;
    Expectation *current;
    GHashTable *margins; // the check's findings to their Margin
};

guint site_hash(const void *site) {
    return (guint)data_of(site) >> 1;
}

gboolean site_equal(const void *a, const void *b) {
    return site_same_part(a, b);
}

bool touches_watched(const bool *watched, const Footprint *footprint) {
    for (uint32_t i = 0; footprint && i < footprint->count; i++)
        if (is_watched(watched, &footprint->accesses[i]))
            return true;
    return false;
}

static void pass_on_final(void *context, const Site *alloc, const Reading *reading) {
    const Oracle *oracle = context;
    if (oracle->watched[alloc->op->object])
        oracle->final(oracle->context, alloc, reading);
}

static void add_pair(Expectation *expectation, Pair pair) {
    if (!expectation->pairs)
        expectation->pairs = g_array_new(false, false, sizeof pair);
    g_array_append_val(expectation->pairs, pair);
}

static void raced(void *context, const Finding *finding, Footprint *earlier) {
    Oracle *oracle = context;
    Margin *margin = g_hash_table_lookup(oracle->margins, findings_find(oracle->check->all, finding));
    if (margin)
        add_pair(oracle->current, (Pair){margin, footprint_ref(earlier), oracle->current->site, 0});
}

static void expectation_free(void *data) {
    Expectation *expectation = data;
    for (uint32_t i = 0; expectation->pairs && i < expectation->pairs->len; i++)
        g_clear_pointer(&g_array_index(expectation->pairs, Pair, i).earlier, footprint_unref);
    g_clear_pointer(&expectation->pairs, g_array_unref);
    footprint_unref(expectation->footprint);
    g_free(expectation);
}

Oracle *oracle_new(const SkewCheck *check, const bool *watched, Margin *margins, FinalContents *final, void *context,
                   GError **error) {
    Oracle *oracle = g_new(Oracle, 1);
    *oracle = (Oracle){check,
                       watched,
                       final,
                       context,
                       {.detector = {.raced = raced, .context = oracle}, .final = pass_on_final},
                       .expectations = g_hash_table_new_full(site_hash, site_equal, expectation_free, NULL)};
    oracle->margins = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < check->findings->len; i++)
        g_hash_table_insert(oracle->margins, g_array_index(check->findings, Reported, i).finding, &margins[i]);
    if (!replay_begin(&oracle->replay, check, error))
        g_clear_pointer(&oracle, oracle_free);
    return oracle;
}

void oracle_free(Oracle *oracle) {
    replay_clear(&oracle->replay);
    g_hash_table_unref(oracle->expectations);
    g_hash_table_unref(oracle->margins);
    g_free(oracle);
}

static bool expect(Oracle *oracle, const Node *node, GError **error) {
    Footprint *footprint = node->footprint;
    Expectation *expectation = oracle->current = g_malloc0(sizeof(Expectation) + footprint->count * sizeof(Reading));
    expectation->site = node->site;
    expectation->footprint = footprint_ref(footprint);
    g_hash_table_add(oracle->expectations, expectation);
    detector_observe(&oracle->replay.detector, node);
    return replay_accesses(footprint, data_of(&footprint->site), oracle->watched, expectation->readings) ||
           program_fail(
               oracle->check->plan->program, node->site.op, error,
               "a run follows the data of a buffer with findings row by row, and this region has more than the limit "
               "of %s; use `skew check`, or fewer rows",
               text_count(MOST_ROWS_FOLLOWED).text);
}

static void note_margin(const Pair *pair, const Footprint *earlier) {
    Margin *margin = pair->margin;
    Instance instance = {earlier->site, pair->later};
    Picos gap = pair->later_start - earlier->ended;
    if (!margin->known || site_before(&margin->last.later, &instance.later))
        margin->last = instance;
    if (!margin->known || gap < margin->least)
        *margin = (Margin){true, gap, instance, margin->last};
}

bool oracle_start(Oracle *oracle, const Node *node, Picos now, const Reading **readings, GError **error) {
    *readings = NULL;
    Expectation *expectation = NULL;
    while (!(expectation = g_hash_table_lookup(oracle->expectations, &node->site))) {
        const Node *next = NULL;
        if (!reference_next(oracle->replay.reference, &next, error))
            return false;
        if (!next)
            return true;
        if (touches_watched(oracle->watched, next->footprint) && !expect(oracle, next, error))
            return false;
    }
    for (uint32_t i = expectation->pairs ? expectation->pairs->len : 0; i--;) {
        Pair pair = g_array_index(expectation->pairs, Pair, i);
        if (!pair.earlier)
            continue;
        Expectation *unended = g_hash_table_lookup(oracle->expectations, &pair.earlier->site);
        pair.later_start = now;
        if (unended)
            add_pair(unended, (Pair){pair.margin, NULL, pair.later, now});
        else
            note_margin(&pair, pair.earlier);
        footprint_unref(pair.earlier);
        g_array_remove_index_fast(expectation->pairs, i);
    }
    *readings = expectation->readings;
    return true;
}

void oracle_end(Oracle *oracle, const Node *node, Picos now) {
    Expectation *expectation = g_hash_table_lookup(oracle->expectations, &node->site);
    expectation->footprint->ended = now;
    for (uint32_t i = 0; expectation->pairs && i < expectation->pairs->len; i++)
        note_margin(&g_array_index(expectation->pairs, Pair, i), expectation->footprint);
    g_hash_table_remove(oracle->expectations, expectation);
}

bool oracle_finish(Oracle *oracle, GError **error) {
    const Node *next = NULL;
    do {
        if (!reference_next(oracle->replay.reference, &next, error))
            return false;
    } while (next);
    g_clear_pointer(&oracle->replay.reference, reference_free);
    return true;
}
