// Turns a trace's text into one call for each line, iteration and rank, with its names resolved to bytes.
#include "tests/twin/model.h"

// What a name stands for.
typedef struct {
    TwinBuffer *buffer;
    int offset, bytes;
} Window;

static Window *window_of(TwinModel *m, int gpu, const char *name) {
    Window *window = *model_slot(m, "name %d %s", gpu, name);
    g_assert_nonnull(window);
    return window;
}

static void define_name(TwinModel *m, const TwinCall *call) {
    const char *name = model_text(call->json, "buf", NULL);
    Window *window = model_alloc(m, sizeof *window);
    if (model_is(call, "alloc")) {
        *window = (Window){model_alloc(m, sizeof(TwinBuffer)), 0, model_number(call->json, "bytes", 0)};
        g_assert_cmpint(window->bytes, <=, 64);
        *window->buffer = (TwinBuffer){.name = name,
                                       .space = model_text(call->json, "space", "device"),
                                       .accesses = model_list(m),
                                       .also_after = model_list(m)};
        g_ptr_array_add(m->buffers, window->buffer);
    } else {
        const Window *of = window_of(m, call->gpu, model_text(call->json, "of", NULL));
        int offset = model_number(call->json, "offset", 0);
        *window = (Window){of->buffer, of->offset + offset, model_number(call->json, "bytes", of->bytes - offset)};
    }
    *model_slot(m, "name %d %s", call->gpu, name) = window;
}

static uint64_t bytes_from(int first, int count) {
    uint64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes |= UINT64_C(1) << (first + i);
    return bytes;
}

static void add_region(TwinModel *m, TwinCall *call, const char *field, const cJSON *json) {
    const char *name = cJSON_IsString(json) ? json->valuestring : model_text(json, "buf", NULL);
    const Window *window = window_of(m, model_target(m, json, "gpu", call->gpu), name);
    int offset = model_number(json, "offset", 0), bytes = model_number(json, "bytes", window->bytes - offset);
    int count = model_number(json, "count", 1), stride = model_number(json, "stride", bytes);
    TwinRegion *region = model_alloc(m, sizeof *region);
    *region = (TwinRegion){.field = field, .buffer = window->buffer};
    for (int row = 0; row < count; row++)
        region->certain |= bytes_from(window->offset + offset + row * stride, bytes);
    region->possible = region->certain;
    if (model_flag(json, "guessed")) {
        region->certain = bytes_from(window->offset + offset, 1);
        region->possible = bytes_from(window->offset + offset, window->bytes - offset);
    }
    call->size = MAX(call->size, count * bytes);
    g_ptr_array_add(call->regions, region);
}

static void add_regions(TwinModel *m, TwinCall *call) {
    static const char *const fields[] = {"src", "dst", "reads", "writes", "atomics", "early_reads"};
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(call->json, fields[i]);
        if (cJSON_IsArray(value)) {
            for (const cJSON *region = value->child; region; region = region->next)
                add_region(m, call, fields[i], region);
        } else if (value) {
            add_region(m, call, fields[i], value);
        }
    }
    if (call->regions->len == 0)
        call->size = model_number(call->json, "bytes", 0);
}

static bool lists(const cJSON *numbers, int number) {
    for (const cJSON *item = numbers->child; item; item = item->next)
        if (item->valueint == number)
            return true;
    return cJSON_IsNumber(numbers) && numbers->valueint == number;
}

bool model_is_member(TwinModel *m, const cJSON *json, int gpu) {
    const char *comm = model_text(json, "comm", "world");
    return g_str_equal(comm, "world") || lists(*model_slot(m, "comm %s", comm), gpu);
}

static void add_calls(TwinModel *m, const cJSON *json, int line, int position) {
    const cJSON *callers = cJSON_GetObjectItemCaseSensitive(json, "rank");
    for (int rank = 0; rank < m->ranks; rank++) {
        if (callers ? !lists(callers, rank) : !model_is_member(m, json, rank))
            continue;
        TwinCall *call = model_alloc(m, sizeof *call);
        *call = (TwinCall){.json = json,
                           .op = model_text(json, "op", NULL),
                           .stream = model_text(json, "stream", "default"),
                           .line = line,
                           .position = position,
                           .rank = rank,
                           .gpu = model_target(m, json, "gpu", rank),
                           .regions = model_list(m)};
        if (model_is(call, "alloc view"))
            define_name(m, call);
        if (model_is(call, "alloc free record_stream"))
            call->buffer = window_of(m, call->gpu, model_text(json, "buf", NULL))->buffer;
        add_regions(m, call);
        g_ptr_array_add(m->calls, call);
    }
}

// Unrolls from one record to the `end` of its repeat, or of the file, and returns the index of that.
static guint unroll_from(TwinModel *m, guint index, int *position) {
    for (; index < m->records->len; index++) {
        cJSON *json = m->records->pdata[index];
        if (!json)
            continue;
        const char *op = model_text(json, "op", NULL);
        if (!op) {
            m->ranks = model_number(json, "ranks", 0);
            m->result->complete = !cJSON_IsFalse(cJSON_GetObjectItemCaseSensitive(json, "complete"));
        } else if (g_str_equal(op, "end")) {
            break;
        } else if (g_str_equal(op, "repeat")) {
            guint body = index + 1;
            for (int left = model_number(json, "count", 0); left > 0; left--)
                index = unroll_from(m, body, position);
        } else if (g_str_equal(op, "comm")) {
            *model_slot(m, "comm %s", model_text(json, "comm", NULL)) = cJSON_GetObjectItemCaseSensitive(json, "ranks");
        } else {
            add_calls(m, json, (int)index + 1, ++*position);
        }
    }
    return index;
}

void model_unroll(TwinModel *m, const char *trace) {
    g_auto(GStrv) lines = g_strsplit(trace, "\n", -1);
    for (char **line = lines; *line; line++)
        g_ptr_array_add(m->records, cJSON_Parse(*line));
    int position = 0;
    unroll_from(m, 0, &position);
}
