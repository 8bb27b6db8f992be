// CUDA graphs. A capture keeps calls instead of running them. A launch replays them through the same code as any
// call, on private streams that stand for the captured ones, so only the captured edges order them.
#include "sim/base/text.h"
#include "sim/order/state.h"

#define NO_RECORD UINT32_MAX

typedef struct {
    Call call;
    uint32_t slot;
    uint32_t record; // of a wait: the index of its record, or NO_RECORD
    uint32_t group;  // how many calls, from this one, are queued together; 0 inside a group
} Captured;

struct Capture {
    uint64_t number;
    Site begin;
    GPtrArray *streams; // by slot; the first is where it began
    GArray *calls;      // Captured
    Node *last_launch;
};

static void capture_free(Stepper *stepper, Capture *capture) {
    for (uint32_t i = 0; i < capture->calls->len; i++)
        call_drop(stepper, &g_array_index(capture->calls, Captured, i).call);
    stepper->kept_calls -= capture->calls->len;
    node_hold(&stepper->graph, &capture->last_launch, NULL);
    g_array_unref(capture->calls);
    g_ptr_array_unref(capture->streams);
    g_free(capture);
}

static void enlist(Capture *capture, Stream *stream) {
    stream->capture = capture;
    stream->slot = capture->streams->len;
    stream->device->capturing++;
    g_ptr_array_add(capture->streams, stream);
}

// Moves the call into the capture of its stream.
static Captured *keep(Stepper *stepper, Call *call) {
    stepper->kept_calls++;
    GArray *calls = call->stream->capture->calls;
    g_array_append_vals(calls, &(Captured){*call, call->stream->slot, NO_RECORD, 1}, 1);
    call->footprint = call->early = NULL;
    return &g_array_index(calls, Captured, calls->len - 1);
}

static Finding *report(Stepper *stepper, Reason reason, const Site *first, const Site *second) {
    return findings_note(stepper->findings, FINDING_CAPTURE, reason, first, second);
}

bool capture_begin(Stepper *stepper, const Call *call, GError **error) {
    if (call->stream->capture)
        return program_fail(stepper->program, call->site.op, error,
                            "stream `%s` is still in the capture of line %u; put a `capture_end` before this line",
                            program_show(stepper->program, call->site.op->stream),
                            call->stream->capture->begin.op->line);
    Capture *capture = g_new(Capture, 1);
    *capture = (Capture){++stepper->capture_count, call->site, g_ptr_array_new(),
                         g_array_new(false, false, sizeof(Captured)), NULL};
    enlist(capture, call->stream);
    g_ptr_array_add(stepper->captures, capture);
    return true;
}

// The latest work that the capture's first stream does not come after, or NULL. It follows the edges backwards.
static const Captured *find_unjoined(const Capture *capture) {
    g_autofree bool *joined = g_new0(bool, capture->streams->len), *awaited = g_new0(bool, capture->calls->len);
    const Captured *calls = (const Captured *)capture->calls->data;
    joined[0] = true;
    for (uint32_t i = capture->calls->len; i--;) {
        OpKind kind = calls[i].call.site.op->kind;
        bool reached = awaited[i];
        for (uint32_t member = i; member < i + calls[i].group; member++)
            reached |= joined[calls[member].slot];
        for (uint32_t member = i; member < i + calls[i].group; member++)
            joined[calls[member].slot] = reached;
        if (calls[i].record != NO_RECORD)
            awaited[calls[i].record] |= reached;
        else if (kind != OP_WAIT && kind != OP_RECORD && calls[i].group && !reached)
            return &calls[i];
    }
    return NULL;
}

bool capture_end(Stepper *stepper, const Call *call, GError **error) {
    const Program *program = stepper->program;
    Capture *capture = call->stream->capture;
    if (!capture || call->stream->slot)
        return program_fail(program, call->site.op, error,
                            "no capture began on stream `%s`; give `stream` as on the `capture_begin`",
                            program_show(program, call->site.op->stream));
    const Captured *unjoined = find_unjoined(capture);
    Finding *finding = unjoined ? report(stepper, REASON_UNJOINED_CAPTURE, &unjoined->call.site, &call->site) : NULL;
    if (finding) {
        finding->needs_absence = true;
        finding->missing = (MissingEdge){finding->first, finding->second};
    }
    for (uint32_t slot = 0; slot < capture->streams->len; slot++) {
        Stream *stream = capture->streams->pdata[slot];
        stream->capture = NULL;
        stream->device->capturing--;
    }
    g_ptr_array_remove_fast(stepper->captures, capture);
    uint64_t key = id_pair(capture->begin.op->object, capture->begin.gpu);
    Capture *replaced = idmap_get(&stepper->graphs, key);
    if (replaced)
        capture_free(stepper, replaced);
    idmap_put(&stepper->graphs, key, capture);
    return true;
}

void capture_note_legacy(Stepper *stepper, const Call *call) {
    const Device *device = call->stream->device;
    for (uint32_t i = 0; device->capturing && call->stream == device->legacy && i < device->streams->len; i++) {
        const Stream *other = device->streams->pdata[i];
        Finding *warning = stream_follows_implicitly(call->stream->kind, other->kind) && other->capture
                               ? findings_note(stepper->findings, WARNING_DEFAULT_IN_CAPTURE, REASON_DEFAULT_IN_CAPTURE,
                                               &other->capture->begin, NULL)
                               : NULL;
        if (warning)
            finding_add_op(warning, (FindingOp){.site = call->site});
    }
}

bool capture_calls(Stepper *stepper, Call *calls, uint32_t count) {
    if (!calls->stream->device->capturing)
        return false;
    for (uint32_t i = 1; i < count; i++) {
        if (calls[i].stream->capture != calls->stream->capture) {
            report(stepper, REASON_GROUP_CROSSES_CAPTURE, &calls->site, &calls[i].site);
            return false;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        if (calls[i].stream->capture)
            keep(stepper, &calls[i])->group = i ? 0 : count;
        else
            capture_note_legacy(stepper, &calls[i]);
    }
    return calls->stream->capture;
}

bool capture_record(Stepper *stepper, Call *call, Event *event) {
    if (!capture_calls(stepper, call, 1))
        return false;
    event->captured = call->site;
    event->capture = call->stream->capture->number;
    event->index = call->stream->capture->calls->len - 1;
    return true;
}

void capture_report_crossing(Stepper *stepper, const Site *record, const Site *wait) {
    report(stepper, wait->op->kind == OP_EVENT_SYNC ? REASON_SYNC_ON_CAPTURED_EVENT : REASON_WAIT_CROSSES_CAPTURE,
           record, wait);
}

static Capture *open_capture(const Stepper *stepper, uint64_t number) {
    for (uint32_t i = 0; i < stepper->captures->len; i++)
        if (((Capture *)stepper->captures->pdata[i])->number == number)
            return stepper->captures->pdata[i];
    return NULL;
}

bool capture_wait(Stepper *stepper, Call *call, const Event *event) {
    const Op *op = call->site.op;
    Stream *stream = op->kind == OP_WAIT ? call->stream : NULL;
    bool inside = stream && stream->capture, captured = !op->has_from && event->captured.op;
    if (!inside && !captured) {
        if (stream)
            capture_note_legacy(stepper, call);
        return false;
    }
    Capture *source = captured ? open_capture(stepper, event->capture) : NULL;
    if (source && stream && !inside && stream != stream->device->legacy)
        enlist(source, stream);
    if (source && stream && stream->capture == source)
        keep(stepper, call)->record = event->index;
    else if (op->has_from)
        report(stepper, REASON_PEER_WAIT_IN_CAPTURE, &stream->capture->begin, &call->site);
    else if (captured || event->record)
        capture_report_crossing(stepper, captured ? &event->captured : &event->record->site, &call->site);
    else
        keep(stepper, call);
    event_note_wait(stepper, &call->site, op->has_from || captured || event->record);
    return true;
}

void capture_forbid_sync(Stepper *stepper, const Call *call, const Stream *stream) {
    const Device *device = &stepper->devices[call->site.gpu];
    for (uint32_t i = 0; device->capturing && i < device->streams->len; i++) {
        const Stream *other = device->streams->pdata[i];
        if (!other->capture || (stream && stream != other && !stream_sync_covers(stream->kind, other->kind)))
            continue;
        Site site = call->site;
        site.on_host = true;
        report(stepper, stream ? REASON_SYNC_ON_CAPTURING_STREAM : REASON_SYNC_ON_CAPTURING_GPU, &other->capture->begin,
               &site);
    }
}

void capture_forbid_call(Stepper *stepper, const Call *call) {
    Site site = call->site;
    site.on_host = true;
    if (call->stream->capture)
        report(stepper, REASON_CALL_BREAKS_CAPTURE, &call->stream->capture->begin, &site);
}

// A private stream for a captured one. Launches on one stream follow each other, so they can share chains.
static Stream stand_in(Stepper *stepper, const Stream *launcher, const Stream *captured, uint32_t slot, Node *entry) {
    uint32_t home = chain_home(captured->chain);
    Stream stream = {.chain = launcher->chain, .priority = launcher->priority};
    if (slot) {
        uint64_t key = id_pair((uint32_t)launcher->chain->key, (uint32_t)captured->chain->key);
        if (!idmap_get(&stepper->graph_chains, key))
            idmap_put(&stepper->graph_chains, key, chain_new(&stepper->graph.chains, home));
        stream.chain = idmap_get(&stepper->graph_chains, key);
    }
    node_hold(&stepper->graph, &stream.tail, entry);
    return stream;
}

static void replay(Stepper *stepper, const Capture *capture, const Site *launch, Stream *streams) {
    const Captured *captured = (const Captured *)capture->calls->data;
    g_autofree Node **nodes = g_new0(Node *, capture->calls->len);
    g_autoptr(GArray) batch = g_array_new(false, false, sizeof(Call));
    for (uint32_t i = 0; i < capture->calls->len; i += batch->len) {
        g_array_set_size(batch, captured[i].group);
        Call *calls = (Call *)batch->data;
        for (uint32_t member = 0; member < batch->len; member++) {
            Call call = captured[i + member].call;
            call.site.inner = call.site.position + 1;
            call.site.position = launch->position;
            call.site.rank = launch->rank;
            call.thread = NULL;
            call.stream = &streams[captured[i + member].slot];
            call.footprint = footprint_copy(call.footprint);
            call.early = footprint_copy(call.early);
            calls[member] = call;
        }
        if (op_is_nccl(calls->site.op->kind)) {
            nccl_queue(stepper, calls, batch->len);
            continue;
        }
        nodes[i] = call_queue(stepper, calls, NULL);
        if (captured[i].record != NO_RECORD)
            graph_after(&stepper->graph, nodes[captured[i].record], &nodes[i]->end);
    }
}

bool graph_launch(Stepper *stepper, const Call *call, GError **error) {
    const Program *program = stepper->program;
    const Op *op = call->site.op;
    Capture *capture = idmap_get(&stepper->graphs, id_pair(op->object, call->site.gpu));
    if (!capture)
        return program_fail(program, op, error,
                            "GPU %u has no graph `%s` here; capture it, up to its `capture_end`, on earlier lines",
                            call->site.gpu, program_show(program, op->object));
    if (call->stream->capture)
        return program_fail(
            program, op, error,
            "stream `%s` is capturing, and a graph cannot hold a launch; capture that graph's ops here instead",
            program_show(program, op->stream));
    if ((double)capture->calls->len * (double)program_loop(program, op->loop)->runs *
            plan_set_size(stepper->plan, op->ranks) >
        (double)MAX_UNROLLED_OPS)
        return program_fail(program, op, error,
                            "these launches come to more than the limit of %s ops; lower a repeat's `count`",
                            text_count(MAX_UNROLLED_OPS).text);
    capture_note_legacy(stepper, call);
    Graph *graph = &stepper->graph;
    Node *entry = node_new(graph, &call->site, ROLE_GLUE), *exit = node_new(graph, &call->site, ROLE_GLUE);
    entry->weight = capture->calls->len + 1;
    stream_precede(stepper, call->stream, &entry->start);
    graph_after(graph, capture->last_launch, &entry->start);
    g_autofree Stream *streams = g_new(Stream, capture->streams->len);
    for (uint32_t slot = 0; slot < capture->streams->len; slot++)
        streams[slot] = stand_in(stepper, call->stream, capture->streams->pdata[slot], slot, entry);
    replay(stepper, capture, &call->site, streams);
    for (uint32_t slot = 0; slot < capture->streams->len; slot++) {
        graph_after(graph, streams[slot].tail, &exit->start);
        stream_advance(stepper, &streams[slot], NULL);
    }
    stream_advance(stepper, call->stream, exit);
    node_hold(graph, &capture->last_launch, exit);
    node_submit(graph, exit, NULL);
    node_submit(graph, entry, call->thread);
    return true;
}

bool captures_finish(Stepper *stepper, GError **error) {
    const Capture *open = stepper->captures->len && stepper->program->complete ? stepper->captures->pdata[0] : NULL;
    return !open || program_fail(stepper->program, open->begin.op, error,
                                 "rank %u never ends this capture; add a `capture_end` on stream `%s`",
                                 (unsigned)open->begin.rank, program_show(stepper->program, open->begin.op->stream));
}

void captures_clear(Stepper *stepper) {
    Capture *capture = NULL;
    for (size_t at = 0; (capture = idmap_next(&stepper->graphs, &at));)
        capture_free(stepper, capture);
    for (uint32_t i = 0; i < stepper->captures->len; i++)
        capture_free(stepper, stepper->captures->pdata[i]);
    g_ptr_array_unref(stepper->captures);
    idmap_clear(&stepper->graphs, NULL);
    idmap_clear(&stepper->graph_chains, NULL);
}
