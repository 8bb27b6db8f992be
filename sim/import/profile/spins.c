// Finds where a host thread may have waited for its GPU without a call that blocks. DeepEP reads pinned memory in a
// loop until a kernel has written it, which a profile shows as a silence, and other programs poll an event. Each such
// stretch becomes a call of its own, and waits.c keeps it as a wait if the GPU's times bear that out.
#include "sim/import/profile/job.h"

// Shorter silences are the usual time between launches. A caching allocator makes a few queries in a quick burst.
static const Nanos LONG_SILENCE = MICROS(200), LONG_POLLING = MICROS(500), LONGEST_POLL_INTERVAL = MICROS(2000);
enum { FEWEST_POLLS = 16 };

static int compare_in_thread(const void *a, const void *b, void *calls) {
    const HostCall *left = AT((GArray *)calls, HostCall, *(const uint32_t *)a);
    const HostCall *right = AT((GArray *)calls, HostCall, *(const uint32_t *)b);
    return left->thread != right->thread ? ORDER(left->thread, right->thread) : ORDER(left->start, right->start);
}

static bool continues_polling(const HostCall *call, const HostCall *next) {
    return call->kind == CALL_QUERY && next && next->kind == CALL_QUERY &&
           next->start - call->end <= LONGEST_POLL_INTERVAL;
}

void spins_find(Job *job, ProfileFile *profile_file) {
    GArray *calls = profile_file->calls;
    g_autoptr(GArray) order = g_array_sized_new(false, false, sizeof(uint32_t), calls->len);
    for (uint32_t i = 0; i < calls->len; i++)
        g_array_append_val(order, i);
    g_array_sort_with_data(order, compare_in_thread, calls);
    g_autoptr(GArray) spins = g_array_new(false, false, sizeof(HostCall));
    const uint32_t *index = (const uint32_t *)order->data;
    for (uint32_t i = 0, first_poll = 0; i < order->len; i++) {
        const HostCall *call = AT(calls, HostCall, index[i]), *first = AT(calls, HostCall, index[first_poll]);
        const HostCall *next = i + 1 < order->len ? AT(calls, HostCall, index[i + 1]) : NULL;
        next = next && next->thread == call->thread ? next : NULL;
        if (continues_polling(call, next))
            continue;
        if (i + 1 - first_poll >= FEWEST_POLLS && call->end - first->start >= LONG_POLLING)
            g_array_append_vals(
                spins,
                &(HostCall){first->start, call->end, call->correlation, call->name, NONE, call->thread, CALL_POLL}, 1);
        else if (call->kind == CALL_LAUNCH && next && next->start - call->end >= LONG_SILENCE)
            g_array_append_vals(spins,
                                &(HostCall){call->end, next->start, call->correlation,
                                            job_intern(job, "spin on a kernel"), index[i], call->thread, CALL_SILENCE},
                                1);
        first_poll = i + 1;
    }
    g_array_append_vals(calls, spins->data, spins->len);
}
