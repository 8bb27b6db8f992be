#include "calls.h"

#include "stacks.h"
#include "trace_threads.h"
#include "xla.h"

#include <inttypes.h>
#include <pthread.h>

typedef struct {
    char *name, *at;
    bool describes;
    size_t first_hole, launches;
} Scope;

// A line of the log.
typedef struct Call {
    const char *op;
    bool has_place, open; // an open one waits for its description
    Place place;
    Text head, fields; // the head has its thread, and the `after` lines before it
    unsigned references;
    struct Call *next; // in the queue
} Call;

typedef struct {
    const void *address;
    char *name;
} Named;

// The calls from the first open one on.
static struct { Call *first, *last; } queue;

static _Thread_local struct {
    CallList *diverted, *keeper;
    Scope *scopes;
    Call **holes; // the open calls of the scopes
    Named *names;
    size_t scope_count, hole_count, name_count;
    char *name, *at, *tag;
    bool paused, opens_next, latest_is_open;
    uint64_t activity;
} self;

static Scope *innermost(void) {
    return self.scope_count ? &self.scopes[self.scope_count - 1] : NULL;
}

static Call *hold(Call *call) {
    call->references++;
    return call;
}

static void release(Call *call) {
    if (--call->references)
        return;
    text_clear(&call->head);
    text_clear(&call->fields);
    free(call);
}

static void flush(bool even_open) {
    TEXT lines = {0};
    while (queue.first && (even_open || !queue.first->open)) {
        Call *call = queue.first;
        queue.first = call->next;
        text_append(&lines, &call->head);
        text_add_field(&lines, "op", call->op);
        if (call->has_place)
            text_add(&lines, ",\"gpu\":%d,\"stream\":%" PRIu64, call->place.gpu, call->place.id);
        text_append(&lines, &call->fields);
        text_put(&lines, "}\n");
        release(call);
    }
    if (lines.length)
        session_write(&lines);
}

void calls_write_queued(void) {
    LOCKED;
    if (queue.first)
        session_gap("a process ended while one of its threads was inside an op");
    flush(true);
}

// What is queued is the parent's to write.
static void drop_queue(void) {
    for (Call *call = NULL; (call = queue.first); release(call))
        queue.first = call->next;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, drop_queue);
}

bool call_is_sync(const char *op) {
    return strstr(op, "_sync");
}

// It takes the call's fields.
static void submit(Call made) {
    Call *call = hold(duplicate(&made, sizeof made));
    CallList *list = self.diverted ? self.diverted : self.keeper;
    self.activity++;
    self.latest_is_open = call->open = self.opens_next;
    self.opens_next = false;
    self.keeper = NULL;
    if (list)
        APPEND(list->all, list->count, hold(call));
    if (call->open)
        APPEND(self.holes, self.hole_count, hold(call));
    if (self.diverted || self.paused) {
        release(call);
        return;
    }
    xla_before_call(call->op, call->has_place ? &call->place : NULL);
    if (trace_thread_is_bystander() && call_is_sync(call->op))
        session_assume("A thread that Python does not know waited for the GPU, and the main thread is taken to follow "
                       "that wait.");
    int trace_thread = trace_thread_begin_call(&call->head);
    xla_after_call(call->op);
    text_add(&call->head, "{\"thread\":%d", trace_thread);
    *(queue.first ? &queue.last->next : &queue.first) = call;
    queue.last = call;
    flush(false);
}

static void write_call(const char *op, const Place *place, const char *name, const char *at, const Text *fields) {
    Call call = {.op = op, .has_place = place, .place = place ? *place : (Place){0}};
    xla_label(&name, &at);
    text_add_field(&call.fields, "name", name);
    text_add_lines(&call.fields, "at", at);
    if (!at && !self.paused && !trace_threads_handed_over())
        text_add(&call.fields, ",\"from_stack\":%" PRIu64, stack_current());
    if (fields)
        text_append(&call.fields, fields);
    submit(call);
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

void call_write_event(const char *op, const Place *place, uint64_t event) {
    TEXT fields = {0};
    text_add(&fields, ",\"event\":%" PRIu64, event);
    call_write_unlabelled(op, place, &fields);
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

bool call_has_tag(void) {
    return self.tag;
}

void call_pause(bool paused) {
    self.paused = paused;
}

bool call_is_paused(void) {
    return self.paused;
}

void call_keep_next(CallList *list) {
    self.keeper = list;
}

void call_divert(CallList *list) {
    self.diverted = list;
}

bool call_is_diverted(void) {
    return self.diverted;
}

void call_list_replay(const CallList *list, const Place *place) {
    for (size_t i = 0; i < list->count; i++) {
        Call call = {.op = list->all[i]->op, .has_place = list->all[i]->has_place, .place = *place};
        if (list->all[i]->open)
            session_gap("a graph is launched inside the op that it captured");
        text_append(&call.fields, &list->all[i]->fields);
        submit(call);
    }
}

bool call_list_has_unanalysed(const CallList *list) {
    for (size_t i = 0; i < list->count; i++)
        if (list->all[i]->fields.length && strstr(list->all[i]->fields.bytes, ",\"unanalysed\":true"))
            return true;
    return false;
}

CallList call_list_copy(const CallList *list) {
    CallList copy = {0};
    for (size_t i = 0; i < list->count; i++)
        APPEND(copy.all, copy.count, hold(list->all[i]));
    return copy;
}

void call_list_clear(CallList *list) {
    for (size_t i = 0; i < list->count; i++)
        release(list->all[i]);
    free(list->all);
    *list = (CallList){0};
}

void scope_begin(const char *name, const char *at, bool describes) {
    const Scope *outer = innermost();
    Scope scope = {duplicate_string(name), duplicate_string(at || !outer ? at : outer->at), describes, self.hole_count,
                   0};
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

bool scope_opens_kernel(const Place *place) {
    innermost()->launches++;
    bool continues =
        scope_launches() && self.latest_is_open && is_same_place(self.holes[self.hole_count - 1]->place, *place);
    return self.opens_next = !continues && !self.paused;
}

static void close_holes(const Scope *scope, const Text *accesses, const Text *cost) {
    Call *last = self.holes[self.hole_count - 1];
    Place place = last->place;
    if (scope->launches > scope_launches()) // the last kernel stands for those that have no line of their own
        text_add(&last->fields, ",\"launches\":%zu", scope->launches - scope_launches() + 1);
    text_append(&last->fields, cost);
    while (self.hole_count > scope->first_hole) {
        Call *call = self.holes[--self.hole_count];
        if (is_same_place(call->place, place))
            text_append(&call->fields, accesses);
        else
            session_assume(
                "An op that spreads its kernels over streams is taken to touch its tensors on the last of them.");
        call->open = false;
        release(call);
    }
    self.latest_is_open = false;
    flush(false);
}

void scope_end(const Text *accesses, const Text *cost) {
    Scope *scope = innermost();
    if (!scope)
        return;
    if (scope_launches())
        close_holes(scope, accesses, cost);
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
}

uint64_t call_activity(void) {
    return self.activity;
}
