#include "polls.h"

#include "calls.h"
#include "memory.h"
#include "trace_threads.h"

// A query is answered "done" after so many in a row, or a few in a row over some time, or so many in all. Allocators
// ask once an allocation, inside PyTorch's ops, and must not be, until they have pinned much more memory, which
// is real. A bystander must be, before it reports a timeout.
enum { MANY_IN_A_ROW = 200, FEW_IN_A_ROW = 5, MANY_IN_ALL = 1000, PINNED_GROWTH_BYTES = 1 << 30 };
static const double PATIENCE_SECONDS = 0.25, BYSTANDER_PATIENCE_SECONDS = 50;

static unsigned releases;

Polls polls_none(void) {
    return (Polls){.releases = releases};
}

static bool keeps_asking(Polls *polls) {
    polls->pinned = polls->in_a_row ? polls->pinned : memory_pinned();
    if (polls->activity != call_activity() || !polls->in_a_row) {
        polls->activity = call_activity();
        polls->in_a_row = 0;
        polls->since = seconds_now();
    }
    polls->all += !scope_describes();
    return ++polls->in_a_row >= MANY_IN_A_ROW || polls->all >= MANY_IN_ALL ||
           memory_pinned() - polls->pinned > PINNED_GROWTH_BYTES ||
           (polls->in_a_row >= FEW_IN_A_ROW && seconds_now() - polls->since > PATIENCE_SECONDS);
}

static bool bystander_keeps_asking(Polls *polls) {
    polls->since = polls->since > 0 ? polls->since : seconds_now();
    return seconds_now() - polls->since > BYSTANDER_PATIENCE_SECONDS;
}

bool polls_insist(Polls *polls) {
    return trace_thread_is_bystander() ? bystander_keeps_asking(polls) : keeps_asking(polls);
}

void polls_release_bystanders(void) {
    releases++;
}

bool polls_released(const Polls *polls) {
    return polls->releases != releases;
}
