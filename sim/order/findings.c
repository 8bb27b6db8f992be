#include "sim/order/findings.h"

#include "sim/base/idmap.h"

const char *const FINDING_NAMES[FINDING_KIND_COUNT] = {
    [FINDING_CAPTURE] = "capture",
    [FINDING_MISMATCH] = "mismatch",
    [FINDING_DEADLOCK] = "deadlock",
    [FINDING_RACE] = "race",
    [FINDING_USE_AFTER_FREE] = "use-after-free",
    [FINDING_USE_BEFORE_ALLOC] = "use-before-alloc",
    [WARNING_COMM_ORDER] = "communicator-order",
    [WARNING_UNGROUPED_NCCL] = "ungrouped-nccl",
    [WARNING_AMBIGUOUS_RECORD] = "ambiguous-record",
    [WARNING_NEVER_RECORDED] = "never-recorded",
    [WARNING_OVERLAP] = "overlap",
    [WARNING_COPY_SIZES] = "copy-sizes",
    [WARNING_DEFAULT_IN_CAPTURE] = "default-in-capture",
    [WARNING_INCOMPLETE] = "incomplete",
    [WARNING_UNEXPLORED] = "unexplored",
    [WARNING_UNSAFE_FREE] = "unsafe-free",
    [WARNING_THREAD_ORDER] = "thread-order",
};

// A line on a family of communicators has several ops, and one finding stands for them all.
static uint64_t lines_of(const Finding *finding) {
    return id_pair(finding->first.op ? finding->first.op->line : 0, finding->second.op ? finding->second.op->line : 0);
}

static guint hash_finding(const void *data) {
    const Finding *finding = data;
    return (guint)id_hash(id_hash(lines_of(finding)) + id_pair(finding->kind, finding->buffer));
}

static gboolean equal_findings(const void *a, const void *b) {
    const Finding *left = a, *right = b;
    return left->kind == right->kind && lines_of(left) == lines_of(right) && left->buffer == right->buffer &&
           left->guessed == right->guessed;
}

static void finding_free(void *data) {
    Finding *finding = data;
    g_clear_pointer(&finding->ops, g_array_unref);
    g_clear_pointer(&finding->absent, g_array_unref);
    g_free(finding->ranks);
    g_clear_pointer(&finding->schedule, g_array_unref);
    g_free(finding);
}

Findings *findings_new(const Program *program, uint32_t ranks) {
    Findings *findings = g_new(Findings, 1);
    *findings = (Findings){
        program, ranks, g_ptr_array_new_with_free_func(finding_free), g_hash_table_new(hash_finding, equal_findings),
        NULL,    0};
    return findings;
}

void findings_free(Findings *findings) {
    if (!findings)
        return;
    g_hash_table_unref(findings->index);
    g_ptr_array_unref(findings->all);
    g_free(findings);
}

Finding *findings_find(const Findings *findings, const Finding *like) {
    return g_hash_table_lookup(findings->index, like);
}

void findings_replace(Findings *findings, Finding *finding, const Finding *instance) {
    g_clear_pointer(&finding->schedule, g_array_unref);
    *finding = *instance;
    finding->schedule = findings->schedule ? g_array_ref(findings->schedule) : NULL;
}

Finding *findings_add(Findings *findings, const Finding *like) {
    Finding *finding = findings_find(findings, like);
    if (!finding) {
        finding = g_new0(Finding, 1);
        findings_replace(findings, finding, like);
        g_ptr_array_add(findings->all, finding);
        g_hash_table_add(findings->index, finding);
    }
    return finding;
}

static void clear_op(void *op) {
    g_clear_pointer(&((FindingOp *)op)->gpus, g_array_unref);
}

Finding *findings_note(Findings *findings, FindingKind kind, Reason reason, const Site *first, const Site *second) {
    const Site none = {0};
    Finding like = {
        kind,        reason, .first = first ? *first : none, .second = second ? *second : none, .hazard = HAZARD_NONE,
        .sure = true};
    return findings_find(findings, &like) ? NULL : findings_add(findings, &like);
}

void finding_add_op(Finding *finding, FindingOp op) {
    if (!finding->ops) {
        finding->ops = g_array_new(false, false, sizeof op);
        g_array_set_clear_func(finding->ops, clear_op);
    }
    g_array_append_val(finding->ops, op);
}

bool finding_is_firm(const Findings *findings, const Finding *finding) {
    return kind_is_fault(finding->kind) && finding->sure && !finding->guessed &&
           (findings->program->complete || !finding->needs_absence);
}

FindingKind findings_gravest(const Findings *findings, bool any) {
    FindingKind gravest = FINDING_RACE;
    for (uint32_t i = 0; i < findings->all->len; i++) {
        const Finding *finding = findings->all->pdata[i];
        if (any || finding_is_firm(findings, finding))
            gravest = MIN(gravest, finding->kind);
    }
    return gravest;
}
