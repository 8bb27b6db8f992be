// Words for a race or a lifetime fault: the two ops, the order that is missing, and how to add it.
#include "sim/report/finding/draft.h"
#include "sim/report/finding/location.h"
#include "sim/report/finding/names.h"

static void write_headline(GString *out, const Finding *finding, const Plan *plan) {
    static const char *const hazards[] = {[HAZARD_RAW] = "read after write on ",
                                          [HAZARD_WAR] = "write after read on ",
                                          [HAZARD_WAW] = "write after write on ",
                                          [HAZARD_NONE] = ""};
    g_string_append(out, hazards[finding->hazard]);
    bool in_source = program_has_source(plan->program) && finding->kind == FINDING_RACE;
    g_autofree char *earlier = in_source ? advice_tensor(finding, plan->program, 0) : NULL,
                    *later = in_source ? advice_tensor(finding, plan->program, 1) : NULL;
    const char *tensor = earlier ? earlier : later;
    g_string_append_printf(out, "'%s' (", tensor ? tensor : program_show(plan->program, finding->buffer));
    if (!tensor && finding->kind == FINDING_RACE && finding->to - finding->from < finding->bytes)
        g_string_append_printf(out, "%s at offset %s, of ", text_bytes((double)(finding->to - finding->from)).text,
                               text_count(finding->from).text);

    g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        if (finding->ranks[rank / 8] >> rank % 8 & 1)
            g_array_append_val(ranks, rank);
    g_string_append_printf(out, "%s), %s",
                           text_bytes((double)(tensor ? finding->to - finding->from : finding->bytes)).text,
                           finding->doubts && ranks->len < plan->ranks ? "at least " : "");
    text_append_set(out, "rank", (const uint32_t *)ranks->data, ranks->len, plan->ranks);
}

static char *queue_of(const Program *program, const Site *site, bool whose) {
    GString *out = g_string_new(NULL);
    site_append_queue(out, program, site, whose);
    return g_string_free(out, false);
}

// How to make `after` wait for `before`.
static void write_fix(GString *fix, const Program *program, const Site *before, const Site *after) {
    const char *from = program_show(program, before->op->stream), *to = program_show(program, after->op->stream);
    uint32_t first = before->op->line, second = after->op->line;
    bool one_thread = before->rank == after->rank && before->op->thread == after->op->thread;
    g_autofree char *place =
        before->grouped ? g_strdup_printf("the group_end of line %u", first) : g_strdup_printf("line %u", first);
    if (before->inner)
        g_string_printf(fix, "in the capture, record an event on %s after %s, and wait for it on %s before line %u",
                        from, place, to, second);
    else if (before->on_host)
        g_string_printf(fix, "notify after line %u and await before line %u, or put a barrier between them", first,
                        second);
    else if (after->on_host)
        g_string_printf(fix, "synchronise %s after %s%s before line %u", from, place,
                        one_thread ? "," : ", then notify, and await that", second);
    else if (before->rank == after->rank)
        g_string_printf(fix, "record an event on %s after %s, and wait for it on %s before line %u", from, place, to,
                        second);
    else
        g_string_printf(fix, "signal GPU %u on %s after %s, and wait for that signal on %s before line %u", after->gpu,
                        from, place, to, second);
}

static void write_early_access(TextDraft *text, const Op *before, const Op *after) {
    const char *verb = text->finding->hazard == HAZARD_RAW ? "read" : "write";
    g_autofree char *source = advice_place(text->program, before), *place = advice_place(text->program, after);
    if (program_has_source(text->program)) {
        text_line(text, "The launch at %s is a dependent one, so its kernel may begin while that of %s still runs.",
                  place, source);
        g_string_printf(text->fix, "in '%s', %s it only after cudaGridDependencySynchronize()",
                        program_label(text->program, after), verb);
        return;
    }
    text_line(text, "The early_%ss of %s may begin while %s still runs.", verb, place, source);
    g_string_printf(text->fix, "%s it after the kernel's grid-dependency sync: move it from early_%ss to %ss", verb,
                    verb, verb);
}

static void write_early_free(TextDraft *text, const Op *use, const Op *freeing) {
    g_autofree char *source = advice_place(text->program, use), *place = advice_place(text->program, freeing);
    bool replays = use->kind == OP_GRAPH_LAUNCH;
    text_line(text, "The buffer is freed before %s is issued.", replays ? "the launch of the graph" : "the access");
    if (!program_has_source(text->program))
        g_string_printf(text->fix, "move the free on %s after the buffer's last use", place);
    else
        g_string_printf(text->fix, "keep the memory that %s frees until after %s%s", place, source,
                        replays ? ", or capture the graph again, since it holds the old address" : "");
}

static void write_cause(TextDraft *text, bool whose) {
    const Site *before = &text->finding->missing.before, *after = &text->finding->missing.after;
    g_autofree char *from = queue_of(text->program, before, whose), *to = queue_of(text->program, after, whose);
    bool later_iteration = after->op->line <= before->op->line && after->position > before->position;
    switch (text->finding->reason) {
    case REASON_EARLY_READ:
        write_early_access(text, before->op, after->op);
        break;
    case REASON_ONE_GROUP:
        text_line(text, "The ops of one NCCL group run in no order among themselves.");
        g_string_assign(text->fix, "give them separate buffers, or separate groups");
        break;
    case REASON_FREED_FIRST:
        write_early_free(text, before->op, after->op);
        break;
    default:
        text_line(text, "Nothing makes %s%s wait for %s after line %u.", to,
                  later_iteration ? ", in a later iteration," : "", from, before->op->line);
        write_fix(text->fix, text->program, before, after);
    }
}

void describe_data_fault(TextDraft *text) {
    const Finding *finding = text->finding;
    const Program *program = text->program;
    const Site *first = &finding->first, *second = &finding->second;
    const char *roles[] = {finding->hazard == HAZARD_WAR ? "reads" : "writes",
                           finding->hazard == HAZARD_RAW ? "reads" : "writes"};
    if (finding->kind != FINDING_RACE) {
        roles[0] = finding->kind == FINDING_USE_AFTER_FREE ? "uses" : "allocates";
        roles[1] = finding->kind == FINDING_USE_AFTER_FREE ? "frees" : "uses";
    }
    bool whose = first->rank != second->rank;
    write_headline(text->headline, finding, text->plan);
    text_row(text, roles[0], first, whose);
    text_row(text, roles[1], second, whose);
    if (program_has_source(program) && finding->reason == REASON_MISSING_EDGE) {
        advise(text);
        return;
    }
    if (finding->kind == FINDING_RACE && finding->views[0] != finding->views[1])
        text_line(text, "They name those bytes '%s' and '%s'.", program_show(program, finding->views[0]),
                  program_show(program, finding->views[1]));
    else if (finding->kind == FINDING_RACE && finding->views[0] != finding->buffer)
        text_line(text, "They name those bytes '%s'.", program_show(program, finding->views[0]));
    write_cause(text, whose);
}
