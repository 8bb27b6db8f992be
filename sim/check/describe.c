// Words for a race or a lifetime fault: the two ops, the order that is missing, and how to add it.
#include "sim/base/text.h"
#include "sim/check/check.h"
#include "sim/trace/cursor.h"

#include <string.h>

static void write_headline(Finding *finding, const Plan *plan) {
    static const char *const hazards[] = {[HAZARD_RAW] = "read after write on ",
                                          [HAZARD_WAR] = "write after read on ",
                                          [HAZARD_WAW] = "write after write on ",
                                          [HAZARD_NONE] = ""};
    GString *out = finding->message = g_string_new(hazards[finding->hazard]);
    g_string_append_printf(out, "'%s' (", program_show(plan->program, finding->buffer));
    if (finding->kind == FINDING_RACE && finding->to - finding->from < finding->bytes)
        g_string_append_printf(out, "%s at offset %s, of ", text_bytes((double)(finding->to - finding->from)).text,
                               text_count(finding->from).text);

    g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        if (finding->ranks[rank / 8] >> rank % 8 & 1)
            g_array_append_val(ranks, rank);
    g_string_append_printf(out, "%s), %s", text_bytes((double)finding->bytes).text,
                           finding->doubts && ranks->len < plan->ranks ? "at least " : "");
    text_append_set(out, "rank", (const uint32_t *)ranks->data, ranks->len, plan->ranks);
}

static char *lane_of(const Program *program, const Site *site, bool whose) {
    GString *out = g_string_new(NULL);
    site_append_lane(out, program, site, whose);
    return g_string_free(out, false);
}

// How to make `after` wait for `before`.
static void write_fix(Finding *finding, const Program *program, const Site *before, const Site *after) {
    const char *from = program_show(program, before->op->stream), *to = program_show(program, after->op->stream);
    uint32_t first = before->op->line, second = after->op->line;
    bool one_thread = before->rank == after->rank && before->op->thread == after->op->thread;
    g_autofree char *place =
        before->grouped ? g_strdup_printf("the group_end of line %u", first) : g_strdup_printf("line %u", first);
    if (before->inner)
        finding_line(finding,
                     "fix: in the capture, record an event on %s after %s, and wait for it on %s before line %u", from,
                     place, to, second);

    else if (before->on_host)
        finding_line(finding, "fix: notify after line %u and await before line %u, or put a barrier between them",
                     first, second);
    else if (after->on_host)
        finding_line(finding, "fix: synchronise %s after %s%s before line %u", from, place,
                     one_thread ? "," : ", then notify, and await that", second);
    else if (before->rank == after->rank)
        finding_line(finding, "fix: record an event on %s after %s, and wait for it on %s before line %u", from, place,
                     to, second);
    else
        finding_line(finding, "fix: signal GPU %u on %s after %s, and wait for that signal on %s before line %u",
                     after->gpu, from, place, to, second);
}

// Returns whether an edge from `before` to `after` is the cure.
static bool write_cause(Finding *finding, const Program *program, const Site *before, const Site *after, bool whose) {
    g_autofree char *from = lane_of(program, before, whose), *to = lane_of(program, after, whose);
    bool one_stream =
        !before->on_host && !after->on_host && before->gpu == after->gpu && before->op->stream == after->op->stream;
    bool later_iteration = after->op->line <= before->op->line && after->position > before->position;
    if (after->early && one_stream) {
        finding_line(finding, "The early_reads of line %u may begin while line %u still runs.", after->op->line,
                     before->op->line);
        finding_line(finding,
                     "fix: read it after the kernel's grid-dependency sync: move it from early_reads to reads");
    } else if (finding->one_group) {
        finding_line(finding, "The ops of one NCCL group run in no order among themselves.");
        finding_line(finding, "fix: give them separate buffers, or separate groups");
    } else if (finding->kind == FINDING_USE_AFTER_FREE && site_before(after, before)) {
        finding_line(finding, "The buffer is freed before %s is issued.",
                     before->op->kind == OP_GRAPH_LAUNCH ? "the launch of the graph" : "the access");
        finding_line(finding, "fix: move the free on line %u after the buffer's last use", after->op->line);
    } else {
        finding_line(finding, "Nothing makes %s%s wait for %s after line %u.", to,
                     later_iteration ? ", in a later iteration," : "", from, before->op->line);
        return true;
    }
    return false;
}

// From outside a graph, its ops are ordered as its launch is.
static Site as_called(const Program *program, const Site *site) {
    return site->inner ? (Site){.op = op_at(program, site->position),
                                .position = site->position,
                                .rank = site->rank,
                                .gpu = site->gpu}
                       : *site;
}

void finding_describe(Finding *finding, const Plan *plan) {
    const Program *program = plan->program;
    const Site *first = &finding->first, *second = &finding->second;
    const char *roles[] = {finding->hazard == HAZARD_WAR ? "reads" : "writes",
                           finding->hazard == HAZARD_RAW ? "reads" : "writes"};
    if (finding->kind != FINDING_RACE) {
        roles[0] = finding->kind == FINDING_USE_AFTER_FREE ? "uses" : "allocates";
        roles[1] = finding->kind == FINDING_USE_AFTER_FREE ? "frees" : "uses";
    }
    bool whose = first->rank != second->rank;
    write_headline(finding, plan);
    finding_row(finding, program, roles[0], first, whose);
    finding_row(finding, program, roles[1], second, whose);
    if (finding->kind == FINDING_RACE && finding->views[0] != finding->views[1])
        finding_line(finding, "They name those bytes '%s' and '%s'.", program_show(program, finding->views[0]),
                     program_show(program, finding->views[1]));
    else if (finding->kind == FINDING_RACE && finding->views[0] != finding->buffer)
        finding_line(finding, "They name those bytes '%s'.", program_show(program, finding->views[0]));
    bool one_launch = first->inner && second->inner && first->position == second->position && !whose;
    Site before = one_launch ? *first : as_called(program, first),
         after = one_launch ? *second : as_called(program, second);
    if (write_cause(finding, program, &before, &after, whose))
        write_fix(finding, program, &before, &after);
}

void finding_add_schedule(Finding *finding, const Program *program) {
    const char *fix = strstr(finding->message->str, "\n  fix: ");
    g_autoptr(GString) lines = g_string_new(NULL);
    for (uint32_t i = 0; finding->schedule && kind_is_fault(finding->kind) && i < finding->schedule->len; i++) {
        const Ordering *ordering = &g_array_index(finding->schedule, Ordering, i);
        g_string_append(lines, i ? "\n  and " : "\n  It happens when ");
        site_append_op(lines, program, &ordering->first);
        g_string_append(lines, " goes before ");
        site_append_op(lines, program, &ordering->then);
    }
    if (lines->len)
        g_string_insert(finding->message, fix ? fix - finding->message->str : -1, g_string_append_c(lines, '.')->str);
}
