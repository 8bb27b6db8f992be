// Names count up on each rank in order of first use, so that ranks which do the same have the same names.
#include "sim/import/recording/scribe.h"

#include <inttypes.h>
#include <string.h>

void scribe_init(Scribe *scribe, Recording *recording, Emitter *emitter, MergeSummary *summary) {
    *scribe = (Scribe){.recording = recording,
                       .emitter = emitter,
                       .summary = summary,
                       .texts = g_string_chunk_new(4096),
                       .counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       .views = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                       .barriers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

void scribe_clear(Scribe *scribe) {
    g_clear_pointer(&scribe->texts, g_string_chunk_free);
    g_clear_pointer(&scribe->counts, g_hash_table_unref);
    g_clear_pointer(&scribe->views, g_hash_table_unref);
    g_clear_pointer(&scribe->barriers, g_hash_table_unref);
    idmap_clear(&scribe->numbered, NULL);
    idmap_clear(&scribe->guests, (GDestroyNotify)g_ptr_array_unref);
}

int lane_rank(const Lane *lane) {
    return lane->rank >= 0 ? lane->rank : lane->process->rank;
}

static const char *G_GNUC_PRINTF(2, 3) keep(Scribe *scribe, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return g_string_chunk_insert_const(scribe->texts, text);
}

// Counts the uses of a name, this one included.
static unsigned count_use(Scribe *scribe, int gpu, const char *kind, const char *name) {
    char *key = g_strdup_printf("%d:%s:%s", gpu, kind, name);
    unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(scribe->counts, key)) + 1;
    g_hash_table_insert(scribe->counts, key, GUINT_TO_POINTER(count));
    return count;
}

// A name that nothing of its kind has on the GPU: the one wanted, or else the stem with the rank's next number.
static const char *fresh_name(Scribe *scribe, int rank, int gpu, const char *kind, const char *wanted,
                              const char *stem) {
    const char *name = wanted ? keep(scribe, "%s", wanted) : NULL;
    bool reserved = g_strcmp0(wanted, "default") == 0 && strcmp(kind, "stream") == 0;
    while (!name || reserved || count_use(scribe, gpu, kind, name) > 1) {
        unsigned number = count_use(scribe, wanted ? gpu : rank, wanted ? "wanted" : "stem", wanted ? wanted : stem);
        name = wanted ? keep(scribe, "%s#%u", wanted, number + 1) : keep(scribe, "%s%u", stem, number);
        reserved = false;
    }
    return name;
}

const char *scribe_thread(Scribe *scribe, Lane *lane) {
    if (!lane->name) {
        unsigned number = count_use(scribe, lane_rank(lane), "thread", lane->process->prefix);
        lane->name = number == 1 && !lane->process->declares_threads
                         ? g_strconcat(lane->process->prefix, "main", NULL)
                         : g_strdup_printf("%sthread%u", lane->process->prefix, number);
    }
    return lane->name;
}

OpRecord scribe_begin(Scribe *scribe, Lane *lane, OpKind kind, int gpu) {
    const int *rank = lane->rank >= 0 ? &lane->rank : &lane->process->rank;
    OpRecord line = {kind, .rank = {(const uint32_t *)rank, 1, false}};
    if (strcmp(scribe_thread(scribe, lane), "main") != 0)
        line.thread = lane->name;
    if (gpu >= 0 && gpu != *rank)
        line.gpu = absolute_peer((uint32_t)gpu);
    return line;
}

static uint64_t guest_key(const Lane *lane, int gpu) {
    return (uint64_t)(uintptr_t)lane->process * RECORD_MAX_GPUS + (uint64_t)gpu;
}

const GPtrArray *scribe_own_streams(Scribe *scribe, const Lane *lane, int gpu) {
    return idmap_get(&scribe->guests, guest_key(lane, gpu));
}

static const char *note_own_stream(Scribe *scribe, const Lane *lane, int gpu, const char *name) {
    if (!scribe->recording->shared[gpu])
        return name;
    if (!scribe_own_streams(scribe, lane, gpu))
        idmap_put(&scribe->guests, guest_key(lane, gpu), g_ptr_array_new());
    GPtrArray *names = idmap_get(&scribe->guests, guest_key(lane, gpu));
    if (!g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
        g_ptr_array_add(names, (char *)name);
    return name;
}

// Each process has a legacy stream of its own on a GPU, and a trace has one. The guests' are plain streams.
const char *scribe_stream(Scribe *scribe, Lane *lane, uint64_t id, int gpu) {
    const Process *process = lane->process;
    bool owns = scribe->recording->owners[gpu] == process;
    LoggedStream *stream = idmap_get(&scribe->recording->streams, id);
    if (!stream)
        return note_own_stream(scribe, lane, gpu,
                               owns ? "default" : keep(scribe, "rank%d.%sdefault", process->rank, process->prefix));
    if (stream->name)
        return stream->name;
    stream->name = fresh_name(scribe, lane_rank(lane), gpu, "stream", stream->wanted_name, "stream");
    if (stream->blocking || stream->priority) {
        OpRecord line = scribe_begin(scribe, lane, OP_STREAM, gpu);
        line.stream = stream->name;
        line.blocking = stream->blocking && owns;
        line.priority = stream->priority;
        emit_op(scribe->emitter, &line);
    }
    return note_own_stream(scribe, lane, gpu, stream->name);
}

const char *scribe_numbered(Scribe *scribe, const char *kind, uint64_t id, int rank) {
    if (!idmap_get(&scribe->numbered, id))
        idmap_put(&scribe->numbered, id, (char *)keep(scribe, "%s%u", kind, count_use(scribe, rank, "stem", kind)));
    return idmap_get(&scribe->numbered, id);
}

static const char *declare_comm(Scribe *scribe, const char *wanted, const char *stem, const GArray *ranks) {
    const char *name = fresh_name(scribe, -1, -1, "comm", g_strcmp0(wanted, "world") == 0 ? NULL : wanted, stem);
    emit_op(scribe->emitter, &(OpRecord){OP_COMM, .comm = name, .ranks = rank_list(ranks)});
    return name;
}

const char *scribe_comm(Scribe *scribe, LoggedComm *comm) {
    if (!comm->name)
        comm->name = declare_comm(scribe, NULL, "comm", comm->gpus);
    return comm->name;
}

const char *scribe_barrier(Scribe *scribe, const char *name, const cJSON *ranks) {
    bool listed[RECORD_MAX_GPUS] = {0};
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, ranks) listed[CLAMP(item->valueint, 0, RECORD_MAX_GPUS - 1)] = true;
    g_autoptr(GArray) members = g_array_new(false, false, sizeof(int));
    g_autoptr(GString) key = g_string_new(name);
    for (int rank = 0; rank < scribe->recording->ranks; rank++) {
        if (listed[rank] || !cJSON_GetArraySize(ranks)) {
            g_array_append_val(members, rank);
            g_string_append_printf(key, "\n%d", rank);
        }
    }
    if (!g_hash_table_contains(scribe->barriers, key->str))
        g_hash_table_insert(scribe->barriers, g_strdup(key->str),
                            (char *)declare_comm(scribe, *name ? name : NULL, "barrier", members));
    return g_hash_table_lookup(scribe->barriers, key->str);
}

// Host memory belongs to whichever GPU was current, which may be one that its process never uses.
LoggedBuffer *scribe_buffer(Scribe *scribe, uint64_t id) {
    LoggedBuffer *buffer = idmap_get(&scribe->recording->buffers, id);
    if (!buffer || !buffer->space)
        return NULL;
    if (strcmp(buffer->space, "device") != 0 && !buffer->process->uses[buffer->gpu])
        buffer->gpu = buffer->process->rank;
    return buffer;
}

void scribe_name_buffer(Scribe *scribe, LoggedBuffer *buffer, OpRecord *line) {
    buffer->name = fresh_name(scribe, buffer->process->rank, buffer->gpu, "buffer", buffer->wanted_name, buffer->space);
    g_hash_table_insert(scribe->views, g_strdup_printf("%d:%s", buffer->gpu, buffer->name), g_strdup(""));
    line->buf = buffer->name;
    line->bytes = given((double)buffer->bytes);
    line->space = !strcmp(buffer->space, "device")   ? SPACE_DEVICE
                  : !strcmp(buffer->space, "pinned") ? SPACE_PINNED
                                                     : SPACE_PAGEABLE;
}

void scribe_declare_buffer(Scribe *scribe, Lane *lane, LoggedBuffer *buffer) {
    if (buffer->name)
        return;
    OpRecord line = scribe_begin(scribe, lane, OP_ALLOC, buffer->gpu);
    scribe_name_buffer(scribe, buffer, &line);
    emit_op(scribe->emitter, &line);
}

// Makes `name` stand for these bytes, unless it is a buffer's, or the op uses it for others.
static bool declare_view(Scribe *scribe, Lane *lane, const char *name, const LoggedBuffer *buffer, uint64_t offset,
                         uint64_t bytes, GPtrArray *named) {
    g_autofree char *key = g_strdup_printf("%d:%s", buffer->gpu, name);
    g_autofree char *meaning = g_strdup_printf("%s %" PRIu64 " %" PRIu64, buffer->name, offset, bytes);
    const char *old = g_hash_table_lookup(scribe->views, key);
    if (g_strcmp0(old, meaning) != 0) {
        if ((old && !*old) || g_ptr_array_find_with_equal_func(named, key, g_str_equal, NULL))
            return false;
        OpRecord line = scribe_begin(scribe, lane, OP_VIEW, buffer->gpu);
        line.buf = name;
        line.of = buffer->name;
        line.offset = (double)offset;
        line.bytes = given((double)bytes);
        emit_op(scribe->emitter, &line);
        g_hash_table_insert(scribe->views, g_strdup(key), g_steal_pointer(&meaning));
    }
    g_ptr_array_add(named, g_steal_pointer(&key));
    return true;
}

RegionRecord scribe_region(Scribe *scribe, Lane *lane, const cJSON *region, int gpu, GPtrArray *named) {
    LoggedBuffer *buffer = scribe_buffer(scribe, line_number(region, "buf"));
    if (!buffer)
        return (RegionRecord){0};
    scribe_declare_buffer(scribe, lane, buffer);
    uint64_t offset = line_number(region, "offset"), bytes = line_number(region, "bytes"),
             count = line_number(region, "count");
    uint64_t reach = bytes + (count ? (count - 1) * line_number(region, "stride") : 0), room = buffer->bytes;
    const char *name = buffer->name, *alias = line_text(region, "as");
    // A guess runs to the end of what it names.
    if (line_has(region, "guessed") && offset + reach < buffer->bytes)
        alias = keep(scribe, "%s[%" PRIu64 ":%" PRIu64 "]", name, offset, offset + reach);
    if (*alias && declare_view(scribe, lane, alias, buffer, offset, reach, named)) {
        name = alias;
        offset = 0;
        room = reach;
    }
    return (RegionRecord){name,
                          buffer->gpu != gpu ? absolute_peer((uint32_t)buffer->gpu) : (OptionalPeer){0},
                          (double)offset,
                          {bytes != room, (double)bytes},
                          {count > 0, (double)count},
                          {count > 0, (double)line_number(region, "stride")},
                          line_has(region, "guessed"),
                          line_has(region, "possible")};
}
