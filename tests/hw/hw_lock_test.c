// The lock around launches: it admits one thread at a time, and no call that can block keeps another out.
#include "tools/hw/run/launch_lock.h"

static const ScriptCall LAUNCH = {CALL_JOB, .stream = 0};

static void test_what_takes_it(void) {
    for (CallKind kind = CALL_JOB; kind <= CALL_GRAPH_LAUNCH; kind++) {
        LaunchLock *lock = launch_lock_new(1, 1);
        uint64_t ticket = launch_lock_take(lock, 0, &(ScriptCall){(uint8_t)kind, .stream = 0});
        g_assert_cmpint(ticket != 0, ==, kind == CALL_JOB || kind == CALL_RECORD || kind == CALL_WAIT);
        launch_lock_free(lock);
    }
}

static void test_full_queue(void) {
    LaunchLock *lock = launch_lock_new(1, 2);
    for (uint32_t i = 0; i < 2 * MOST_LOCKED_CALLS; i++) {
        uint64_t ticket = launch_lock_take(lock, 0, &LAUNCH);
        g_assert_cmpint(ticket != 0, ==, i < MOST_LOCKED_CALLS);
        launch_lock_release(lock, 0, ticket);
    }
    uint64_t other = launch_lock_take(lock, 0, &(ScriptCall){CALL_JOB, .stream = 1});
    g_assert_cmpuint(other, !=, 0);
    launch_lock_release(lock, 0, other);
    launch_lock_reset(lock);
    g_assert_cmpuint(launch_lock_take(lock, 0, &LAUNCH), !=, 0);
    launch_lock_free(lock);
}

// The first holder never returns in time. Its late release must not free the second's lock.
static void test_lapse(void) {
    LaunchLock *lock = launch_lock_new(1, 1);
    uint64_t stuck = launch_lock_take(lock, 0, &LAUNCH), second = launch_lock_take(lock, 0, &LAUNCH);
    g_assert_cmpuint(second - stuck, >, LAUNCH_LOCK_LAPSES_NS);
    launch_lock_release(lock, 0, stuck);
    g_assert_cmpuint(launch_lock_take(lock, 0, &LAUNCH) - second, >, LAUNCH_LOCK_LAPSES_NS);
    launch_lock_free(lock);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/hw-lock/what-takes-it", test_what_takes_it);
    g_test_add_func("/hw-lock/full-queue", test_full_queue);
    g_test_add_func("/hw-lock/lapse", test_lapse);
    return g_test_run();
}
