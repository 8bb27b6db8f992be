// Keeps what a replay needs of a profile's events and top-level keys, in the spellings of 2021 to today.
#include "sim/base/text.h"
#include "sim/import/profile/job.h"

#include <string.h>

static const Nanos LONGEST_OP = MICROS(INT64_C(86400000000));

typedef struct {
    Job *job;
    ProfileFile *profile_file;
    GString *text;
    IdMap streams, threads; // to their numbers, plus 1
    IdMap call_kinds;       // a name, to its CallKind plus 2, or 1 if it does not matter
    GPtrArray *gpu_names;   // by device
    bool too_many_streams;
} Reader;

static bool is_category(Slice category, const char *name) {
    return category.length == strlen(name) && !g_ascii_strncasecmp(category.at, name, category.length);
}

static bool read_times(const Event *event, Nanos *start, Nanos *end) {
    Nanos duration = 0;
    if (!slice_nanos(event->start, start) || !slice_nanos(event->duration, &duration) || duration < 0 ||
        duration > LONGEST_OP || *start < -LONGEST_OP)
        return false;
    *end = *start + duration;
    return true;
}

// A number, or the one that ends a text such as "stream 7".
static uint32_t number_in(Slice slice) {
    uint32_t digits = 0;
    while (digits < slice.length && g_ascii_isdigit(slice.at[slice.length - 1 - digits]))
        digits++;
    return digits ? (uint32_t)slice_whole((Slice){slice.at + slice.length - digits, digits, false}, 0) : 0;
}

static uint16_t thread_of(Reader *reader, const Event *event) {
    uint64_t key = g_str_hash(slice_text(event->thread, reader->text));
    if (!idmap_get(&reader->threads, key) && reader->threads.count < UINT16_MAX)
        idmap_put(&reader->threads, key, GSIZE_TO_POINTER(reader->threads.count + 1));
    return (uint16_t)GPOINTER_TO_UINT(idmap_get(&reader->threads, key));
}

static uint32_t stream_of(Reader *reader, uint32_t device, uint32_t number) {
    GArray *streams = reader->profile_file->streams;
    uint32_t known = GPOINTER_TO_UINT(idmap_get(&reader->streams, id_pair(device, number)));
    if (known)
        return known - 1;
    reader->too_many_streams |= streams->len == MOST_STREAMS;
    if (reader->too_many_streams)
        return 0;
    g_array_append_vals(streams, &(GpuStream){device, number}, 1);
    idmap_put(&reader->streams, id_pair(device, number), GUINT_TO_POINTER(streams->len));
    return streams->len - 1;
}

typedef struct {
    uint32_t device, correlation, record;
    int64_t stream, on_stream, bytes; // or negative
    bool collective;
} Arguments;

static Arguments read_arguments(const Event *event) {
    Arguments read = {.device = number_in(event->process), .stream = -1, .on_stream = -1};
    LenientJson json = lenient_json_open(event->arguments, '{');
    for (Slice key, value; lenient_json_member(&json, &key, &value);) {
        if (slice_is(key, "correlation"))
            read.correlation = (uint32_t)slice_whole(value, 0);
        else if (slice_is(key, "device"))
            read.device = (uint32_t)slice_whole(value, read.device);
        else if (slice_is(key, "stream"))
            read.stream = slice_whole(value, -1);
        else if (slice_is(key, "bytes"))
            read.bytes = slice_whole(value, 0);
        else if (slice_is(key, "wait_on_stream"))
            read.on_stream = slice_whole(value, -1);
        else if (slice_is(key, "wait_on_cuda_event_record_corr_id"))
            read.record = (uint32_t)MAX(slice_whole(value, 0), 0);
        else if (slice_is(key, "Collective name"))
            read.collective = true;
    }
    return read;
}

static bool is_nccl_kernel(const char *name) {
    name += g_str_has_prefix(name, "void ") ? strlen("void ") : 0;
    return g_str_has_prefix(name, "nccl") || g_str_has_prefix(name, "rccl") || g_str_has_prefix(name, "msccl");
}

// From a name such as "Memcpy HtoD (Pageable -> Device)", or ROCm's "CopyHostToDevice".
static Direction direction_of(const char *name) {
    if (strstr(name, "HtoD") || strstr(name, "HtoA") || strstr(name, "HostToDevice"))
        return COPY_TO_DEVICE;
    if (strstr(name, "DtoH") || strstr(name, "AtoH") || strstr(name, "DeviceToHost"))
        return COPY_TO_HOST;
    if (strstr(name, "HtoH"))
        return COPY_IN_HOST;
    return strstr(name, "PtoP") ? COPY_TO_PEER : COPY_IN_DEVICE;
}

static EventUse add_work(Reader *reader, const Event *event, WorkKind kind) {
    ProfileFile *profile_file = reader->profile_file;
    Work work = {.kind = kind, .call = NONE};
    if (!read_times(event, &work.start, &work.end))
        return EVENT_UNUSABLE;
    Arguments arguments = read_arguments(event);
    work.name = job_intern(reader->job, slice_text(event->name, reader->text));
    work.correlation = arguments.correlation;
    work.stream = (uint16_t)stream_of(reader, arguments.device,
                                      arguments.stream < 0 ? number_in(event->thread) : (uint32_t)arguments.stream);
    work.bytes = (uint64_t)CLAMP(arguments.bytes, 0, (int64_t)MAX_BYTES - 1);
    const char *name = job_name(reader->job, work.name);
    CollectiveFacts facts = {0};
    if (kind == WORK_MEMCPY) {
        work.direction = direction_of(name);
        work.pageable = strstr(name, "Pageable");
    } else if (kind == WORK_KERNEL && (is_nccl_kernel(name) || facts_of_deep_ep(reader->job, name, &facts))) {
        facts = is_nccl_kernel(name) ? facts_read(reader->job, NULL, event->arguments) : facts;
        work.kind = WORK_NCCL;
        work.exchange = profile_file->exchanges->len;
        g_array_append_vals(profile_file->exchanges, &(CollectiveCall){.facts = facts}, 1);
    }
    profile_file->counts[kind]++;
    g_array_append_val(profile_file->works, work);
    return EVENT_KEPT;
}

// Any call that is not known to be idle may launch an op: old profilers name new calls INVALID.
static int classify_call(const char *name) {
    static const struct {
        const char *part;
        int kind;
    } kinds[] = {{"GraphLaunch", CALL_GRAPH},
                 {"Launch", CALL_LAUNCH},
                 {"StreamWaitEvent", CALL_STREAM_WAIT},
                 {"EventSynchronize", CALL_EVENT_SYNC},
                 {"StreamSynchronize", CALL_STREAM_SYNC},
                 {"Synchronize", CALL_DEVICE_SYNC},
                 {"FreeAsync", -1},
                 {"Free", CALL_FREE},
                 {"Get", -1},
                 {"Query", CALL_QUERY},
                 {"Occupancy", -1},
                 {"Attribute", -1},
                 {"Capturing", -1},
                 {"Peek", -1},
                 {"Event", -1}};
    if (strstr(name, "Memcpy"))
        return strstr(name, "Async") ? CALL_ASYNC_COPY : CALL_SYNC_COPY;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (strstr(name, kinds[i].part))
            return kinds[i].kind;
    return CALL_LAUNCH;
}

static EventUse add_call(Reader *reader, const Event *event) {
    HostCall call = {.name = job_intern(reader->job, slice_text(event->name, reader->text)), .work = NONE};
    if (!idmap_get(&reader->call_kinds, call.name))
        idmap_put(&reader->call_kinds, call.name, GINT_TO_POINTER(classify_call(reader->text->str) + 2));
    int kind = GPOINTER_TO_INT(idmap_get(&reader->call_kinds, call.name)) - 2;
    if (kind < 0)
        return EVENT_IGNORED;
    if (!read_times(event, &call.start, &call.end))
        return EVENT_UNUSABLE;
    call.kind = (uint8_t)kind;
    call.correlation = read_arguments(event).correlation;
    call.thread = thread_of(reader, event);
    g_array_append_val(reader->profile_file->calls, call);
    return EVENT_KEPT;
}

// Some versions write -1 as an unsigned number.
static uint32_t stream_if_named(Reader *reader, uint32_t device, int64_t number) {
    return number < 0 || number == UINT32_MAX ? NONE : stream_of(reader, device, (uint32_t)number);
}

static EventUse add_sync(Reader *reader, const Event *event) {
    Arguments arguments = read_arguments(event);
    SyncRecord sync = {arguments.correlation, stream_if_named(reader, arguments.device, arguments.stream),
                       stream_if_named(reader, arguments.device, arguments.on_stream), arguments.record};
    g_array_append_val(reader->profile_file->syncs, sync);
    return EVENT_KEPT;
}

static EventUse add_annotation(Reader *reader, const Event *event) {
    bool named = event->name.length > 5 && !memcmp(event->name.at, "nccl:", 5);
    if (!named && !(slice_is(event->name, "record_param_comms") && read_arguments(event).collective))
        return EVENT_IGNORED;
    Annotation annotation = {.thread = thread_of(reader, event)};
    if (!read_times(event, &annotation.start, &annotation.end))
        return EVENT_UNUSABLE;
    annotation.facts = facts_read(reader->job, named ? slice_text(event->name, reader->text) : NULL, event->arguments);
    g_array_append_val(reader->profile_file->annotations, annotation);
    return EVENT_KEPT;
}

static EventUse read_event(void *context, const Event *event) {
    Slice category = event->category;
    if (!slice_is(event->phase, "X"))
        return EVENT_IGNORED;
    if (is_category(category, "kernel"))
        return add_work(context, event, WORK_KERNEL);
    if (is_category(category, "gpu_memcpy") || is_category(category, "memcpy"))
        return add_work(context, event, WORK_MEMCPY);
    if (is_category(category, "gpu_memset") || is_category(category, "memset"))
        return add_work(context, event, WORK_MEMSET);
    if (is_category(category, "cuda_runtime") || is_category(category, "cuda_driver") ||
        is_category(category, "runtime") || is_category(category, "hip_runtime"))
        return add_call(context, event);
    if (is_category(category, "cuda_sync"))
        return add_sync(context, event);
    return is_category(category, "gpu_user_annotation") ? EVENT_IGNORED : add_annotation(context, event);
}

static void read_distribution(Reader *reader, Slice info) {
    ProfileFile *profile_file = reader->profile_file;
    int64_t rank = slice_whole(slice_member(info, "rank"), -1),
            world = slice_whole(slice_member(info, "world_size"), 0);
    profile_file->rank = rank < 0 ? NONE : (uint32_t)MIN(rank, MAX_RANKS);
    profile_file->world = (uint32_t)CLAMP(world, 0, MAX_RANKS + 1);
    LenientJson groups = lenient_json_open(slice_member(info, "pg_config"), '[');
    for (Slice group; lenient_json_item(&groups, &group);) {
        GArray *members = g_array_new(false, false, sizeof(uint32_t));
        LenientJson ranks = lenient_json_open(slice_member(group, "ranks"), '[');
        for (Slice member; lenient_json_item(&ranks, &member);)
            g_array_append_vals(members, &(uint32_t){(uint32_t)slice_whole(member, NONE)}, 1);
        g_hash_table_insert(profile_file->groups, g_strdup(slice_text(slice_member(group, "pg_name"), reader->text)),
                            members);
    }
}

static void read_key(void *context, Slice key, Slice value) {
    Reader *reader = context;
    if (slice_is(key, "distributedInfo")) {
        read_distribution(reader, value);
    } else if (slice_is(key, "baseTimeNanoseconds")) {
        reader->profile_file->base = MAX(slice_whole(value, 0), 0);
    } else if (slice_is(key, "deviceProperties") || slice_is(key, "computeProperties")) {
        LenientJson devices = lenient_json_open(value, '[');
        g_ptr_array_set_size(reader->gpu_names, 0);
        for (Slice device; lenient_json_item(&devices, &device);)
            g_ptr_array_add(reader->gpu_names, g_strdup(slice_text(slice_member(device, "name"), reader->text)));
    }
}

static void name_gpu(const Reader *reader) {
    ProfileFile *profile_file = reader->profile_file;
    if (!reader->gpu_names->len || !profile_file->works->len)
        return;
    uint32_t device = AT(profile_file->streams, GpuStream, AT(profile_file->works, Work, 0)->stream)->device;
    const char *name = reader->gpu_names->pdata[device < reader->gpu_names->len ? device : 0];
    profile_file->gpu = *name ? g_strdup(name) : NULL;
}

ProfileFile *events_read(Job *job, Input *input, GError **error) {
    g_autoptr(ProfileFile) profile_file = profile_file_new(input_name(input));
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GPtrArray) gpu_names = g_ptr_array_new_with_free_func(g_free);
    Reader reader = {.job = job, .profile_file = profile_file, .text = text, .gpu_names = gpu_names};
    bool read = scan_profile(input, &(Listener){read_event, read_key, &reader}, &profile_file->damage, error);
    name_gpu(&reader);
    idmap_clear(&reader.streams, NULL);
    idmap_clear(&reader.threads, NULL);
    idmap_clear(&reader.call_kinds, NULL);
    if (read && reader.too_many_streams)
        read =
            fail_at(error, input_name(input), 0, "the file has more than the limit of %s streams; profile fewer steps",
                    text_count(MOST_STREAMS).text);
    if (read && (profile_file->rank == MAX_RANKS || profile_file->world > MAX_RANKS))
        read = fail_at(error, input_name(input), 0,
                       "its `distributedInfo` has more than the limit of %s ranks; correct `rank` and `world_size`",
                       text_count(MAX_RANKS).text);
    return read ? g_steal_pointer(&profile_file) : NULL;
}
