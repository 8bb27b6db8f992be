#include "sim/report/finding/work_holder.h"

#define ASSIGNED "^([\\w.]+)(?:: [^=]+)? = "
#define NO_TUPLE "(?![(\\[{])"

// The first that matches a statement decides.
static const struct {
    const char *pattern;
    WorkKeeping keeping;
} HOLDERS[] = {{ASSIGNED "(?:\\[|list\\()" NO_TUPLE, WORK_IN_LIST},
               {"^([\\w.]+)(?:\\.append\\(|\\.extend\\(\\[?| \\+= \\[?)" NO_TUPLE, WORK_IN_LIST},
               {ASSIGNED NO_TUPLE, WORK_IN_VARIABLE},
               {"^with .* as (\\w+):", WORK_IN_VARIABLE},
               {"^([\\w.]+\\[[^=]+\\]) = " NO_TUPLE, WORK_IN_ITEM},
               {"^(?![\\w.]+\\.append\\()([\\w.]+)\\(" NO_TUPLE, WORK_DROPPED}};

// The line, behind those before it that only open a bracket for it. NULL if the file cannot be read.
static char *statement_at(const SourceLocation *location) {
    char *statement = location_text(location);
    for (SourceLocation above = *location; statement && --above.line;) {
        g_autofree char *text = location_text(&above);
        if (!text || !(g_str_has_suffix(text, "(") || g_str_has_suffix(text, "[")))
            break;
        g_autofree char *rest = statement;
        statement = g_strconcat(text, rest, NULL);
    }
    return statement;
}

static bool keeps_or_drops(const SourceLocation *location, G_GNUC_UNUSED const void *nothing) {
    g_autofree char *statement = location_is_call(location) ? statement_at(location) : NULL;
    return statement && !g_str_has_prefix(statement, "return ");
}

WorkHolder work_holder_of(const Program *program, const Op *collective, const SourceLocation *call) {
    WorkHolder holder = {0};
    if (call->path)
        holder.location = location_where(program, collective, keeps_or_drops, NULL);
    if (!holder.location.file)
        holder.location = location_of_call(program, collective, call);
    g_autofree char *statement = statement_at(&holder.location);
    for (size_t i = 0; !holder.variable && i < G_N_ELEMENTS(HOLDERS); i++)
        if ((holder.variable = first_group(HOLDERS[i].pattern, statement)))
            holder.keeping = HOLDERS[i].keeping;
    holder.is_list = holder.keeping == WORK_IN_LIST || location_has(call, "batch_isend_irecv");
    if (holder.keeping == WORK_DROPPED || holder.keeping == WORK_UNKNOWN) {
        g_free(holder.variable);
        holder.variable = g_strdup(holder.is_list ? "works" : "work");
    }
    return holder;
}

void work_holder_clear(WorkHolder *holder) {
    location_clear(&holder->location);
    g_free(holder->variable);
}
