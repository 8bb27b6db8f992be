// The first pass. A process's rank is the GPU that it gives most work, or with one process the first that it uses.
#include "sim/import/recording/recording.h"

#include "sim/import/recording/events.h"
#include "sim/import/recording/placement.h"
#include "sim/import/recording/words.h"

#include <errno.h>
#include <string.h>

const cJSON *line_item(const cJSON *line, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(line, key);
}

bool line_has(const cJSON *line, const char *key) {
    return line_item(line, key);
}

uint64_t line_number(const cJSON *line, const char *key) {
    double value = cJSON_GetNumberValue(line_item(line, key));
    return value > 0 && value < 0x1p53 ? (uint64_t)value : 0;
}

const char *line_text(const cJSON *line, const char *key) {
    const char *text = cJSON_GetStringValue(line_item(line, key));
    return text ? text : "";
}

bool line_is(const cJSON *line, const char *op) {
    return strcmp(line_text(line, "op"), op) == 0;
}

int line_gpu(const cJSON *line, const char *key) {
    return (int)MIN(line_number(line, key), RECORD_MAX_GPUS - 1);
}

uint64_t region_reach(const cJSON *region) {
    uint64_t count = line_number(region, "count");
    return line_number(region, "bytes") + (count ? (count - 1) * line_number(region, "stride") : 0);
}

void sentences_add(GPtrArray *sentences, char *sentence) {
    if (!g_ptr_array_find_with_equal_func(sentences, sentence, g_str_equal, NULL))
        g_ptr_array_add(sentences, sentence);
    else
        g_free(sentence);
}

void sentences_add_all(GPtrArray *sentences, const GPtrArray *more) {
    for (uint32_t i = 0; more && i < more->len; i++)
        sentences_add(sentences, g_strdup(more->pdata[i]));
}

cJSON *process_next(Recording *recording, Process *process, GError **error) {
    char *bytes = NULL;
    size_t room = 0;
    ssize_t length = getline(&bytes, &room, process->log);
    g_autofree char *text = length > 0 && bytes[length - 1] == '\n' ? g_utf8_make_valid(bytes, length) : NULL;
    free(bytes);
    cJSON *line = text ? json_parse(text, process->path, ++process->line, error) : NULL;
    if (line)
        placement_apply(recording, process, line);
    return line;
}

void process_rewind(Process *process) {
    rewind(process->log);
    process->line = 0;
}

TraceThread *process_trace_thread(Process *process, uint64_t number) {
    TraceThread *trace_thread = idmap_ensure(&process->trace_threads, number + 1, sizeof(TraceThread));
    if (!trace_thread->process)
        *trace_thread = (TraceThread){.process = process, .rank = -1};
    return trace_thread;
}

TraceThread *process_trace_thread_of(Process *process, const cJSON *line) {
    return line_has(line, "thread") ? process_trace_thread(process, line_number(line, "thread")) : NULL;
}

static void note_gpu(Recording *recording, int gpu) {
    recording->ranks = MAX(recording->ranks, gpu + 1);
}

static void replace(char **text, const char *with) {
    g_free(*text);
    *text = *with ? g_strdup(with) : NULL;
}

static void note_member(Recording *recording, const cJSON *line) {
    LoggedComm *comm = idmap_ensure(&recording->comms, line_number(line, "comm"), sizeof(LoggedComm));
    uint32_t size = (uint32_t)MIN(line_number(line, "size"), RECORD_MAX_GPUS),
             index = (uint32_t)line_gpu(line, "index");
    if (!comm->gpus)
        comm->gpus = g_array_new(false, false, sizeof(int));
    comm->id = line_number(line, "comm");
    if (recording->placement->logs) { // the rank stands alone, and its peers stay places in the communicator
        g_array_set_size(comm->gpus, 0);
        g_array_append_vals(comm->gpus, &(int){0}, 1);
        comm->by_place = true;
        return;
    }
    comm->unusable |= comm->gpus->len && comm->gpus->len != size;
    while (comm->gpus->len <= index || comm->gpus->len < size)
        g_array_append_vals(comm->gpus, &(int){-1}, 1);
    comm->unusable |= g_array_index(comm->gpus, int, index) >= 0;
    note_gpu(recording, g_array_index(comm->gpus, int, index) = line_gpu(line, "gpu"));
}

static void note_object(Recording *recording, Process *process, const cJSON *line) {
    bool names = line_is(line, "name");
    if (line_has(line, "buf")) {
        LoggedBuffer *buffer = idmap_ensure(&recording->buffers, line_number(line, "buf"), sizeof(LoggedBuffer));
        replace(names ? &buffer->wanted_name : &buffer->space, line_text(line, names ? "name" : "space"));
        if (!names)
            *buffer = (LoggedBuffer){process,       line_gpu(line, "gpu"), line_number(line, "bytes"),
                                     buffer->space, buffer->wanted_name,   NULL,
                                     false};
        return;
    }
    LoggedStream *stream = idmap_ensure(&recording->streams, line_number(line, "stream"), sizeof(LoggedStream));
    if (names) {
        replace(&stream->wanted_name, line_text(line, "name"));
        if (line_has(line, "at") && !stream->at)
            stream->at = cJSON_Duplicate(line_item(line, "at"), true);
    } else {
        stream->blocking = cJSON_IsTrue(line_item(line, "blocking"));
        stream->priority = line_has(line, "priority") ? line_item(line, "priority")->valueint : 0;
    }
}

static bool note_fact(Recording *recording, Process *process, const cJSON *line, GError **error) {
    if (line_is(line, "process") && line_number(line, "version") != RECORD_LOG_VERSION)
        return fail_at(error, process->path, process->line,
                       "the virtual device is of another version than this skew; install the two together");
    if (line_is(line, "buffer") || line_is(line, "stream") || line_is(line, "name")) {
        note_object(recording, process, line);
    } else if (line_is(line, "stack")) {
        places_add(&recording->places, line_number(line, "stack"), line_item(line, "frames"));
    } else if (line_is(line, "member")) {
        note_member(recording, line);
    } else if (line_is(line, "trace_thread")) {
        TraceThread *trace_thread = process_trace_thread(process, line_number(line, "trace_thread"));
        note_gpu(recording, trace_thread->rank = line_gpu(line, "rank"));
        replace(&trace_thread->name, line_text(line, "name"));
        process->declares_threads = true;
    } else if (line_is(line, "gap") || line_is(line, "assume")) {
        sentences_add(line_is(line, "gap") ? recording->gaps : recording->assumptions,
                      g_strdup(line_text(line, "text")));
    } else if (line_is(line, "open_gap")) {
        g_ptr_array_add(recording->open_gaps, g_strdup(line_text(line, "text")));
    } else if (line_is(line, "close_gap")) {
        guint index = 0;
        if (g_ptr_array_find_with_equal_func(recording->open_gaps, line_text(line, "text"), g_str_equal, &index))
            g_ptr_array_remove_index(recording->open_gaps, index);
    } else if (line_is(line, "node")) {
        process->first_rank = line_gpu(line, "first_rank");
        process->has_node = true;
    } else if (line_is(line, "exit")) {
        process->exited = line_number(line, "status") == 0;
    }
    recording->has_ipc |= line_is(line, "shared");
    recording->declares_order |= line_is(line, "rendezvous");
    return true;
}

TraceThread *recording_followed(const Recording *recording, const TraceThread *follower, const cJSON *line) {
    Process *process = follower->process;
    for (uint32_t i = 0; line_has(line, "process") && i < recording->processes->len; i++)
        if (((Process *)recording->processes->pdata[i])->number == line_number(line, "process"))
            process = recording->processes->pdata[i];
    return process_trace_thread(process, line_number(line, "of"));
}

static void note_after(Recording *recording, TraceThread *trace_thread, const cJSON *line) {
    IdMap *followers = &recording_followed(recording, trace_thread, line)->followers;
    recording->declares_order |= line_has(line, "process");
    uint64_t position = line_number(line, "position");
    if (!idmap_get(followers, position))
        idmap_put(followers, position, g_ptr_array_new());
    g_ptr_array_add(idmap_get(followers, position), trace_thread);
}

static void note_call(Recording *recording, TraceThread *trace_thread, const cJSON *line) {
    Process *process = trace_thread->process;
    process->has_calls = true;
    if (line_has(line, "gpu")) {
        int gpu = line_gpu(line, "gpu");
        note_gpu(recording, gpu);
        process->uses[gpu] = true;
        process->work[gpu] += line_is(line, "kernel") || line_has(line, "src") || line_has(line, "dst");
    }
    note_gpu(recording, line_gpu(line, "from"));
    if (line_is(line, "after")) {
        note_after(recording, trace_thread, line);
    } else if (line_is(line, "record") || line_is(line, "wait") || line_is(line, "event_sync")) {
        events_note(recording, trace_thread, line);
    } else if (line_is(line, "write_value") || line_is(line, "wait_value")) {
        words_note(recording, line);
        recording->declares_order |= line_is(line, "wait_value");
    } else if (line_is(line, "barrier") || line_is(line, "notify") || line_is(line, "await")) {
        recording->declares_order = true;
        note_gpu(recording, line_gpu(line, "peer"));
        const cJSON *rank = NULL;
        cJSON_ArrayForEach(rank, line_item(line, "ranks"))
            note_gpu(recording, CLAMP(rank->valueint, 0, RECORD_MAX_GPUS - 1));
    }
}

static bool read_log(Recording *recording, Process *process, GError **error) {
    g_autoptr(GError) cause = NULL;
    for (cJSON *line = NULL; !cause && (line = process_next(recording, process, &cause)); cJSON_Delete(line)) {
        TraceThread *trace_thread = process_trace_thread_of(process, line);
        if (trace_thread)
            note_call(recording, trace_thread, line);
        else
            note_fact(recording, process, line, &cause);
    }
    process_rewind(process);
    if (process->trace_threads.count > 1 && !process->declares_threads)
        sentences_add(recording->assumptions, g_strdup("Host threads order each other by starts, joins, locks and "
                                                       "barriers, and by atomics only where declared."));
    recording->callers += process->has_calls;
    recording->cut_short |= process->has_calls && !process->exited;
    return !cause || fail(error, "%s", cause->message);
}

static void choose_rank(Process *process, bool alone) {
    int best = 0;
    for (int gpu = 0; gpu < RECORD_MAX_GPUS; gpu++) {
        bool more = process->work[gpu] > process->work[best] && !(alone && process->work[best]);
        if (more || (process->uses[gpu] && !process->uses[best]))
            best = gpu;
    }
    process->rank = best;
}

static int compare_processes(const void *a, const void *b) {
    const Process *left = *(Process *const *)a, *right = *(Process *const *)b;
    if (left->rank != right->rank)
        return left->rank - right->rank;
    return (left->work[left->rank] < right->work[right->rank]) - (left->work[left->rank] > right->work[right->rank]);
}

static void assign_ranks(Recording *recording) {
    for (uint32_t i = 0; i < recording->processes->len; i++)
        choose_rank(recording->processes->pdata[i], recording->callers == 1);
    g_ptr_array_sort(recording->processes, compare_processes);
    uint32_t sharers[RECORD_MAX_GPUS] = {0};
    for (uint32_t i = 0; i < recording->processes->len; i++) {
        Process *process = recording->processes->pdata[i];
        uint32_t number = sharers[process->rank] += process->has_calls;
        process->prefix = number > 1 ? g_strdup_printf("process%u.", number) : g_strdup("");
        for (int gpu = 0; gpu < RECORD_MAX_GPUS; gpu++) {
            recording->shared[gpu] |= process->uses[gpu] && recording->owners[gpu];
            if (process->uses[gpu] && (!recording->owners[gpu] || (gpu == process->rank && number == 1)))
                recording->owners[gpu] = process;
        }
    }
}

// A member that never came is given a GPU of its own, and is then a partner who never arrives.
static void complete_comm(Recording *recording, LoggedComm *comm) {
    bool taken[RECORD_MAX_GPUS] = {0};
    int *gpus = (int *)comm->gpus->data;
    for (uint32_t i = 0; i < comm->gpus->len; i++) {
        comm->unusable |= gpus[i] >= 0 && taken[gpus[i]];
        if (gpus[i] >= 0)
            taken[gpus[i]] = true;
    }
    for (uint32_t i = 0, unused = 0; i < comm->gpus->len; i++) {
        while (gpus[i] < 0 && taken[unused])
            unused++;
        if (gpus[i] < 0)
            taken[gpus[i] = (int)unused] = true;
        note_gpu(recording, gpus[i]);
    }
    if (comm->unusable)
        sentences_add(recording->gaps,
                      g_strdup("a communicator has two ranks on one GPU, or ranks that disagree about it, which NCCL "
                               "refuses; give each rank a GPU of its own"));
}

static void judge(Recording *recording) {
    sentences_add_all(recording->gaps, recording->open_gaps);
    LoggedComm *comm = NULL;
    for (size_t at = 0; (comm = idmap_next(&recording->comms, &at));)
        complete_comm(recording, comm);
    const LoggedBuffer *buffer = NULL;
    for (size_t at = 0; (buffer = idmap_next(&recording->buffers, &at));)
        if (g_strcmp0(buffer->space, "device") == 0)
            note_gpu(recording, buffer->gpu);
    if (recording->has_ipc && !recording->declares_order)
        sentences_add(
            recording->gaps,
            g_strdup("processes share memory or events, and what orders their hosts is not seen; declare it with "
                     "skew_record_barrier, or skew_record_notify and skew_record_await"));
}

static void trace_thread_free(void *data) {
    TraceThread *trace_thread = data;
    idmap_clear(&trace_thread->followers, (GDestroyNotify)g_ptr_array_unref);
    g_clear_pointer(&trace_thread->free_events, g_tree_unref);
    g_free(trace_thread->name);
    g_free(trace_thread);
}

static void process_free(void *data) {
    Process *process = data;
    fclose(process->log);
    idmap_clear(&process->trace_threads, trace_thread_free);
    g_hash_table_unref(process->last_uses);
    g_free(process->path);
    g_free(process->prefix);
    g_free(process);
}

bool recording_load(Recording *recording, const char *folder, const Placement *placement, GError **error) {
    recording->placement = placement;
    recording->processes = g_ptr_array_new_with_free_func(process_free);
    recording->words = words_new();
    recording->gaps = g_ptr_array_new_with_free_func(g_free);
    recording->open_gaps = g_ptr_array_new_with_free_func(g_free);
    recording->assumptions = g_ptr_array_new_with_free_func(g_free);
    recording->ranks = 1;
    for (uint32_t i = 0; !placement->logs || i < placement->logs->len; i++) {
        uint32_t number = placement->logs ? g_array_index(placement->logs, uint32_t, i) : i + 1;
        g_autofree char *path = g_strdup_printf("%s/%u.log", folder, number);
        FILE *log = fopen(path, "re");
        if (!log && errno != ENOENT)
            return fail_at(error, path, 0, "cannot read it: %s; raise `ulimit -n` if there are many processes",
                           g_strerror(errno));
        if (!log)
            break;
        Process process = {g_steal_pointer(&path), log, number, .last_uses = g_hash_table_new(NULL, NULL)};
        g_ptr_array_add(recording->processes, g_memdup2(&process, sizeof process));
    }
    for (uint32_t i = 0; i < recording->processes->len; i++)
        if (!read_log(recording, recording->processes->pdata[i], error))
            return false;
    assign_ranks(recording);
    judge(recording);
    places_resolve(&recording->places);
    return words_judge(recording, error);
}

static void buffer_free(void *data) {
    LoggedBuffer *buffer = data;
    g_free(buffer->space);
    g_free(buffer->wanted_name);
    g_free(buffer);
}

static void stream_free(void *data) {
    g_free(((LoggedStream *)data)->wanted_name);
    cJSON_Delete(((LoggedStream *)data)->at);
    g_free(data);
}

static void comm_free(void *data) {
    LoggedComm *comm = data;
    g_array_unref(comm->gpus);
    g_free(comm);
}

void recording_clear(Recording *recording) {
    g_clear_pointer(&recording->processes, g_ptr_array_unref);
    g_clear_pointer(&recording->words, g_hash_table_unref);
    g_clear_pointer(&recording->gaps, g_ptr_array_unref);
    g_clear_pointer(&recording->open_gaps, g_ptr_array_unref);
    g_clear_pointer(&recording->assumptions, g_ptr_array_unref);
    idmap_clear(&recording->buffers, buffer_free);
    idmap_clear(&recording->streams, stream_free);
    idmap_clear(&recording->comms, comm_free);
    idmap_clear(&recording->events, g_free);
    places_clear(&recording->places);
    *recording = (Recording){0};
}
