#include "sim/engine/oracle.h"

#include "sim/base/text.h"
#include "sim/check/detector.h"
#include "sim/check/reference.h"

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
    FinalContents final;
    void *context;
    Findings *findings;
    Reference *reference;
    Detector detector;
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

void apply_write(Contents *contents, const Footprint *footprint, const Access *access) {
    if (access->mode == MODE_WRITE)
        contents_write(contents, &access->span, data_of(&footprint->site), &footprint->site);
    else if (access->mode == MODE_ATOMIC)
        contents_add(contents, &access->span, data_of(&footprint->site), &footprint->site);
}

static Contents *contents_of(Buffer *buffer) {
    Shadow *shadow = shadow_of(buffer);
    if (!shadow->data)
        shadow->data = g_new0(Contents, 1);
    return shadow->data;
}

static void retire(void *context, Buffer *buffer) {
    Oracle *oracle = context;
    if (oracle->watched[buffer_name(buffer)]) {
        g_autofree Contents *contents = contents_of(buffer);
        Reading reading = contents_read(contents, &(Span){.end = buffer->alloc.op->bytes});
        if (!buffer->freed_on && oracle->final)
            oracle->final(oracle->context, &buffer->alloc, &reading);
        contents_clear(contents);
    }
    shadow_retire(NULL, buffer);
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

Oracle *oracle_new(const SkewCheck *check, const bool *watched, Margin *margins, FinalContents final, void *context,
                   GError **error) {
    Oracle *oracle = g_new(Oracle, 1);
    Findings *findings = findings_new(check->plan->program, check->plan->ranks);
    *oracle = (Oracle){check,
                       watched,
                       final,
                       context,
                       findings,
                       .detector = {.findings = findings, .raced = raced, .context = oracle},
                       .expectations = g_hash_table_new_full(site_hash, site_equal, expectation_free, NULL)};
    oracle->margins = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < check->findings->len; i++)
        g_hash_table_insert(oracle->margins, g_array_index(check->findings, Reported, i).finding, &margins[i]);
    StepperOptions options = {
        .footprints = true, .clocks = true, .exact_homes = check->exact_homes, .retire = retire, .context = oracle};
    oracle->reference = reference_new(check->plan, &options, findings, error);
    if (!oracle->reference)
        g_clear_pointer(&oracle, oracle_free);
    return oracle;
}

void oracle_free(Oracle *oracle) {
    oracle->final = NULL;
    reference_free(oracle->reference);
    g_hash_table_unref(oracle->expectations);
    g_hash_table_unref(oracle->margins);
    detector_clear(&oracle->detector);
    findings_free(oracle->findings);
    g_free(oracle);
}

static bool expect(Oracle *oracle, const Node *node, GError **error) {
    Footprint *footprint = node->footprint;
    Expectation *expectation = oracle->current = g_malloc0(sizeof(Expectation) + footprint->count * sizeof(Reading));
    expectation->site = node->site;
    expectation->footprint = footprint_ref(footprint);
    g_hash_table_add(oracle->expectations, expectation);
    detector_observe(&oracle->detector, node);
    for (uint32_t i = 0; i < footprint->count; i++) {
        const Access *access = &footprint->accesses[i];
        if (!is_watched(oracle->watched, access))
            continue;
        if (span_rows(&access->span) > MOST_ROWS_FOLLOWED)
            return program_fail(
                oracle->check->plan->program, node->site.op, error,
                "a run follows the data of a buffer with findings row by row, and this region has more than the limit "
                "of %s; use `skew check`, or fewer rows",
                text_count(MOST_ROWS_FOLLOWED).text);
        if (access->mode == MODE_READ)
            expectation->readings[i] = contents_read(contents_of(access->buffer), &access->span);
        apply_write(contents_of(access->buffer), footprint, access);
    }
    return true;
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
        if (!reference_next(oracle->reference, &next, error))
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
        if (!reference_next(oracle->reference, &next, error))
            return false;
    } while (next);
    g_clear_pointer(&oracle->reference, reference_free);
    return true;
}
