// The findings are taken in the order of their later ops. Each either has the key of a known cause, or is repaired by
// the wait that a known cause last asked for between the same two streams, or else begins a new cause.
#include "sim/check/causes.h"

#include "sim/base/forest.h"
#include "sim/base/idmap.h"
#include "sim/base/text.h"

// A wait that a cause asks for. It orders all that the awaited stream was given before `reach`.
typedef struct {
    uint64_t reach;
    uint32_t leader;
} Wait;

static const Reported *reported_at(const GArray *findings, uint32_t index) {
    return &g_array_index(findings, Reported, index);
}

// An unsafe free would be safe if it came after the use.
static MissingEdge edge_of(const GArray *findings, uint32_t index) {
    const Finding *finding = reported_at(findings, index)->finding;
    return finding->kind == WARNING_UNSAFE_FREE ? (MissingEdge){finding->first, finding->second} : finding->missing;
}

static int compare_later_ops(const void *a, const void *b, void *findings) {
    uint64_t left = edge_of(findings, *(const uint32_t *)a).after.position,
             right = edge_of(findings, *(const uint32_t *)b).after.position;
    return (left > right) - (left < right);
}

static uint64_t queue_key(const Site *site) {
    return id_hash(id_pair(site->on_host ? site->op->thread : site->op->stream, site->rank << 1 | site->on_host)) +
           site->gpu;
}

static uint64_t queues_key(const MissingEdge *edge) {
    return id_hash(queue_key(&edge->before)) ^ queue_key(&edge->after);
}

// Stands for a wait between the finding's two streams, before a source line or after one.
static uint64_t line_wait_key(const GArray *findings, uint32_t index, bool after) {
    MissingEdge edge = edge_of(findings, index);
    const CauseKey *key = &reported_at(findings, index)->text->cause;
    return id_hash(queues_key(&edge)) + id_pair(after, after ? key->earlier_line : key->later_line);
}

// A wait is made each time that its line runs. So it also cures the findings between the same streams whose earlier op
// is on the line that it follows, or whose later op is on the line that it precedes, even those that would need a
// `record_stream`. Returns, by finding, the one whose cure it takes.
static uint32_t *find_curers(const GArray *findings) {
    uint32_t *curers = forest_new(findings->len);
    IdMap waits = {0};
    for (uint32_t i = findings->len; i--;) {
        const CauseKey *key = &reported_at(findings, i)->text->cause;
        if (key->is_wait)
            idmap_put(&waits, line_wait_key(findings, i, key->follows_earlier), GUINT_TO_POINTER(i + 1));
    }
    for (uint32_t i = 0; i < findings->len; i++) {
        const CauseKey *key = &reported_at(findings, i)->text->cause;
        const void *wait = key->earlier_line ? idmap_get(&waits, line_wait_key(findings, i, true)) : NULL;
        if (!wait && key->later_line && !key->is_wait)
            wait = idmap_get(&waits, line_wait_key(findings, i, false));
        curers[i] = wait ? GPOINTER_TO_UINT(wait) - 1 : i;
    }
    idmap_clear(&waits, NULL);
    return curers;
}

// Each of `leaders`, by finding, is at first that finding itself.
static void choose_leaders(const GArray *findings, uint32_t *leaders) {
    g_autoptr(GArray) order = g_array_append_vals(g_array_new(false, false, sizeof(uint32_t)), leaders, findings->len);
    g_array_sort_with_data(order, compare_later_ops, (void *)findings);
    g_autofree uint32_t *curers = find_curers(findings);
    IdMap by_key = {0}, waits = {0};
    for (uint32_t k = 0; k < order->len; k++) {
        uint32_t index = g_array_index(order, uint32_t, k);
        const CauseKey *key = &reported_at(findings, curers[index])->text->cause;
        MissingEdge edge = edge_of(findings, index);
        if (!key->at)
            continue;
        Wait *wait = edge.before.op ? idmap_ensure(&waits, queues_key(&edge), sizeof(Wait)) : NULL;
        uint32_t known = GPOINTER_TO_UINT(idmap_get(&by_key, id_pair(key->at, key->kind)));
        if (!known && wait && edge.before.position < wait->reach) {
            leaders[index] = wait->leader;
            continue;
        }
        leaders[index] = known ? known - 1 : forest_root(leaders, curers[index]);
        idmap_put(&by_key, id_pair(key->at, key->kind), GUINT_TO_POINTER(leaders[index] + 1));
        uint64_t reach = key->is_wait ? edge.after.position : key->reach;
        if (wait && reach > wait->reach)
            *wait = (Wait){reach, leaders[index]};
    }
    idmap_clear(&by_key, NULL);
    idmap_clear(&waits, g_free);
}

// Joins the causes that would have one block recorded for one stream, at different lines.
static void join_by_block(const GArray *findings, uint32_t *leaders) {
    IdMap uses = {0};
    for (uint32_t i = 0; i < findings->len; i++) {
        const Reported *reported = reported_at(findings, i);
        if (!reported->text->cause.freed)
            continue;
        uint64_t use = id_pair(reported->text->cause.freed->line, edge_of(findings, i).before.op->stream);
        uint32_t known = GPOINTER_TO_UINT(idmap_get(&uses, use));
        if (known)
            forest_join(leaders, i, known - 1);
        idmap_put(&uses, use, GUINT_TO_POINTER(i + 1));
    }
    for (uint32_t i = 0; i < findings->len; i++)
        leaders[i] = forest_root(leaders, i);
    idmap_clear(&uses, NULL);
}

static bool is_new(IdMap *seen, uint32_t cause, uint32_t thing) {
    bool known = idmap_get(seen, id_pair(cause, thing));
    idmap_put(seen, id_pair(cause, thing), seen);
    return !known;
}

static uint32_t *find_leaders(const GArray *findings) {
    uint32_t *leaders = forest_new(findings->len);
    choose_leaders(findings, leaders);
    join_by_block(findings, leaders);
    return leaders;
}

// Groups the findings and the warnings together, and sees which warnings fall in with a finding.
static void set_cured_with(const SkewCheck *check, const Causes *causes) {
    uint32_t count = check->findings->len;
    g_autoptr(GArray) both =
        g_array_append_vals(g_array_copy(check->findings), check->warnings->data, check->warnings->len);
    g_autofree uint32_t *leaders = find_leaders(both), *first_findings = g_new(uint32_t, both->len);
    g_autofree bool *stays = g_new0(bool, causes->all->len); // one of the cause's warnings needs a cure of its own
    for (uint32_t i = 0; i < both->len; i++)
        first_findings[i] = NO_FINDING;
    for (uint32_t i = 0; i < both->len; i++) {
        uint32_t *first = &first_findings[leaders[i]];
        if (i < count) {
            *first = MIN(*first, i);
            continue;
        }
        uint32_t number = causes->of[i - count];
        stays[number] |= *first == NO_FINDING;
        g_array_index(causes->all, SourceCause, number).cured_with = stays[number] ? NO_FINDING : *first;
    }
}

Causes causes_find(const SkewCheck *check, const GArray *findings) {
    uint32_t ranks = check->plan->ranks;
    Causes causes = {g_array_new(false, false, sizeof(SourceCause)), g_new0(uint32_t, findings->len)};
    g_autofree uint32_t *leaders = find_leaders(findings);
    for (uint32_t i = 0; i < findings->len; i++)
        if (leaders[i] == i)
            causes.of[i] =
                g_array_append_vals(causes.all, &(SourceCause){.leader = i, .cured_with = NO_FINDING}, 1)->len - 1;
    IdMap buffers = {0}, affected = {0};
    for (uint32_t i = 0; i < findings->len; i++) {
        const Finding *finding = reported_at(findings, i)->finding;
        uint32_t number = causes.of[i] = causes.of[leaders[i]];
        SourceCause *cause = &g_array_index(causes.all, SourceCause, number);
        cause->findings++;
        cause->buffers += is_new(&buffers, number, finding->buffer);
        for (uint32_t rank = 0; finding->ranks && reported_at(findings, i)->text->cause.at && rank < ranks; rank++)
            cause->ranks += finding->ranks[rank / 8] >> rank % 8 & 1 && is_new(&affected, number, rank);
    }
    idmap_clear(&buffers, NULL);
    idmap_clear(&affected, NULL);
    if (findings == check->warnings && findings->len && check->findings->len)
        set_cured_with(check, &causes);
    return causes;
}

void causes_clear(Causes *causes) {
    g_array_unref(causes->all);
    g_free(causes->of);
}

char *cause_describe_rest(const SourceCause *cause) {
    if (cause->findings == 1)
        return NULL;
    GString *out = g_string_new(NULL);
    g_string_printf(out, "The same cause gives %s more", text_count(cause->findings - 1).text);
    if (cause->buffers > 1)
        g_string_append_printf(out, ", on %s buffers", text_count(cause->buffers).text);
    if (cause->ranks > 1)
        g_string_append_printf(out, "%s %s ranks", cause->buffers > 1 ? " and" : ", on", text_count(cause->ranks).text);
    return g_string_free(g_string_append(out, "; --json lists them all."), false);
}
