#include "sim/report/finding/cure.h"
#include "sim/report/finding/draft.h"
#include "sim/report/finding/location.h"
#include "sim/report/finding/names.h"
#include "sim/trace/cursor.h"

#include <string.h>

enum { MOST_COLUMNS = 8, WIDEST_ALIGNED_CELL = 48, MOST_QUOTED_OPS = 5 };

void site_append_queue(GString *out, const Program *program, const Site *site, bool whose) {
    g_string_append_printf(out, "%s %s", site->on_host ? "thread" : "stream",
                           program_show(program, site->on_host ? site->op->thread : site->op->stream));
    if (!site->on_host && site->gpu != site->rank)
        g_string_append_printf(out, " of GPU %u", site->gpu);
    else if (whose)
        g_string_append_printf(out, " of rank %u", (unsigned)site->rank);
}

void site_append_op(GString *out, const Program *program, const Site *site) {
    g_string_append_printf(out, "%s (", program_label(program, site->op));
    if (program_has_source(program) && site->op->at) {
        g_auto(SourceLocation) location = location_of_user(program, site->op);
        location_append(out, program, site->op, &location);
    } else {
        g_string_append_printf(out, "line %u", site->op->line);
    }
    g_string_append_printf(out, ", rank %u", (unsigned)site->rank);
    if (!site->inner && program_loop(program, site->op->loop)->runs > 1)
        g_string_append_printf(out, ", iteration %s", text_count(iteration_at(program, site->op, site->position)).text);
    g_string_append_c(out, ')');
}

void text_line(TextDraft *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(text->details, format, arguments);
    va_end(arguments);
    g_string_append_c(text->details, '\n');
}

// The user's line and its text, and below it the op, with the library's line and the trace's. A long table leaves out
// the text, and has one line for each op.
static void source_row(TextDraft *text, const char *role, const Site *site, bool whose) {
    const Program *program = text->program;
    g_auto(SourceLocation) user = location_of_user(program, site->op), inner = location_innermost(program, site->op);
    location_append(g_string_append_c(g_string_append(text->details, role), '\t'), program, site->op, &user);
    g_autofree char *quote =
        !text->finding->ops || text->finding->ops->len <= MOST_QUOTED_OPS ? location_text(&user) : NULL;
    if (quote)
        g_string_append_printf(text->details, "\t%s\n\t", quote);
    g_autofree char *queue = advice_queue(program, site);
    g_string_append_printf(text->details, "\t%s on %s", program_label(program, site->op), queue);
    if (whose || site->gpu != site->rank)
        g_string_append_printf(text->details, " of %s %u", site->gpu != site->rank ? "GPU" : "rank", site->gpu);
    if (user.backward)
        g_string_append(text->details, ", in this line's backward pass");
    if (inner.file && !location_same(&inner, &user))
        g_string_append_printf(text->details, ", at %s", program_show(program, site->op->at));
    text_line(text, "%s (%s:%u)", site->inner ? ", in a graph" : "", program->shown_file, site->op->line);
}

void text_row(TextDraft *text, const char *role, const Site *site, bool whose) {
    const Program *program = text->program;
    Site shown = *site;
    shown.op = op_in_source(program, site);
    if (program_has_source(program) && shown.op->at) {
        source_row(text, role, &shown, whose);
        return;
    }
    g_string_append_printf(text->details, "%s\t%s:%u\t%s\t", role, program->shown_file, site->op->line,
                           program_label(program, site->op));
    site_append_queue(text->details, program, site, whose);
    text_line(text, "%s%s%s", site->inner ? ", in a graph" : "", site->op->at ? "\t" : "",
              program_show(program, site->op->at));
}

// Replaces the tabs with spaces that line the cells up.
static GString *align(const char *rows) {
    long widths[MOST_COLUMNS] = {0};
    GString *aligned = g_string_new(NULL);
    for (int pass = 0; pass < 2; pass++) {
        size_t column = 0;
        for (const char *cell = rows; *cell;) {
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
    return aligned;
}

static void append_ordered(GString *out, const Program *program, const Ordering *ordering, const Site *site) {
    site_append_op(out, program, site);
    if (!ordering_is_of_calls(ordering))
        return;
    g_string_append_printf(out, " of thread %s", program_show(program, site->op->thread));
    g_auto(SourceLocation) location = location_of_user(program, site->op);
    if (location.file && !program_has_source(program))
        location_append(g_string_append(out, " at "), program, site->op, &location);
}

// The order of flag ops, or of threads' calls, that a fault needs, if it needs one.
static void describe_schedule(TextDraft *text) {
    const GArray *schedule = kind_is_fault(text->finding->kind) ? text->finding->schedule : NULL;
    for (uint32_t i = 0; schedule && i < schedule->len; i++) {
        const Ordering *ordering = &g_array_index(schedule, Ordering, i);
        append_ordered(g_string_append(text->details, i ? "and " : "It happens when "), text->program, ordering,
                       &ordering->first);
        append_ordered(g_string_append(text->details, " goes before "), text->program, ordering, &ordering->then);
        text_line(text, "%s", i + 1 < schedule->len ? "" : ".");
    }
}

static void clear_edit(void *data) {
    SourceEdit *edit = data;
    g_free(edit->path);
    g_free(edit->code);
    g_free(edit->fallback);
}

// Without a cure to go by, the same fault between the same source lines is one cause. A missing edge is a wait before
// the later op.
static CauseKey plain_cause(const Finding *finding, const Program *program) {
    const uint32_t PLAIN = 1U << 31; // apart from the kinds of cure
    const Op *first = op_in_source(program, &finding->first),
             *second = finding->second.op ? op_in_source(program, &finding->second) : first;
    if (!first || !first->at || !second->at)
        return (CauseKey){0};
    if (kind_is_about_data(finding->kind) && finding->reason == REASON_MISSING_EDGE)
        return (CauseKey){second->at, PLAIN | finding->kind, .reach = finding->missing.after.position};
    // Which of two calls comes first may differ between ranks, and two threads that share a communicator are the cause
    // of a mismatch between their calls.
    if (finding->reason == REASON_THREADS_SHARE_COMM || finding->reason == REASON_PARTNERS_DIFFER)
        return (CauseKey){MIN(first->at, second->at), .kind = PLAIN | (uint32_t)id_hash(MAX(first->at, second->at))};
    return (CauseKey){
        second->at,
        .kind = PLAIN | (uint32_t)id_hash(id_pair(first->at, finding->reason * FINDING_KIND_COUNT + finding->kind))};
}

// A recorded kernel whose extent is a guess may seem to race with everything around it. All of that has one cause.
static void blame_guess(TextDraft *text) {
    const Finding *finding = text->finding;
    const Op *kernel = finding->second.op->has_guess ? finding->second.op : finding->first.op;
    text_line(text, "To find out, annotate or declare what '%s' touches.", program_label(text->program, kernel));
    text->cause = (CauseKey){kernel->name, .kind = UINT32_MAX};
}

FindingText *finding_text_new(const Finding *finding, const Plan *plan, bool firm) {
    g_autoptr(GString) details = g_string_new(NULL);
    TextDraft draft = {finding,
                       plan,
                       plan->program,
                       g_string_new(NULL),
                       g_string_new(NULL),
                       details,
                       plain_cause(finding, plan->program),
                       g_array_new(false, false, sizeof(SourceEdit))};
    g_array_set_clear_func(draft.edits, clear_edit);
    (kind_is_about_data(finding->kind) ? describe_data_fault : describe_order_fault)(&draft);
    if (finding->reason == REASON_UNSAFE_FREE && program_has_source(plan->program))
        advise_unsafe_free(&draft);
    describe_schedule(&draft);
    if (!firm && kind_is_fault(finding->kind))
        text_line(&draft, finding->guessed
                              ? "Not certain: it rests on a guessed extent."
                              : "Not certain: the trace is incomplete, and may lack what would prevent it.");
    if (finding->guessed && kind_is_about_data(finding->kind) && program_has_source(plan->program))
        blame_guess(&draft);
    g_autoptr(GString) aligned = align(g_strchomp(details->str));
    FindingText text = {g_string_free(draft.headline, false),
                        g_strsplit(aligned->str, "\n", -1),
                        g_string_free(draft.fix, !draft.fix->len),
                        NULL,
                        draft.cause,
                        draft.edits};
    GString *message = g_string_new(text.headline);
    for (char **line = text.details; *line; line++)
        g_string_append_printf(message, "\n  %s", *line);
    if (text.fix)
        g_string_append_printf(message, "\n  fix: %s", text.fix);
    text.message = g_string_free(message, false);
    return g_memdup2(&text, sizeof text);
}

void finding_text_free(FindingText *text) {
    g_free(text->headline);
    g_strfreev(text->details);
    g_free(text->fix);
    g_free(text->message);
    g_array_unref(text->edits);
    g_free(text);
}
