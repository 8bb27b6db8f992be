#include "tools/record/command/calls.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    Scribe *scribe;
    Lane *lane;
    const cJSON *call;
    int gpu;
} Translation;

Comm *call_comm(const Recording *recording, const cJSON *call) {
    Comm *comm = idmap_get(&recording->comms, line_number(call, "comm"));
    return comm && !comm->unusable ? comm : NULL;
}

int call_partner(const Comm *comm, const cJSON *call, const char *key) {
    return g_array_index(comm->gpus, int, MIN(line_number(call, key), comm->gpus->len - 1));
}

static void keep_fields(cJSON *line, const cJSON *call, const char *const *keys) {
    for (const cJSON *field = call->child; field; field = field->next)
        if (field->string && g_strv_contains(keys, field->string))
            cJSON_AddItemToObject(line, field->string, cJSON_Duplicate(field, true));
}

// The line with the fields that any op may have.
static cJSON *begin(const Translation *t, const char *op) {
    cJSON *line = scribe_begin(t->scribe, t->lane, op, t->gpu);
    if (line_has(t->call, "stream")) {
        const char *stream = scribe_stream(t->scribe, t->lane, line_number(t->call, "stream"), t->gpu);
        if (strcmp(stream, "default") != 0 || line_is(t->call, "alloc") || line_is(t->call, "free"))
            cJSON_AddStringToObject(line, "stream", stream);
    }
    keep_fields(line, t->call, (const char *const[]){"name", NULL});
    return line;
}

static void finish(const Translation *t, cJSON *line) {
    keep_fields(line, t->call, (const char *const[]){"at", NULL});
    cJSON_AddItemToObject(line, "at", places_of(&t->scribe->recording->places, line_number(t->call, "from_stack")));
    scribe_put(t->scribe, line);
    t->scribe->summary->ops++;
}

static void count_kernel(MergeSummary *summary, const cJSON *call) {
    bool guessed = false;
    for (const cJSON *field = call->child; field; field = field->next)
        for (const cJSON *region = field->child; region; region = region->next)
            guessed |= line_has(region, "guessed") || line_has(region, "possible");
    (*(line_has(call, "unanalysed") ? &summary->unknown : guessed ? &summary->guessed : &summary->exact))++;
}

static void add_regions(const Translation *t, cJSON *line) {
    static const char *const lists[] = {"reads", "writes", "atomics", "early_reads", NULL}, *const sides[] = {
                                                                                                "src", "dst", NULL};
    g_autoptr(GPtrArray) named = g_ptr_array_new_with_free_func(g_free);
    for (const cJSON *field = t->call->child; field; field = field->next) {
        if (g_strv_contains(sides, field->string))
            cJSON_AddItemToObject(line, field->string, scribe_region(t->scribe, t->lane, field, t->gpu, named));
        cJSON *list = g_strv_contains(lists, field->string) ? cJSON_AddArrayToObject(line, field->string) : NULL;
        for (const cJSON *region = list ? field->child : NULL; region; region = region->next)
            cJSON_AddItemToArray(list, scribe_region(t->scribe, t->lane, region, t->gpu, named));
    }
}

static void write_work(Translation *t) {
    cJSON *line = begin(t, line_text(t->call, "op"));
    keep_fields(line, t->call, (const char *const[]){"us", "flops", "mem_bytes", "dtype", "sms", "sync", NULL});
    add_regions(t, line);
    if (line_is(t->call, "kernel"))
        count_kernel(t->scribe->summary, t->call);
    finish(t, line);
}

static void write_nccl(Translation *t) {
    Comm *comm = call_comm(t->scribe->recording, t->call);
    if (!comm)
        return;
    cJSON *line = begin(t, line_text(t->call, "op"));
    cJSON_AddStringToObject(line, "comm", scribe_comm(t->scribe, comm));
    const char *key = line_has(t->call, "root") ? "root" : "peer";
    if (line_has(t->call, key))
        json_add_integer(line, key, (uint64_t)call_partner(comm, t->call, key));
    keep_fields(line, t->call, (const char *const[]){"dtype", "bytes", "tag", NULL});
    add_regions(t, line);
    finish(t, line);
}

// An op on a buffer is on the buffer's GPU, so a stream of another must be stood in for by one there.
static void write_foreign_free(const Translation *t, const Buffer *buffer) {
    const char *event = scribe_numbered(t->scribe, "event", line_number(t->call, "buf"), lane_rank(t->lane));
    g_autofree char *stream = g_strdup_printf("free.%s", buffer->name);
    cJSON *lines[] = {begin(t, "record"), scribe_begin(t->scribe, t->lane, "wait", buffer->gpu),
                      scribe_begin(t->scribe, t->lane, "free", buffer->gpu)};
    for (size_t i = 0; i < G_N_ELEMENTS(lines); i++) {
        cJSON_AddStringToObject(lines[i], i < 2 ? "event" : "buf", i < 2 ? event : buffer->name);
        if (i > 0)
            cJSON_AddStringToObject(lines[i], "stream", stream);
        finish(t, lines[i]);
    }
}

static void write_lifetime(Translation *t) {
    Buffer *buffer = scribe_buffer(t->scribe, line_number(t->call, "buf"));
    bool frees = line_is(t->call, "free");
    if (!buffer || (!frees && buffer->name))
        return;
    if (frees)
        scribe_declare_buffer(t->scribe, t->lane, buffer);
    if (frees && line_has(t->call, "stream") && t->gpu != buffer->gpu) {
        write_foreign_free(t, buffer);
        return;
    }
    t->gpu = buffer->gpu;
    cJSON *line = begin(t, line_text(t->call, "op"));
    if (frees)
        cJSON_AddStringToObject(line, "buf", buffer->name);
    else
        scribe_name_buffer(t->scribe, buffer, line);
    finish(t, line);
}

static void write_event(Translation *t) {
    uint64_t id = line_number(t->call, "event");
    const Lane *recorder = idmap_get(&t->scribe->recording->recorders, id);
    int owner = line_has(t->call, "from") ? line_gpu(t->call, "from") : lane_rank(recorder ? recorder : t->lane);
    cJSON *line = begin(t, line_text(t->call, "op"));
    cJSON_AddStringToObject(line, "event", scribe_numbered(t->scribe, "event", id, owner));
    if (!line_is(t->call, "record") && (line_has(t->call, "from") || owner != lane_rank(t->lane)))
        json_add_integer(line, "from", (uint64_t)owner);
    finish(t, line);
}

// In a trace a stream waits only for its own GPU's words, so each GPU that waits for one has a copy.
static void write_word(Translation *t) {
    g_autofree char *key = word_key(t->call);
    const Word *word = g_hash_table_lookup(t->scribe->recording->words, key);
    Buffer *buffer = scribe_buffer(t->scribe, line_number(t->call, "buf"));
    if (!buffer || !word->written)
        return;
    scribe_declare_buffer(t->scribe, t->lane, buffer);
    g_autofree char *flag =
        g_strdup_printf("gpu%d.%s+%" PRIu64, buffer->gpu, buffer->name, line_number(t->call, "offset"));
    bool writes = line_is(t->call, "write_value");
    for (uint32_t i = 0; i < (writes ? MAX(word->waiters->len, 1) : 1); i++) {
        cJSON *line = begin(t, line_text(t->call, "op"));
        cJSON_AddStringToObject(line, "flag", flag);
        keep_fields(line, t->call, (const char *const[]){"cmp", NULL});
        json_add_integer(line, "value", line_number(t->call, "value"));
        if (writes)
            json_add_integer(line, "peer",
                             (uint64_t)(word->waiters->len ? g_array_index(word->waiters, int, i) : buffer->gpu));
        finish(t, line);
    }
}

// On a GPU that several processes use, each waits only for its own streams.
static void write_device_sync(Translation *t) {
    if (!t->scribe->recording->shared[t->gpu]) {
        finish(t, begin(t, "device_sync"));
        return;
    }
    const GPtrArray *streams = scribe_own_streams(t->scribe, t->lane, t->gpu);
    for (uint32_t i = 0; streams && i < streams->len; i++) {
        cJSON *line = begin(t, "stream_sync");
        cJSON_AddStringToObject(line, "stream", streams->pdata[i]);
        finish(t, line);
    }
}

static void write_hand_over(Scribe *scribe, const char *op, Lane *from, Lane *to) {
    bool notifies = strcmp(op, "notify") == 0;
    g_autofree char *flag = g_strdup_printf("%s to %s", scribe_thread(scribe, from), scribe_thread(scribe, to));
    cJSON *line = scribe_begin(scribe, notifies ? from : to, op, -1);
    cJSON_AddStringToObject(line, "flag", flag);
    if (lane_rank(from) != lane_rank(to))
        json_add_integer(line, "peer", (uint64_t)lane_rank(notifies ? to : from));
    scribe_put(scribe, line);
}

static void write_after(Translation *t) {
    write_hand_over(t->scribe, "await", process_lane(t->lane->process, line_number(t->call, "of")), t->lane);
}

static void write_other(Translation *t) {
    cJSON *line = begin(t, line_text(t->call, "op"));
    if (line_is(t->call, "barrier"))
        cJSON_AddStringToObject(
            line, "comm",
            scribe_barrier(t->scribe, line_text(t->call, "flag"), cJSON_GetObjectItemCaseSensitive(t->call, "ranks")));
    else
        keep_fields(line, t->call, (const char *const[]){"flag", "peer", NULL});
    if (line_has(t->call, "graph"))
        cJSON_AddStringToObject(line, "graph",
                                scribe_numbered(t->scribe, "graph", line_number(t->call, "graph"), t->gpu));
    finish(t, line);
}

static const struct {
    const char *op;
    void (*write)(Translation *t);
} WRITERS[] = {{"kernel", write_work},      {"record", write_event},    {"wait", write_event},
               {"event_sync", write_event}, {"memcpy", write_work},     {"memset", write_work},
               {"host", write_work},        {"alloc", write_lifetime},  {"free", write_lifetime},
               {"write_value", write_word}, {"wait_value", write_word}, {"device_sync", write_device_sync},
               {"after", write_after}};

void call_translate(Scribe *scribe, Lane *lane, const cJSON *call) {
    void (*write)(Translation *) = line_has(call, "comm") ? write_nccl : write_other;
    for (size_t i = 0; i < G_N_ELEMENTS(WRITERS); i++)
        if (line_is(call, WRITERS[i].op))
            write = WRITERS[i].write;
    write(&(Translation){scribe, lane, call, line_has(call, "gpu") ? line_gpu(call, "gpu") : lane_rank(lane)});
    const GPtrArray *followers = idmap_get(&lane->followers, ++lane->calls);
    for (uint32_t i = 0; followers && i < followers->len; i++)
        write_hand_over(scribe, "notify", lane, followers->pdata[i]);
}
