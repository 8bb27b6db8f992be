// A race in a recording, told in the program's own code: its source lines, its variables, and the call that is missing.
#include "sim/report/finding/advice.h"

#include <string.h>

char *show_place(const Advice *advice, const Op *op, const SourceLocation *location) {
    GString *out = g_string_new(NULL);
    location_append(out, advice->program, op, location);
    return g_string_free(out, false);
}

char *place_of(const Advice *advice, const Op *op) {
    g_auto(SourceLocation) location = location_of_call(advice->program, op, advice->home);
    return show_place(advice, op, &location);
}

// The op at which the program made the site's stream, or NULL.
static const Op *origin_of(const Program *program, const Site *site) {
    const Op *made = site->on_host || is_on_nccl_stream(program, site)
                         ? NULL
                         : stream_declaration(program, site->rank, site->op->stream);
    return made && made->at ? made : NULL;
}

// Whoever made a stream must order it, and whoever started a collective must wait for it. So the cure belongs to their
// code, though an op may be called from deep inside a library. The exception is a race within one call of a library.
static SourceLocation home_of(const Program *program, const Site *before, const Site *after) {
    const Op *made = origin_of(program, before) ? origin_of(program, before) : origin_of(program, after);
    SourceLocation home = location_of_call(program, made ? made : before->op, NULL);
    g_auto(SourceLocation) earlier = location_of_call(program, before->op, &home),
                           later = location_of_call(program, after->op, &home);
    if (!location_same(&earlier, &later))
        return home;
    location_clear(&home);
    return (SourceLocation){0};
}

static void tell_origin(const Advice *advice, const Site *site) {
    const Op *made = origin_of(advice->program, site);
    if (!made)
        return;
    g_autofree char *queue = advice_queue(advice->program, site), *place = place_of(advice, made);
    if (g_str_has_prefix(queue, "stream ")) // a name keeps its case
        *queue = 'S';
    text_line(advice->text, "%s was made at %s.", queue, place);
}

char *stream_call(const Advice *advice, const char *which) {
    uint32_t gpu = advice->before->gpu;
    return gpu == advice->before->rank && gpu == advice->after->gpu
               ? g_strdup_printf("torch.cuda.%s_stream()", which)
               : g_strdup_printf("torch.cuda.%s_stream(%u)", which, gpu);
}

char *stream_code(const Advice *advice, Name stream, const SourceLocation *place) {
    if (stream == NAME_DEFAULT)
        return stream_call(advice, "default");
    g_auto(StreamAlias) alias =
        stream == advice->before->op->stream ? stream_alias(advice->program, advice->before) : (StreamAlias){0};
    if (alias.code && alias_holds_at(&alias, place) && (!strchr(alias.code, '[') || place == &advice->earlier))
        return g_strdup(alias.code);
    char *variable = stream_variable(advice->program, advice->before->rank, stream);
    return variable || !alias.code || !g_str_has_suffix(alias.code, "()") ? variable : g_strdup(alias.code);
}

void add_edit(const Advice *advice, const SourceLocation *location, EditPlace place, const char *code,
              const char *fallback) {
    SourceEdit edit = {g_strdup(location->path), location->line, place, g_strdup(code), g_strdup(fallback)};
    g_array_append_val(advice->text->edits, edit);
}

// Adds a call of `method` before the later op.
static void add_call(const Advice *advice, const char *object, const char *method) {
    g_autofree char *code = g_strdup_printf("%s.%s()", object, method);
    add_edit(advice, &advice->later, EDIT_BEFORE, code, NULL);
}

// The later op's line or a caller's, if the work has its name there; or else no location.
static SourceLocation where_work_is_named(const Advice *advice) {
    const Program *program = advice->program;
    const SourceLocation *kept = &advice->holder->location;
    if (advice->holder->keeping == WORK_IN_ITEM) // its key may have changed
        return (SourceLocation){0};
    if (!kept->path || !kept->function)
        return location_of_call(program, advice->after->op, advice->home);
    VariableScope scope = {*kept, advice->holder->variable,
                           program_text(program, program_stack(program, advice->before->op))};
    return location_where(program, advice->after->op, can_wait_before, &scope);
}

static void advise_wait_work(const Advice *advice) {
    const WorkHolder *holder = advice->holder;
    const SourceLocation *kept = &holder->location;
    const char *variable = holder->variable;
    g_autofree char *code = g_strdup_printf(holder->is_list ? "for work in %s: work.wait()" : "%s.wait()", variable);
    g_auto(SourceLocation) named = where_work_is_named(advice);
    // A wait before an op of the next iteration would find no work in the first, or would wait for newer work too.
    bool in_next_iteration =
        advice->cure.skips_iteration || (named.file && g_strcmp0(named.file, kept->file) == 0 &&
                                         g_strcmp0(named.function, kept->function) == 0 && named.line <= kept->line);
    EditPlace where = in_next_iteration ? EDIT_LOOP_END : named.file ? EDIT_BEFORE : EDIT_AFTER;
    g_autofree char *source = show_place(advice, advice->before->op, kept),
                    *place = show_place(advice, advice->after->op, named.file ? &named : &advice->later);
    GString *fix = advice->text->fix;
    if (holder->keeping == WORK_UNKNOWN || holder->keeping == WORK_DROPPED)
        g_string_printf(fix, "keep the %s that %s returns, and ", variable, source);
    g_string_append_printf(fix, holder->is_list ? "add `%s`" : "call %s", code);
    g_string_append(fix, advice->after->on_host ? ", and then synchronize the current stream," : "");
    if (where == EDIT_BEFORE)
        g_string_append_printf(fix, " before %s", place);
    else if (where == EDIT_AFTER)
        g_string_append_printf(fix, " after %s, or at the latest before %s", source, place);
    else
        g_string_append_printf(fix, " after %s, before the next iteration begins", source);
    if (holder->keeping != WORK_UNKNOWN)
        add_edit(advice, where == EDIT_BEFORE ? &named : kept, where, code, NULL);
    if (holder->keeping == WORK_DROPPED)
        add_edit(advice, kept, EDIT_ASSIGN, variable, NULL);
}

static void advise_record_stream(const Advice *advice) {
    const Finding *finding = advice->text->finding;
    // Where the default stream is the current one, its author would call it that.
    bool is_current = advice->cure.stream == NAME_DEFAULT && advice->before->op->stream == NAME_DEFAULT;
    g_autofree char *tensor = advice_tensor(finding, advice->program, 0),
                    *stream = is_current ? NULL : stream_code(advice, advice->cure.stream, &advice->earlier),
                    *current = stream_call(advice, "current"), *place = place_of(advice, advice->before->op);
    g_autofree char *code =
        g_strdup_printf("%s.record_stream(%s)", tensor ? tensor : "tensor", stream ? stream : current);
    g_string_printf(advice->text->fix, "call %s %s %s, or keep the tensor until that stream is done with it", code,
                    tensor ? "at" : "on the tensor of", place);
    g_autofree char *fallback = tensor ? g_strdup_printf("%s.record_stream(%s)", tensor, current) : NULL;
    if (tensor)
        add_edit(advice, &advice->earlier, EDIT_AFTER, code, fallback);
}

static void advise_sync_event(const Advice *advice) {
    g_auto(SourceLocation) recorded =
        advice->cure.event ? location_innermost(advice->program, advice->cure.event) : (SourceLocation){0};
    g_autofree char *event = location_match(&recorded, "^([\\w.]+?)(?:\\.record\\(| = .*\\.record_event\\()");
    g_autofree char *source = place_of(advice, advice->before->op), *place = place_of(advice, advice->after->op);
    if (event) {
        g_string_printf(advice->text->fix, "call %s.synchronize() before %s", event, place);
        add_call(advice, event, "synchronize");
        return;
    }
    g_string_printf(advice->text->fix,
                    advice->python ? "record an event after %s, and call event.synchronize() before %s"
                                   : "call cudaEventRecord after %s, and cudaEventSynchronize before %s",
                    source, place);
    g_autofree char *stream = stream_code(advice, advice->cure.stream, &advice->later);
    if (stream)
        add_call(advice, stream, "synchronize");
}

static void advise_processes(const Advice *advice) {
    g_autofree char *source = place_of(advice, advice->before->op), *place = place_of(advice, advice->after->op);
    if (advice->before->on_host)
        g_string_printf(advice->text->fix,
                        "have the other process wait for a message or a barrier that follows %s, before %s", source,
                        place);
    else if (advice->before->rank == advice->after->rank)
        g_string_printf(
            advice->text->fix,
            "call %s after %s, before telling the other process; or have that wait for an interprocess event before %s",
            advice->python ? "torch.cuda.current_stream().synchronize()" : "cudaStreamSynchronize", source, place);
    else
        g_string_printf(
            advice->text->fix,
            "record an event on rank %u after %s, and have rank %u wait for it before %s; between processes, use "
            "an interprocess event, or synchronize the stream before telling the other",
            advice->before->rank, source, advice->after->rank, place);
    if (!advice->before->on_host)
        add_edit(advice, &advice->earlier, EDIT_AFTER, "torch.cuda.current_stream().synchronize()", NULL);
}

static void tell_reuse(const Advice *advice) {
    const Finding *finding = advice->text->finding;
    g_autofree char *first = advice_tensor(finding, advice->program, 0),
                    *second = advice_tensor(finding, advice->program, 1);
    g_autofree char *place = advice->cure.freed->at ? place_of(advice, advice->cure.freed) : NULL;
    GString *out = advice->text->details;
    if (first && second && strcmp(first, second) != 0)
        g_string_append_printf(out, "'%s' and '%s' share a block of the allocator", first, second);
    else
        g_string_append(out, "These are two tensors that share a block of the allocator");
    text_line(advice->text, ", which took it back%s%s while it was in use.", place ? " at " : "", place ? place : "");
}

static uint32_t number_of(const SourceLocation *place) {
    g_autofree char *key = place->file ? g_strdup_printf("%s:%u", place->file, place->line) : NULL;
    return g_quark_from_string(key);
}

// A cure that stands at the earlier op serves whatever comes later, and one at the later op whatever came before.
static void set_cause(const Advice *advice) {
    CureKind kind = advice->cure.kind;
    CauseKey *cause = &advice->text->cause;
    *cause = (CauseKey){number_of(&advice->earlier), .kind = kind + 1U, .is_wait = kind == CURE_WAIT_STREAM};
    if (kind == CURE_WAIT_STREAM || kind == CURE_SYNC_EVENT || kind == CURE_ORDER_THREADS)
        cause->at = number_of(&advice->later);
    else if (kind == CURE_WAIT_WORK)
        cause->at = number_of(&advice->holder->location);
    if (kind == CURE_WAIT_STREAM)
        cause->reach = advice->after->position;
    else if (kind == CURE_WAIT_WORK || kind == CURE_SYNC_EVENT)
        cause->reach = advice->before->position + 1;
    if (kind == CURE_RECORD_STREAM)
        cause->freed = advice->cure.freed;
    if (kind == CURE_WAIT_STREAM || kind == CURE_RECORD_STREAM) {
        cause->later_line = number_of(&advice->later);
        cause->earlier_line = number_of(&advice->earlier);
    }
}

void advise(TextDraft *text) {
    const Finding *finding = text->finding;
    g_auto(SourceLocation) home = home_of(text->program, &finding->missing.before, &finding->missing.after);
    Advice advice = {text,
                     text->program,
                     &finding->missing.before,
                     &finding->missing.after,
                     &home,
                     .cure = cure_of(finding, text->program)};
    g_auto(SourceLocation) earlier = advice.earlier = location_of_call(text->program, advice.before->op, &home),
                           later = advice.later = location_of_call(text->program, advice.after->op, &home);
    g_auto(WorkHolder) holder = advice.cure.kind == CURE_WAIT_WORK
                                    ? work_holder_of(text->program, advice.before->op, &earlier)
                                    : (WorkHolder){0};
    advice.holder = &holder;
    advice.python = g_str_has_suffix(later.file ? later.file : earlier.file ? earlier.file : "", ".py");
    g_autofree char *from = advice_queue(text->program, advice.before), *to = advice_queue(text->program, advice.after);
    g_autofree char *source = place_of(&advice, advice.before->op), *place = place_of(&advice, advice.after->op);
    if (advice.cure.freed)
        tell_reuse(&advice);
    bool namesakes = advice.cure.kind == CURE_WAIT_STREAM && strcmp(from, to) == 0;
    if (advice.cure.kind == CURE_ORDER_PROCESSES && advice.before->rank == advice.after->rank)
        text_line(text, "Nothing makes the other process wait for %s after %s.", from, source);
    else if (advice.cure.kind == CURE_ORDER_PROCESSES)
        text_line(text, "Nothing makes %s of rank %u wait for %s of rank %u after %s.", to, advice.after->rank, from,
                  advice.before->rank, source);
    else
        text_line(text, "Nothing makes %s wait for %s after %s.", to,
                  namesakes ? "the other stream of that name" : from, source);
    if (!namesakes)
        tell_origin(&advice, advice.before);
    tell_origin(&advice, advice.after);
    set_cause(&advice);
    switch (advice.cure.kind) {
    case CURE_WAIT_STREAM:
        (namesakes ? advise_namesakes : advice.python ? advise_wait_stream : advise_wait_event)(&advice);
        break;
    case CURE_WAIT_WORK:
        advise_wait_work(&advice);
        break;
    case CURE_RECORD_STREAM:
        advise_record_stream(&advice);
        break;
    case CURE_KEEP_PINNED:
        g_string_printf(text->fix,
                        "at %s, copy from the pinned tensor or from a view of it, so that its allocator sees the copy; "
                        "or keep the tensor until an event after the copy is done",
                        source);
        break;
    case CURE_COPY_IN_ORDER:
        g_string_printf(text->fix, "at %s, set srcAccessOrder to cudaMemcpySrcAccessOrderStream", place);
        break;
    case CURE_SYNC_EVENT:
        advise_sync_event(&advice);
        break;
    case CURE_ORDER_THREADS:
        g_string_printf(
            text->fix,
            "hand the memory from one thread to the other between %s and %s, through a queue, a lock or a join", source,
            place);
        break;
    case CURE_ORDER_PROCESSES:
        advise_processes(&advice);
        break;
    }
}

void advise_unsafe_free(TextDraft *text) {
    const Site *use = &text->finding->first;
    g_auto(SourceLocation) home = home_of(text->program, use, &text->finding->second),
                           earlier = location_of_call(text->program, use->op, &home);
    Advice advice = {text,
                     text->program,
                     use,
                     &text->finding->second,
                     &home,
                     .earlier = earlier,
                     .cure = {CURE_RECORD_STREAM, .stream = use->op->stream, .freed = text->finding->second.op}};
    set_cause(&advice);
    if (!is_on_nccl_stream(text->program, use))
        advise_record_stream(&advice);
}
