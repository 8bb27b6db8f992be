// A destroyed event's memory is kept for the next, so a stale handle is refused or harmless.
#include "events.h"

#include "capture.h"
#include "ordinals.h"
#include "processes.h"
#include "trace_threads.h"
#include "xla.h"

#include <inttypes.h>

enum { EVENT_MAGIC = 0x736b4576, EXTERNAL = 1, CREATION_FLAGS = 7 };

// No time passes on the device. Benchmarks divide by this, and repeat less the larger it is.
static const float ELAPSED_MS = 10;

struct Event {
    uint32_t magic;
    uint64_t id;
    int gpu;
    Progress follows;
    Polls polls;
    LockedCall record;
    uint64_t capture; // the graph that holds its latest record, or 0
    NodeSet tails;    // the nodes of that graph which the record follows
    bool recorded;
    bool foreign; // another process's, whose records this one does not see
    struct Event *next_unused;
};

static Event *unused_events;
static Map all_events; // so that a program's leak checker blames none on it
static _Thread_local int from_plus_1;

void event_declare_from(int rank) {
    from_plus_1 = rank + 1;
}

bool event_is_valid(const Event *event) {
    return event && event->magic == EVENT_MAGIC;
}

static Event *event_new(uint64_t id, bool foreign) {
    Event *event = unused_events ? unused_events : allocate(sizeof(Event));
    map_put(&all_events, event, event);
    unused_events = event->next_unused;
    *event = (Event){.magic = EVENT_MAGIC, .id = id, .gpu = current_gpu(), .foreign = foreign};
    return event;
}

API int cudaEventCreate(Event **event) {
    LOCKED;
    *event = event_new(session_new_id(), false);
    return SUCCESS;
}

API int cudaEventCreateWithFlags(Event **event, unsigned flags) {
    LOCKED;
    session_check_flags("an event", flags, CREATION_FLAGS);
    return cudaEventCreate(event);
}
ALIAS(cuEventCreate, cudaEventCreateWithFlags)

API int cudaEventDestroy(Event *event) {
    LOCKED;
    if (!event_is_valid(event))
        return keep_fault(INVALID_HANDLE);
    progress_clear(&event->follows);
    node_set_clear(&event->tails);
    *event = (Event){.next_unused = unused_events};
    unused_events = event;
    return SUCCESS;
}
ALIAS(cuEventDestroy_v2, cudaEventDestroy)

static Text name_event(const Event *event) {
    Text fields = {0};
    text_add(&fields, ",\"event\":%" PRIu64, event->id);
    return fields;
}

static Text name_awaited(const Event *event) {
    Text fields = name_event(event);
    xla_await_event(event);
    if (trace_thread_follows_by_luck(event->record))
        session_gap("a thread waits for an event that another records, in an order that only a mutex decided; hand the "
                    "event over by a condition variable");
    if (from_plus_1)
        text_add(&fields, ",\"from\":%d", from_plus_1 - 1);
    from_plus_1 = 0;
    return fields;
}

int event_record(Event *event, Stream *stream, unsigned flags) {
    if (!event_is_valid(event) || !stream)
        return fault(INVALID_HANDLE);
    session_check_flags("an event's record", flags, EXTERNAL);
    if (stream->capture && flags & EXTERNAL) {
        capture_add_node(stream, NODE_RECORD)->event = event;
        return SUCCESS;
    }
    if (xla_is_started()) // its pools pass an event from stream to stream, so each record is an event of the trace
        event->id = session_new_id();
    TEXT fields = name_event(event);
    stream_call(stream, "record", NULL, &fields);
    xla_recorded_event(event);
    if (!trace_threads_handed_over()) // Python's threads often poll for their events under a lock
        event->record = trace_thread_locked_call();
    progress_clear(&event->follows);
    event->recorded = true;
    event->polls = polls_none();
    event->capture = stream->capture ? stream->capture->id : 0;
    node_set_clear(&event->tails);
    node_set_add_all(&event->tails, &stream->tails);
    if (!stream->capture)
        progress_add_stream(&event->follows, stream);
    return SUCCESS;
}

// A graph's node may record an event of any GPU, and a stream only one of its own.
static int record_own(Event *event, Stream *stream, unsigned flags) {
    bool is_foreign = event_is_valid(event) && stream && !event->foreign && event->gpu != stream->place.gpu;
    return is_foreign ? keep_fault(INVALID_HANDLE) : event_record(event, stream, flags);
}
STREAM_API(cudaEventRecord, record_own(event, stream_of(stream), 0), Event *event, Handle stream)
STREAM_API(cudaEventRecordWithFlags, record_own(event, stream_of(stream), flags), Event *event, Handle stream,
           unsigned flags)
STREAM_ALIAS(cuEventRecord, cudaEventRecord)
STREAM_ALIAS(cuEventRecordWithFlags, cudaEventRecordWithFlags)

int event_wait(Stream *stream, const Event *event, unsigned flags) {
    if (!event_is_valid(event) || !stream)
        return fault(INVALID_HANDLE);
    session_check_flags("a wait for an event", flags, EXTERNAL);
    if (stream->capture && flags & EXTERNAL) {
        capture_add_node(stream, NODE_WAIT)->event = (Event *)event;
        return SUCCESS;
    }
    if (xla_is_started() && !event->recorded && !event->foreign) // XLA waits for new events, to no effect
        return SUCCESS;
    if (event->capture)
        capture_join(stream, event->capture, &event->tails);
    TEXT fields = name_awaited(event);
    stream_call(stream, "wait", NULL, &fields);
    progress_add(&stream->follows, &event->follows);
    return SUCCESS;
}
STREAM_API(cudaStreamWaitEvent, event_wait(stream_of(stream), event, flags), Handle stream, Event *event,
           unsigned flags)
STREAM_ALIAS(cuStreamWaitEvent, cudaStreamWaitEvent)

API int cudaEventSynchronize(Event *event) {
    LOCKED;
    if (!event_is_valid(event))
        return fault(INVALID_HANDLE);
    if (!event->capture)
        capture_forbid("cudaEventSynchronize");
    TEXT fields = name_awaited(event);
    call_write("event_sync", NULL, NULL, &fields);
    Progress awaited = {0}; // the event may be recorded again meanwhile
    progress_add(&awaited, &event->follows);
    progress_finish(&awaited);
    progress_clear(&awaited);
    return SUCCESS;
}
ALIAS(cuEventSynchronize, cudaEventSynchronize)

API int cudaEventQuery(Event *event) {
    LOCKED;
    if (!event_is_valid(event) || event->foreign ||
        (event->capture && capture_is_open(event->capture) && !trace_thread_is_bystander()))
        return cudaEventSynchronize(event);
    capture_forbid_query("cudaEventQuery");
    TEXT fields = name_event(event);
    return progress_query(&event->follows, &event->polls, "event_sync", NULL, &fields);
}
ALIAS(cuEventQuery, cudaEventQuery)

API int cudaEventElapsedTime(float *ms, Event *start, Event *end) {
    LOCKED;
    *ms = ELAPSED_MS;
    if (!event_is_valid(start) || !event_is_valid(end))
        return keep_fault(INVALID_HANDLE);
    if (capture_is_open(start->capture) || capture_is_open(end->capture))
        return cudaEventSynchronize(capture_is_open(start->capture) ? start : end); // the same fault of a capture
    return SUCCESS;
}
ALIAS(cudaEventElapsedTime_v2, cudaEventElapsedTime)
ALIAS(cuEventElapsedTime, cudaEventElapsedTime)
ALIAS(cuEventElapsedTime_v2, cudaEventElapsedTime)

typedef struct {
    char bytes[64];
} EventHandle;

API int cudaIpcGetEventHandle(EventHandle *handle, Event *event) {
    LOCKED;
    if (!event_is_valid(event))
        return fault(INVALID_HANDLE);
    processes_begin_sharing();
    *handle = (EventHandle){0};
    memcpy(handle->bytes, &event->id, sizeof event->id);
    return SUCCESS;
}
ALIAS(cuIpcGetEventHandle, cudaIpcGetEventHandle)

API int cudaIpcOpenEventHandle(Event **event, EventHandle handle) {
    LOCKED;
    uint64_t id = 0;
    memcpy(&id, handle.bytes, sizeof id);
    if (!id)
        return fault(INVALID_HANDLE);
    session_fact("\"shared\"");
    *event = event_new(id, true);
    return SUCCESS;
}
ALIAS(cuIpcOpenEventHandle, cudaIpcOpenEventHandle)
