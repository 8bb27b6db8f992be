// Where one stream should wait for another, and what the two are called there.
#include "sim/report/finding/advice.h"

#include <string.h>

// Makes the default stream wait, before the line at `place` or after it.
static void advise_default_wait(const Advice *advice, const char *stream, EditPlace where,
                                const SourceLocation *place) {
    bool after = where == EDIT_AFTER;
    g_autofree char *code =
        g_strdup_printf("torch.cuda.%s_stream().wait_stream(%s)", after ? "default" : "current", stream);
    g_string_printf(advice->text->fix, "call %s %s %s:%u", code, after ? "after" : "before", place->file, place->line);
    add_edit(advice, place, where, code, NULL);
    advice->text->cause.follows_earlier = after;
}

// Makes the default stream wait at a line that can name the awaited stream, if the later op's own line cannot, or leads
// to both ops. That is a caller of the later op; or else the `with` that next gives the stream work, which keeps a
// prefetch overlapped; or else the earlier op. Returns false, and advises nothing, where the later op's line will do or
// no other would.
static bool advise_wait_by_variable(const Advice *advice) {
    const Program *program = advice->program;
    const Cure *cure = &advice->cure;
    g_autofree char *variable = stream_variable(program, advice->before->rank, cure->stream);
    g_auto(SourceLocation) made = stream_made_at(program, advice->before->rank, cure->stream), place = {0};
    VariableScope scope = {made, variable, program_text(program, program_stack(program, advice->before->op))};
    if (!variable || !made.path || !made.function)
        return false;
    if (!cure->rebound) {
        bool is_own_line = location_same(&advice->earlier, &advice->later);
        if ((is_own_line ? can_name : can_wait_before)(&advice->later, &scope) || !location_has(&made, variable))
            return false;
        place = location_where(program, advice->after->op, can_wait_before, &scope);
        if (!place.file && cure->reentry)
            place = location_where(program, cure->reentry, can_name, &scope);
    }
    bool after = !place.file;
    if (after)
        place = location_where(program, advice->before->op, can_name, &scope);
    if (place.file)
        advise_default_wait(advice, variable, after ? EDIT_AFTER : EDIT_BEFORE, &place);
    return place.file;
}

// A line that leads to the earlier op, and after which the alias still names the stream. A caller that mentions that
// word is taken to pass the stream on under it.
static bool keeps_alias(const SourceLocation *place, const void *context) {
    const StreamAlias *alias = context;
    g_autofree char *line = location_text(place), *word = g_regex_escape_string(alias->code, -1),
                    *pattern = g_strdup_printf("[(=, ](%s)[,)]", word), *mention = first_group(pattern, line);
    return line && !place->backward && !g_str_has_prefix(line, "return ") && (mention || alias_holds_at(alias, place));
}

static bool can_wait_by_variable(const Advice *advice, const char *variable) {
    const Program *program = advice->program;
    g_auto(SourceLocation) made = stream_made_at(program, advice->before->rank, advice->cure.stream), place = {0};
    VariableScope scope = {made, variable, program_text(program, program_stack(program, advice->before->op))};
    if (variable && made.function && location_has(&made, variable))
        place = location_where(program, advice->after->op, can_wait_before, &scope);
    return place.file;
}

// The same as advise_wait_by_variable, for a stream whose `with` calls it by another name. It leaves to that function
// what that can do before the later op.
static bool advise_wait_by_alias(const Advice *advice) {
    const Program *program = advice->program;
    g_auto(StreamAlias) alias = stream_alias(program, advice->before);
    g_autofree char *variable = stream_variable(program, advice->before->rank, advice->cure.stream);
    if (!alias.code || !alias.with.function || g_strcmp0(alias.code, variable) == 0 ||
        can_wait_by_variable(advice, variable))
        return false;
    g_auto(SourceLocation) kept = location_where(program, advice->before->op, keeps_alias, &alias), named = {0};
    if (!kept.file || !kept.function)
        return false;
    VariableScope scope = {kept, alias.code, program_text(program, program_stack(program, advice->before->op))};
    if (!strchr(alias.code, '[') && !advice->cure.rebound) // or else it may mean another stream by then
        named = location_where(program, advice->after->op, can_wait_before, &scope);
    advise_default_wait(advice, alias.code, named.file ? EDIT_BEFORE : EDIT_AFTER, named.file ? &named : &kept);
    return true;
}

// How CUDA C++ names the site's stream: as its line does, or else by skew's number.
static char *native_stream(const Advice *advice, const Site *site, const SourceLocation *location) {
    char *variable = site->op->stream == NAME_DEFAULT ? g_strdup("0") : stream_in_line(location);
    return variable ? variable : g_strdup(program_show(advice->program, site->op->stream));
}

void advise_wait_event(const Advice *advice) {
    g_autofree char *source = place_of(advice, advice->before->op), *place = place_of(advice, advice->after->op),
                    *awaited = native_stream(advice, advice->before, &advice->earlier),
                    *waiter = native_stream(advice, advice->after, &advice->later);
    // Two lines may call different streams `streams[i]`.
    if (strcmp(awaited, waiter) == 0)
        g_string_printf(
            advice->text->fix,
            "call cudaEventRecord on the stream of %s after it, and cudaStreamWaitEvent on that of %s before it",
            source, place);
    else
        g_string_printf(advice->text->fix,
                        "call cudaEventRecord(event, %s) after %s, and cudaStreamWaitEvent(%s, event) before %s",
                        awaited, source, waiter, place);
}

void advise_wait_stream(const Advice *advice) {
    static const char current[] = "torch.cuda.current_stream()";
    if (advice->after->op->stream == NAME_DEFAULT && (advise_wait_by_alias(advice) || advise_wait_by_variable(advice)))
        return;
    Name waiter = advice->after->op->stream, awaited = advice->cure.stream;
    g_auto(StreamAlias) alias = stream_alias(advice->program, advice->after);
    g_autofree char *variable = stream_variable(advice->program, advice->after->rank, waiter),
                    *awaited_name = stream_code(advice, awaited, &advice->later);
    if (alias.code && g_strcmp0(alias.code, awaited_name) == 0) { // one `with` has served both streams
        g_free(awaited_name);
        awaited_name = stream_variable(advice->program, advice->before->rank, awaited);
    }
    // Where the program leaves the default stream, or one that has no variable, it would write the wait just before
    // that.
    bool leaves = awaited == NAME_DEFAULT || (!awaited_name && advice->cure.enters_from_earlier);
    const Op *entry = leaves && (variable || alias.code) ? advice->cure.entry : NULL;
    g_auto(SourceLocation) location =
        location_of_call(advice->program, entry ? entry : advice->after->op, advice->home);
    const char *waiter_name = alias_holds_at(&alias, &location) || (entry && !variable) ? alias.code : variable;
    const char *shown = awaited_name ? awaited_name : program_show(advice->program, awaited);
    g_autofree char *left = stream_call(advice, "current"),
                    *place = show_place(advice, entry ? entry : advice->after->op, &location),
                    *code = g_strdup_printf("%s.wait_stream(%s)", waiter_name ? waiter_name : current,
                                            entry ? left : shown),
                    *fallback = entry ? NULL : g_strdup_printf("%s.wait_stream(%s)", current, shown);
    if (!awaited_name && !entry)
        g_string_printf(advice->text->fix, "keep %s in a variable, and ", shown);
    g_string_append_printf(advice->text->fix, "call %s before %s", code, place);
    if (awaited_name || entry)
        add_edit(advice, &location, EDIT_BEFORE, code, fallback);
}

void advise_namesakes(const Advice *advice) {
    g_autofree char *place = place_of(advice, advice->after->op);
    g_string_printf(advice->text->fix,
                    "let the two streams touch separate bytes, or have the later one call %s on the earlier before %s",
                    advice->python ? "wait_stream" : "cudaStreamWaitEvent", place);
}
