#include "sim/report/finding/names.h"

#include "sim/report/finding/cure.h"
#include "sim/report/finding/text.h"

#include <string.h>

static void *compile(void *pattern) {
    return g_regex_new(pattern, 0, 0, NULL);
}

bool name_is_made_up(const char *name) {
    static GOnce regex = G_ONCE_INIT;
    static char pattern[] = "^((stream|device|pinned|pageable)\\d+(\\[.*)?|(rank\\d+\\..*)?default|)$";
    return g_regex_match(g_once(&regex, compile, pattern), name, 0, NULL);
}

SourceLocation stream_made_at(const Program *program, uint32_t rank, Name stream) {
    const Op *made = stream_declaration(program, rank, stream);
    return made ? location_of_user(program, made) : (SourceLocation){0};
}

// `stream1` is a variable only if the line that made the stream has that word.
char *stream_variable(const Program *program, uint32_t rank, Name stream) {
    const char *name = program_show(program, stream);
    bool doubted = name_is_made_up(name);
    g_auto(SourceLocation) made = doubted ? stream_made_at(program, rank, stream) : (SourceLocation){0};
    return !doubted || location_has(&made, name) ? g_strndup(name, strcspn(name, "#")) : NULL;
}

char *advice_tensor(const Finding *finding, const Program *program, int side) {
    const char *name = program_show(program, finding->views[side]);
    return name_is_made_up(name) ? NULL : g_strndup(name, strcspn(name, "#"));
}

char *advice_queue(const Program *program, const Site *site) {
    if (site->on_host)
        return g_strdup_printf(site->op->thread == NAME_MAIN ? "the %s thread" : "thread %s",
                               program_show(program, site->op->thread));
    if (is_on_nccl_stream(program, site))
        return g_strdup("NCCL's stream");
    g_autofree char *variable = stream_variable(program, site->rank, site->op->stream);
    if (variable)
        return g_strdup_printf("stream '%s'", variable);
    return g_strdup_printf(site->op->stream == NAME_DEFAULT ? "the %s stream" : "%s",
                           program_show(program, site->op->stream));
}

char *advice_place(const Program *program, const Op *op) {
    g_auto(SourceLocation) location = program_has_source(program) ? location_of_user(program, op) : (SourceLocation){0};
    return location.file ? g_strdup_printf("%s:%u", location.file, location.line)
                         : g_strdup_printf("line %u", op->line);
}

char *stream_in_line(const SourceLocation *location) {
#define VARIABLE "([A-Za-z_](?:[\\w.\\[\\]]|->)*)"
    char *launched = location_match(location, "<<<(?:[^,()]+, *){3}" VARIABLE ">>>");
    return launched ? launched
                    : location_match(location,
                                     "\\b(?:cuda(?:Mem\\w+Async|FreeAsync|GraphLaunch)|nccl[A-Z]\\w+)\\(.*, *" VARIABLE
                                     "\\)+;");
}

StreamAlias stream_alias(const Program *program, const Site *site) {
    const Op *entry = site->on_host || site->op->stream == NAME_DEFAULT ? NULL : stream_entry(program, site);
    StreamAlias alias = {entry ? location_innermost(program, entry) : (SourceLocation){0}, NULL};
    // A path, or a call with no arguments that does not make a new stream.
    alias.code = location_match(&alias.with,
                                "^with (?:.*, )?[\\w.]*stream\\(((?:[\\w.]|\\[[^][()]+\\])+(?<!Stream)(?:\\(\\))?)\\)");
    return alias;
}

bool alias_holds_at(const StreamAlias *alias, const SourceLocation *location) {
    return alias->code && alias->with.function && g_strcmp0(alias->with.file, location->file) == 0 &&
           g_strcmp0(alias->with.function, location->function) == 0;
}

void alias_clear(StreamAlias *alias) {
    location_clear(&alias->with);
    g_free(alias->code);
}

bool can_name(const SourceLocation *place, const void *context) {
    const VariableScope *scope = context;
    const char *maker = scope->made.function;
    size_t length = g_str_has_prefix(scope->variable, "self.") ? strcspn(maker, ".") : strlen(maker);
    return place->function && location_is_call(place) && strcmp(place->file, scope->made.file) == 0 &&
           (strcmp(maker, "<module>") == 0 ||
            (strncmp(place->function, maker, length) == 0 && strchr(".", place->function[length])));
}

bool can_wait_before(const SourceLocation *place, const void *scope) {
    g_autofree char *frame = g_strdup_printf("%s:%u ", place->file, place->line);
    return can_name(place, scope) && !strstr(((const VariableScope *)scope)->earlier_stack, frame);
}
