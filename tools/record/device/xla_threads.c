// The order of XLA's host threads. They meet through Abseil's locks, which make no call that the device can see, so
// their order is rebuilt from the calls around those meetings:
//   - The calls for one GPU are one thread of the trace, whichever real thread makes them.
//   - A thread that waits for an event follows the thread that recorded it, which must have handed it over.
//   - Memory is known to all threads once it is allocated.
//   - What the host has waited for outside a program holds for every later call outside a program, and for every
//     program that starts later. What it waits for inside one holds only for its own GPU.
#include "ordinals.h"
#include "trace_threads.h"
#include "xla.h"

static char allocated, awaited; // keys

static _Thread_local struct {
    const void *event;
    bool follows_host;
} self;

void xla_follow_host(void) {
    self.follows_host = true;
}

void xla_await_event(const void *event) {
    self.event = event;
}

void xla_recorded_event(const void *event) {
    if (xla_is_started())
        trace_thread_release(event);
}

void xla_before_call(const char *op, const Place *place) {
    if (!xla_is_started() || scope_describes())
        return;
    session_assume("XLA's threads are taken to meet between an event's record and a wait for it, and otherwise only "
                   "between programs.");
    int gpu = place ? place->gpu : current_gpu();
    trace_thread_declare(gpu, "main");
    trace_thread_acquire(&allocated);
    if (self.follows_host || !xla_in_program())
        trace_thread_acquire(&awaited);
    if (self.event)
        trace_thread_acquire(self.event);
    self.event = NULL;
    self.follows_host = false;
    if (call_is_sync(op) && strcmp(op, "event_sync") != 0)
        xla_hurry_callbacks(place, gpu);
}

void xla_after_call(const char *op) {
    if (!xla_is_started())
        return;
    if (strcmp(op, "alloc") == 0)
        trace_thread_release(&allocated);
    if (call_is_sync(op) && !xla_in_program())
        trace_thread_release(&awaited);
}
