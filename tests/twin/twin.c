// The twin's answer for a trace, and what it demands of a check.
#include "tests/twin/model.h"

static GHashTable *string_set(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

Twin *twin_new(const char *trace, TwinRule forgotten) {
    Twin *twin = g_new(Twin, 1);
    *twin = (Twin){.instances = string_set(), .buffers = string_set(), .neighbours = string_set()};
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func((GDestroyNotify)cJSON_Delete);
    g_autoptr(GPtrArray) blocks = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) slots = string_set();
    TwinModel m = {
        .result = twin, .forgotten = forgotten, .records = records, .slots = slots, .blocks = blocks, .lists = lists};
    m.calls = model_list(&m);
    m.events = model_list(&m);
    m.buffers = model_list(&m);
    m.pairing = model_list(&m);
    model_unroll(&m, trace);
    model_make_calls(&m);
    model_pair(&m);
    if (!twin->capture && !twin->mismatch)
        model_explore(&m);
    return twin;
}

void twin_free(Twin *twin) {
    if (!twin)
        return;
    g_hash_table_unref(twin->instances);
    g_hash_table_unref(twin->buffers);
    g_hash_table_unref(twin->neighbours);
    g_free(twin);
}

char *twin_instance(const SkewFinding *finding) {
    return g_strdup_printf("%s %s on %s, line %u of rank %u and line %u of rank %u", finding->kind,
                           finding->hazard ? finding->hazard : "-", finding->buffer ? finding->buffer : "-",
                           finding->first.line, finding->first.rank, finding->second.line, finding->second.rank);
}

char *twin_lines(const char *buffer, uint32_t line, uint32_t other_line) {
    return g_strdup_printf("race on %s, lines %u and %u", buffer, MIN(line, other_line), MAX(line, other_line));
}

static const char *structural_fault(const Twin *twin) {
    return twin->capture ? "capture" : twin->mismatch ? "mismatch" : twin->deadlock ? "deadlock" : NULL;
}

SkewVerdict twin_verdict(const Twin *twin) {
    if (!twin->complete || twin->gave_up)
        return SKEW_UNKNOWN;
    if (structural_fault(twin) || g_hash_table_size(twin->instances))
        return SKEW_FAULTY;
    return twin->guess_matters ? SKEW_UNKNOWN : SKEW_CLEAN;
}

static char *false_finding(const Twin *twin, const SkewCheck *check) {
    const char *structural = structural_fault(twin);
    const SkewFinding *finding;
    for (size_t i = 0; (finding = skew_check_finding(check, i)); i++) {
        g_autofree char *instance = twin_instance(finding);
        // A missing wait could explain any race, but not, say, a cycle.
        if (!twin->complete && g_str_equal(finding->kind, "race"))
            return g_strdup_printf("an incomplete trace has the finding: %s", instance);
        if (structural ? !g_str_equal(finding->kind, structural) : !g_hash_table_contains(twin->instances, instance))
            return g_strdup_printf("false finding: %s (structural fault: %s)", instance,
                                   structural ? structural : "none");
    }
    return NULL;
}

static const char *first_absent(GHashTable *wanted, GHashTable *present) {
    GHashTableIter all;
    g_hash_table_iter_init(&all, wanted);
    for (void *item; g_hash_table_iter_next(&all, &item, NULL);)
        if (!g_hash_table_contains(present, item))
            return item;
    return NULL;
}

static char *missing_finding(const Twin *twin, const SkewCheck *check) {
    g_autoptr(GHashTable) reported = string_set();
    const SkewFinding *finding;
    for (size_t i = 0; (finding = skew_check_finding(check, i)); i++) {
        g_hash_table_add(reported, g_strdup_printf("%s %s", finding->kind, finding->buffer));
        if (finding->hazard)
            g_hash_table_add(reported, twin_lines(finding->buffer, finding->first.line, finding->second.line));
    }
    const char *absent = first_absent(twin->buffers, reported);
    if (!absent)
        absent = first_absent(twin->neighbours, reported);
    return absent ? g_strdup_printf("missing finding: %s", absent) : NULL;
}

char *twin_objection(const Twin *twin, const SkewCheck *check) {
    static const char *const verdicts[] = {
        [SKEW_CLEAN] = "clean", [SKEW_FAULTY] = "faulty", [SKEW_UNKNOWN] = "unknown"};
    if (twin->gave_up)
        return NULL;
    char *objection = false_finding(twin, check);
    if (objection)
        return objection;
    SkewVerdict verdict = skew_check_verdict(check), expected = twin_verdict(twin);
    if ((verdict == SKEW_FAULTY) != (skew_check_finding(check, 0) != NULL))
        return g_strdup_printf("the verdict %s does not go with the findings", verdicts[verdict]);
    if ((verdict == SKEW_UNKNOWN && twin->has_values) || (verdict == SKEW_FAULTY && !twin->complete))
        return NULL;
    if (verdict != expected)
        return g_strdup_printf("the verdict is %s, not %s", verdicts[verdict], verdicts[expected]);
    return verdict == SKEW_FAULTY && !structural_fault(twin) ? missing_finding(twin, check) : NULL;
}
