#include "sim/order/findings.h"

#include "sim/base/text.h"
#include "sim/trace/cursor.h"

#include <string.h>

enum { MOST_COLUMNS = 8, WIDEST_ALIGNED_CELL = 48 };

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
};

static guint hash_finding(const void *data) {
    const Finding *finding = data;
    uint32_t first = finding->first.op ? finding->first.op->line : 0,
             second = finding->second.op ? finding->second.op->line : 0;
    return (guint)id_hash(id_hash(id_pair(first, second)) + id_pair(finding->kind, finding->buffer));
}

static gboolean equal_findings(const void *a, const void *b) {
    const Finding *left = a, *right = b;
    return left->kind == right->kind && left->first.op == right->first.op && left->second.op == right->second.op &&
           left->buffer == right->buffer && left->guessed == right->guessed;
}

static void finding_free(void *data) {
    Finding *finding = data;
    if (finding->message)
        g_string_free(finding->message, true);
    g_free(finding->ranks);
    g_clear_pointer(&finding->schedule, g_array_unref);
    g_free(finding);
}

Findings *findings_new(const Program *program, uint32_t ranks) {
    Findings *findings = g_new(Findings, 1);
    *findings = (Findings){program, ranks, g_ptr_array_new_with_free_func(finding_free),
                           g_hash_table_new(hash_finding, equal_findings), NULL};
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

Finding *findings_note(Findings *findings, FindingKind kind, const Site *first, const Site *second, const char *format,
                       ...) {
    const Site none = {0};
    Finding *finding = findings_add(findings, &(Finding){.kind = kind,
                                                         .first = first ? *first : none,
                                                         .second = second ? *second : none,
                                                         .hazard = HAZARD_NONE,
                                                         .sure = true});
    if (finding->message)
        return NULL;
    finding->message = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(finding->message, format, arguments);
    va_end(arguments);
    return finding;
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

void finding_line(Finding *finding, const char *format, ...) {
    g_string_append(finding->message, "\n  ");
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(finding->message, format, arguments);
    va_end(arguments);
}

void site_append_lane(GString *out, const Program *program, const Site *site, bool whose) {
    g_string_append_printf(out, "%s %s", site->on_host ? "thread" : "stream",
                           program_show(program, site->on_host ? site->op->thread : site->op->stream));
    if (!site->on_host && site->gpu != site->rank)
        g_string_append_printf(out, " of GPU %u", site->gpu);
    else if (whose)
        g_string_append_printf(out, " of rank %u", (unsigned)site->rank);
}

void site_append_op(GString *out, const Program *program, const Site *site) {
    g_string_append_printf(out, "%s (line %u, rank %u", program_label(program, site->op), site->op->line,
                           (unsigned)site->rank);
    if (!site->inner && program_loop(program, site->op->loop)->runs > 1)
        g_string_append_printf(out, ", iteration %s", text_count(iteration_at(program, site->op, site->position)).text);
    g_string_append_c(out, ')');
}

void finding_row(Finding *finding, const Program *program, const char *role, const Site *site, bool whose) {
    finding_line(finding, "%s\t%s:%u\t%s\t", role, program->shown_file, site->op->line,
                 program_label(program, site->op));
    site_append_lane(finding->message, program, site, whose);
    if (site->inner)
        g_string_append(finding->message, ", in a graph");
    if (site->op->at)
        g_string_append_printf(finding->message, "\t%s", program_show(program, site->op->at));
}

void finding_align(Finding *finding) {
    long widths[MOST_COLUMNS] = {0};
    GString *aligned = g_string_new(NULL);
    for (int pass = 0; pass < 2; pass++) {
        size_t column = 0;
        for (const char *cell = finding->message->str; *cell;) {
            size_t length = strcspn(cell, "\t\n");
            long width = g_utf8_strlen(cell, (gssize)length);
            bool padded = cell[length] == '\t';
            if (!pass && padded && width <= WIDEST_ALIGNED_CELL)
                widths[column] = MAX(widths[column], width);
            if (pass)
                g_string_append_printf(aligned, "%.*s%*s", (int)(length + (cell[length] == '\n')), cell,
                                       padded ? (int)MAX(widths[column] - width, 0) + 2 : 0, "");
            column = padded ? MIN(column + 1, MOST_COLUMNS - 1) : 0;
            cell += length + (cell[length] != '\0');
        }
    }
    g_string_free(finding->message, true);
    finding->message = aligned;
}
