#include "sim/report/finding/work_holder.h"

#define ASSIGNED "^([\\w.]+)(?:: [^=]+)? = "

// The first that matches a line decides. A list of tuples is not understood.
static const struct {
    const char *pattern;
    bool is_list;
} HOLDERS[] = {{ASSIGNED "(?:\\[|list\\()(?![(\\[])", true},
               {"^([\\w.]+)(?:\\.append\\(|\\.extend\\(\\[?| \\+= \\[?)(?![(\\[])", true},
               {ASSIGNED "(?![(\\[{])", false}};

static bool keeps_or_drops(const SourceLocation *location, G_GNUC_UNUSED const void *nothing) {
    g_autofree char *line = location_text(location);
    return line && !location->backward && !g_str_has_prefix(line, "return ");
}

WorkHolder work_holder_of(const Program *program, const Op *collective, const SourceLocation *call) {
    WorkHolder holder = {.is_list = location_has(call, "batch_isend_irecv")};
    if (call->path)
        holder.location = location_where(program, collective, keeps_or_drops, NULL);
    if (!holder.location.file)
        holder.location = location_of_call(program, collective, call);
    for (size_t i = 0; !holder.variable && i < G_N_ELEMENTS(HOLDERS); i++)
        if ((holder.variable = location_match(&holder.location, HOLDERS[i].pattern)))
            holder.is_list |= HOLDERS[i].is_list;
    g_autofree char *callee = location_match(&holder.location, "^([\\w.]+)\\((?!\\()");
    holder.is_dropped = callee && !holder.variable && !g_str_has_suffix(callee, ".append");
    return holder;
}

void work_holder_clear(WorkHolder *holder) {
    location_clear(&holder->location);
    g_free(holder->variable);
}
