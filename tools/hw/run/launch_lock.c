#include "tools/hw/run/launch_lock.h"

#include "tools/hw/stamps/block.h"

#include <string.h>

struct LaunchLock {
    uint32_t streams;
    uint64_t *taken_at; // by device: the holder's ticket, which is the time when it took the lock, or 0
    uint32_t *calls;    // by stream, since it was last known to be empty
};

LaunchLock *launch_lock_new(uint32_t devices, uint32_t streams) {
    LaunchLock lock = {streams, g_new0(uint64_t, devices), g_new0(uint32_t, streams + 1)};
    return g_memdup2(&lock, sizeof lock);
}

void launch_lock_free(LaunchLock *lock) {
    g_free(lock->taken_at);
    g_free(lock->calls);
    g_free(lock);
}

void launch_lock_reset(LaunchLock *lock) {
    memset(lock->calls, 0, lock->streams * sizeof *lock->calls);
}

uint64_t launch_lock_take(LaunchLock *lock, uint32_t device, const ScriptCall *call) {
    if (call->stream == NO_INDEX)
        return 0;
    // A graph fills the queue by an unknown amount.
    uint32_t weight = call->kind == CALL_GRAPH_LAUNCH ? MOST_LOCKED_CALLS : 1;
    uint32_t *calls = &lock->calls[call->stream];
    if (__atomic_load_n(calls, __ATOMIC_RELAXED) >= MOST_LOCKED_CALLS)
        return 0;
    __atomic_fetch_add(calls, weight, __ATOMIC_RELAXED);
    if (call->kind != CALL_JOB && call->kind != CALL_RECORD && call->kind != CALL_WAIT)
        return 0;
    for (uint64_t *taken_at = &lock->taken_at[device];; g_thread_yield()) {
        uint64_t holder = __atomic_load_n(taken_at, __ATOMIC_ACQUIRE), now = block_now();
        if ((!holder || now - holder > LAUNCH_LOCK_LAPSES_NS) &&
            __atomic_compare_exchange_n(taken_at, &holder, now, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            return now;
    }
}

// A holder whose lock has lapsed leaves the next holder's alone.
void launch_lock_release(LaunchLock *lock, uint32_t device, uint64_t ticket) {
    if (ticket)
        __atomic_compare_exchange_n(&lock->taken_at[device], &ticket, 0, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}
