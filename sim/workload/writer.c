// During the survey, and after an error, every record is NULL, and nothing is added to it.
#include "sim/workload/writer.h"

#include "sim/base/text.h"
#include "sim/trace/program.h"

enum { MOST_LINES = 10000000 };

Writer writer_survey(uint32_t ranks) {
    return (Writer){.ranks = ranks, .count = ranks};
}

static void count_lines(Writer *writer, uint32_t lines) {
    writer->lines += lines;
    if (writer->lines > MOST_LINES && !writer->error)
        fail(&writer->error,
             "the workload needs more than the limit of %s lines; lower --gpus, `work.layers` or "
             "`work.interleave`",
             text_count(MOST_LINES).text);
}

static bool is_writing(const Writer *writer) {
    return writer->sink && !writer->error;
}

static void add_text(cJSON *record, const char *field, const char *text) {
    if (record && text)
        cJSON_AddStringToObject(record, field, text);
}

static void add_number(cJSON *record, const char *field, double number) {
    if (record && number > 0)
        cJSON_AddNumberToObject(record, field, number);
}

static void add_peer(cJSON *record, const char *field, int peer) {
    char text[16];
    g_snprintf(text, sizeof text, "%+d", peer);
    add_text(record, field, text);
}

static cJSON *new_record(const Writer *writer, const char *op, const char *name, const char *stream) {
    cJSON *record = is_writing(writer) ? cJSON_CreateObject() : NULL;
    add_text(record, "op", op);
    add_text(record, "name", name);
    add_text(record, "stream", stream);
    return record;
}

static void put(Writer *writer, cJSON *record) {
    sink_put(writer->sink, record, &writer->error);
    count_lines(writer, 1);
}

static Words comm_name(const char *kind, uint32_t index) {
    Words name;
    g_snprintf(name.text, sizeof name.text, "%s %u", kind, index);
    return name;
}

static Words team_name(const Writer *writer) {
    return comm_name("stage", writer->first / writer->count);
}

static void put_for_team(Writer *writer, cJSON *record) {
    if (record && writer->count < writer->ranks)
        add_text(record, "comm", team_name(writer).text);
    put(writer, record);
}

static void add_ranks(cJSON *record, const char *field, uint32_t first, uint32_t count, uint32_t stride) {
    cJSON *list = record ? cJSON_AddArrayToObject(record, field) : NULL;
    for (uint32_t i = 0; list && i < count; i++)
        cJSON_AddItemToArray(list, cJSON_CreateNumber(first + i * stride));
}

static void put_comm(Writer *writer, Words name, uint32_t first, uint32_t count, uint32_t stride) {
    cJSON *record = new_record(writer, "comm", NULL, NULL);
    add_text(record, "comm", name.text);
    add_ranks(record, "ranks", first, count, stride);
    put(writer, record);
}

void writer_begin(Writer *writer, const Sink *sink, const GPtrArray *warnings) {
    const Writer survey = *writer;
    const Heading *heading = &survey.heading;
    *writer = writer_survey(survey.ranks);
    writer->sink = sink;
    cJSON *header = cJSON_CreateObject();
    add_number(header, "skew", TRACE_VERSION);
    add_number(header, "ranks", survey.ranks);
    add_text(header, "name", heading->title);
    if (!heading->any_ranks)
        cJSON_AddTrueToObject(header, "fixed_ranks");
    add_number(header, "tokens", heading->tokens);
    add_number(header, "model_flops", heading->model_flops);
    add_text(header, "dtype", DTYPE_NAMES[heading->dtype]);
    add_number(header, "hbm_bytes", survey.most_held);
    if (heading->assumes)
        cJSON_AddItemToObject(header, "assumes", cJSON_CreateStringArray(&heading->assumes, 1));
    if (warnings->len)
        cJSON_AddItemToObject(header, "warnings",
                              cJSON_CreateStringArray((const char *const *)warnings->pdata, (int)warnings->len));
    put(writer, header);
}

void writer_team(Writer *writer, uint32_t first, uint32_t count) {
    writer->first = first;
    writer->count = count;
    writer->held = 0;
    if (count < writer->ranks)
        put_comm(writer, team_name(writer), first, count, 1);
}

Portion writer_alloc(Writer *writer, const char *name, double bytes) {
    if (bytes <= 0)
        return (Portion){0};
    if (bytes >= (double)MAX_BYTES && !writer->error)
        fail(&writer->error, "`%s` would take %.3g bytes on one GPU, past the limit of 2^53; lower the `work.*` sizes",
             name, bytes);
    writer->held += bytes;
    writer->most_held = MAX(writer->most_held, writer->held);
    cJSON *record = new_record(writer, "alloc", NULL, NULL);
    add_text(record, "buf", name);
    add_number(record, "bytes", bytes);
    put_for_team(writer, record);
    return (Portion){name, 0, bytes, bytes, bytes};
}

Portion portion_slice(Portion part, double offset, double bytes) {
    return bytes > 0 ? (Portion){part.buffer, part.offset + offset, bytes, part.whole, bytes} : (Portion){0};
}

Portion portion_moving(Portion part, double traffic) {
    part.traffic = traffic;
    return part;
}

static cJSON *new_region(Portion part, int peer) {
    if (part.bytes == part.whole && !peer)
        return cJSON_CreateString(part.buffer);
    cJSON *region = cJSON_CreateObject();
    add_text(region, "buf", part.buffer);
    if (peer)
        add_peer(region, "gpu", peer);
    add_number(region, "offset", part.offset);
    add_number(region, "bytes", part.bytes < part.whole ? part.bytes : 0);
    return region;
}

static void add_region(cJSON *record, const char *field, Portion part, int peer) {
    if (record)
        cJSON_AddItemToObject(record, field, new_region(part, peer));
}

// Returns their traffic.
static double add_regions(cJSON *record, const char *field, const Portion *parts, size_t count) {
    cJSON *list = NULL;
    double traffic = 0;
    for (const Portion *part = parts; record && part < parts + count; part++) {
        if (!part->buffer)
            continue;
        list = list ? list : cJSON_AddArrayToObject(record, field);
        cJSON_AddItemToArray(list, new_region(*part, 0));
        traffic += part->traffic;
    }
    return traffic;
}

void writer_repeat(Writer *writer, const char *name, uint64_t count) {
    if (count == 1)
        return;
    cJSON *record = new_record(writer, "repeat", name, NULL);
    if (record)
        json_add_integer(record, "count", count);
    put(writer, record);
}

void writer_end(Writer *writer, uint64_t count) {
    if (count != 1)
        put(writer, new_record(writer, "end", NULL, NULL));
}

void writer_kernel(Writer *writer, const char *stream, const Kernel *kernel) {
    if (writer->dispatch_us > 0) {
        cJSON *host = new_record(writer, "host", "dispatch", NULL);
        add_number(host, "us", writer->dispatch_us);
        put_for_team(writer, host);
    }
    cJSON *record = new_record(writer, "kernel", kernel->name, stream);
    add_number(record, "flops", kernel->flops);
    add_text(record, "dtype", kernel->flops > 0 ? DTYPE_NAMES[kernel->dtype] : NULL);
    double traffic = add_regions(record, "reads", kernel->reads, G_N_ELEMENTS(kernel->reads));
    traffic += add_regions(record, "writes", kernel->writes, G_N_ELEMENTS(kernel->writes));
    add_number(record, "mem_bytes", traffic);
    put_for_team(writer, record);
}

void writer_memset(Writer *writer, Portion part) {
    if (!part.buffer)
        return;
    cJSON *record = new_record(writer, "memset", NULL, writer->stream);
    add_region(record, "dst", part, 0);
    put_for_team(writer, record);
}

void writer_copy(Writer *writer, const char *stream, const char *name, Portion from, Portion to, int peer) {
    cJSON *record = new_record(writer, "memcpy", name, stream);
    add_region(record, "src", from, 0);
    add_region(record, "dst", to, peer);
    put_for_team(writer, record);
}

void writer_call(Writer *writer, const char *op, const char *stream, const char *field, const char *value) {
    cJSON *record = new_record(writer, op, NULL, stream);
    add_text(record, field, value);
    put_for_team(writer, record);
}

void writer_record(Writer *writer, const char *stream, const char *event) {
    writer_call(writer, "record", stream, "event", event);
}

void writer_wait(Writer *writer, const char *stream, const char *event) {
    writer_call(writer, "wait", stream, "event", event);
}

void writer_order(Writer *writer, const char *stream, const char *waiter, const char *event) {
    writer_record(writer, stream, event);
    writer_wait(writer, waiter, event);
}

void writer_handshake(Writer *writer, const char *stream, const char *flag, int peer) {
    for (int waits = 0; waits <= 1; waits++) {
        cJSON *record = new_record(writer, waits ? "wait_signal" : "signal", NULL, stream);
        add_text(record, "flag", flag);
        add_peer(record, "peer", waits ? -peer : peer);
        put_for_team(writer, record);
    }
}

static Words group_name(const Writer *writer, Groups groups, uint32_t index) {
    return comm_name(groups.name, writer->first / groups.size + index);
}

void writer_declare(Writer *writer, Groups groups) {
    for (uint32_t i = 0; groups.name && groups.size > 1 && i < writer->count / groups.size && !writer->error; i++) {
        uint32_t first = writer->first + i / groups.stride * groups.stride * groups.size + i % groups.stride;
        put_comm(writer, group_name(writer, groups, i), first, groups.size, groups.stride);
    }
}

void writer_collective(Writer *writer, const char *stream, const char *op, const char *name, Groups groups,
                       Portion from, Portion to) {
    if (groups.name && groups.size == 1)
        return;
    uint32_t lines = groups.name ? writer->count / groups.size : 1;
    if (!is_writing(writer))
        count_lines(writer, lines);
    for (uint32_t i = 0; i < lines && is_writing(writer); i++) {
        cJSON *record = new_record(writer, op, name, stream);
        if (groups.name)
            add_text(record, "comm", group_name(writer, groups, i).text);
        else if (writer->count < writer->ranks)
            add_ranks(record, "rank", writer->first, writer->count, 1);
        add_text(record, "dtype", DTYPE_NAMES[writer->payload]);
        add_region(record, "src", from, 0);
        add_region(record, "dst", to, 0);
        put(writer, record);
    }
}

void writer_transfer(Writer *writer, const char *stream, bool sends, const char *name, Portion part, int peer) {
    cJSON *record = new_record(writer, sends ? "send" : "recv", name, stream);
    add_region(record, sends ? "src" : "dst", part, 0);
    add_peer(record, "peer", peer);
    add_text(record, "dtype", DTYPE_NAMES[writer->payload]);
    if (writer->count < writer->ranks)
        add_ranks(record, "rank", writer->first, writer->count, 1);
    put(writer, record);
}
