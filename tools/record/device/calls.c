#include "calls.h"

#include "stacks.h"
#include "trace_threads.h"

#include <inttypes.h>

typedef struct {
    char *name, *at;
    bool describes;
    size_t first_hole;
} Scope;

// Where a held kernel's description will go.
typedef struct {
    size_t at;
    Place place;
} Hole;

typedef struct {
    const void *address;
    char *name;
} Named;

static _Thread_local struct {
    Text held, *diverted;
    Scope *scopes;
    Hole *holes;
    Named *names;
    size_t scope_count, hole_count, name_count;
    char *name, *at, *tag;
    bool paused;
    uint64_t activity;
} self;

static Scope *innermost(void) {
    return self.scope_count ? &self.scopes[self.scope_count - 1] : NULL;
}

static void flush(void) {
    if (self.scope_count)
        return;
    if (self.held.length)
        session_write(&self.held);
    text_clear(&self.held);
}

// `body` is a line without its braces and thread.
static void write_body(const char *body, size_t length) {
    self.activity++;
    if (self.diverted) {
        text_add(self.diverted, "%.*s\n", (int)length, body);
    } else if (!self.paused) {
        int trace_thread = trace_thread_begin_call(&self.held);
        text_add(&self.held, "{\"thread\":%d,%.*s}\n", trace_thread, (int)length, body);
        flush();
    }
}

static void write_call(const char *op, const Place *place, const char *name, const char *at, const Text *fields) {
    TEXT body = {0};
    text_add(&body, "\"op\":\"%s\"", op);
    if (place)
        text_add(&body, ",\"gpu\":%d,\"stream\":%" PRIu64, place->gpu, place->id);
    text_add_field(&body, "name", name);
    text_add_lines(&body, "at", at);
    if (!at && !self.paused && !trace_threads_handed_over())
        text_add(&body, ",\"from_stack\":%" PRIu64, stack_current());
    if (fields)
        text_append(&body, fields);
    write_body(body.bytes, body.length);
}

void call_write(const char *op, const Place *place, const char *name, const Text *fields) {
    const Scope *scope = innermost();
    TEXT all = {0};
    text_add_field(&all, "tag", self.tag);
    if (fields)
        text_append(&all, fields);
    name = name || !scope ? name : scope->name;
    write_call(op, place, self.name ? self.name : name, self.at || !scope ? self.at : scope->at, &all);
    call_label(NULL, NULL, NULL);
}

void call_write_unlabelled(const char *op, const Place *place, const Text *fields) {
    write_call(op, place, NULL, NULL, fields);
}

static void replace(char **text, const char *with) {
    free(*text);
    *text = duplicate_string(with);
}

void call_label(const char *name, const char *at, const char *tag) {
    replace(&self.name, name);
    replace(&self.at, at);
    replace(&self.tag, tag);
}

void call_pause(bool paused) {
    self.paused = paused;
}

bool call_is_paused(void) {
    return self.paused;
}

void call_divert(Text *saved) {
    self.diverted = saved;
}

bool call_is_diverted(void) {
    return self.diverted;
}

void call_replay(const Text *saved) {
    for (size_t at = 0, length = 0; at < saved->length; at += length + 1) {
        length = strcspn(saved->bytes + at, "\n");
        write_body(saved->bytes + at, length);
    }
}

void scope_begin(const char *name, const char *at, bool describes) {
    const Scope *outer = innermost();
    Scope scope = {duplicate_string(name), duplicate_string(at || !outer ? at : outer->at), describes, self.hole_count};
    APPEND(self.scopes, self.scope_count, scope);
    self.activity += describes;
}

bool scope_describes(void) {
    return innermost() && innermost()->describes && !self.diverted;
}

void scope_name(const void *address, const char *name) {
    if (innermost())
        APPEND(self.names, self.name_count, (Named){address, duplicate_string(name)});
}

const char *scope_name_of(const void *address) {
    for (size_t i = 0; i < self.name_count; i++)
        if (self.names[i].address == address)
            return self.names[i].name;
    return NULL;
}

size_t scope_launches(void) {
    return innermost() ? self.hole_count - innermost()->first_hole : 0;
}

static bool is_same_place(Place a, Place b) {
    return a.id == b.id && a.gpu == b.gpu;
}

bool scope_take_launch(const Place *place) {
    if (!scope_describes())
        return false;
    const size_t ending = strlen("}\n");
    const Hole *last = scope_launches() ? &self.holes[self.hole_count - 1] : NULL;
    bool continues = last && last->at + ending == self.held.length && is_same_place(last->place, *place);
    if (!continues && !self.paused) {
        call_write("kernel", place, NULL, NULL);
        APPEND(self.holes, self.hole_count, (Hole){self.held.length - ending, *place});
    }
    return true;
}

void scope_end(const Text *accesses, const Text *cost) {
    Scope *scope = innermost();
    if (!scope)
        return;
    for (const Hole *last = NULL; self.hole_count > scope->first_hole;) {
        const Hole *hole = &self.holes[--self.hole_count];
        if (!last || is_same_place(hole->place, last->place))
            text_insert(&self.held, hole->at, accesses->bytes, accesses->length);
        else
            session_assume(
                "An op that spreads its kernels over streams is taken to touch its tensors on the last of them.");
        if (!last)
            text_insert(&self.held, (last = hole)->at, cost->bytes, cost->length);
    }
    free(scope->name);
    free(scope->at);
    if (--self.scope_count)
        return;
    while (self.name_count)
        free(self.names[--self.name_count].name);
    free(self.names);
    self.names = NULL;
    free(self.scopes);
    free(self.holes);
    self.scopes = NULL;
    self.holes = NULL;
    flush();
}

uint64_t call_activity(void) {
    return self.activity;
}
