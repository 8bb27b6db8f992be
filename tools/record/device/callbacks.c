// As in CUDA, a host function has another thread, since it may wait for its caller. One that does not has returned when
// the call that launches it does. A stream's host functions run in order, in a trace thread that first waits for the
// stream, so that a lock or a semaphore passes that order on. Their own calls are not recorded.
#include "callbacks.h"

#include "trace_threads.h"

#include <inttypes.h>
#include <pthread.h>

static const double CALLER_PATIENCE_SECONDS = 1;

typedef struct {
    Stream *stream;
    HostFunction host;
    bool takes_status;
    Handle handle;
    uint64_t turn, event; // no event is 0
} Callback;

static void wait_in_trace_thread(Stream *stream, uint64_t event) {
    if (stream->callback_trace_thread)
        trace_thread_adopt(stream->callback_trace_thread - 1);
    stream->callback_trace_thread = trace_thread_keep() + 1;
    TEXT fields = {0};
    text_add(&fields, ",\"event\":%" PRIu64, event);
    call_write_unlabelled("event_sync", NULL, &fields);
}

static void *run(void *context) {
    Callback callback = *(Callback *)context;
    free(context);
    session_lock();
    while (callback.stream->callbacks_done < callback.turn)
        session_yield();
    if (callback.event)
        wait_in_trace_thread(callback.stream, callback.event);
    call_pause(true);
    session_unlock(NULL);
    if (callback.takes_status)
        ((void (*)(Handle, int, void *))(void (*)(void))callback.host.function)(callback.handle, SUCCESS,
                                                                                callback.host.argument);
    else
        callback.host.function(callback.host.argument);
    LOCKED;
    callback.stream->callbacks_done++;
    return NULL;
}

void callback_run(Stream *stream, HostFunction host, const Handle *status_for) {
    Callback callback = {stream, host, status_for, status_for ? *status_for : NULL, stream->callbacks, 0};
    if (!call_is_paused() && !trace_thread_is_declared() && !trace_threads_handed_over()) {
        TEXT fields = {0};
        text_add(&fields, ",\"event\":%" PRIu64, callback.event = session_new_id());
        call_write_unlabelled("record", &stream->place, &fields);
    }
    pthread_t thread;
    Callback *context = duplicate(&callback, sizeof callback);
    if (pthread_create(&thread, NULL, run, context) != 0) {
        free(context);
        session_gap("the virtual device could not start a thread for a host function");
        return;
    }
    pthread_detach(thread);
    bool is_next = stream->callbacks++ == stream->callbacks_done;
    if (is_next)
        stream->first_callback_op = stream->ops;
    for (double start = seconds_now();
         is_next && stream->callbacks_done <= callback.turn && seconds_now() - start < CALLER_PATIENCE_SECONDS;)
        session_yield();
}
