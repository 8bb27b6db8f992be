#include "lanes.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { KEY_SLOTS = 1 << 14 };

struct Bequest {
    uint32_t calls[RECORD_MAX_LANES];
};
typedef struct Bequest Clock;

typedef struct {
    atomic_uint calls;
    Clock *logged; // what its `after` lines have said
    int rank;
    char *name; // NULL unless declared
    bool ended, kept;
} Lane;

static struct {
    Lane all[RECORD_MAX_LANES];
    atomic_int count;
    atomic_bool handed_over, has_threads;
    int shared; // the lane of bystanders
} lanes;

// An allocator may take locks, so this has a lock of its own, and static memory. Keys that find no slot share the last.
static struct {
    atomic_bool busy;
    size_t count;
    const void *keys[KEY_SLOTS];
    Clock clocks[KEY_SLOTS + 1];
} table;

static _Thread_local struct {
    Lane *lane;
    Clock known;
    bool claims;
    bool knows, learned; // anything at all, and anything since its last call
} self;

static int number_of(const Lane *lane) {
    return (int)(lane - lanes.all);
}

static int lane_new(void) {
    if (lanes.count == RECORD_MAX_LANES) {
        session_gap("more than %d threads of one process use CUDA, and the rest share one thread", RECORD_MAX_LANES);
        return RECORD_MAX_LANES - 1;
    }
    lanes.all[lanes.count].logged = allocate(sizeof(Clock));
    return lanes.count++;
}

void lane_adopt(int lane) {
    if (lane >= 0 && lane < lanes.count) {
        self.learned |= self.lane != &lanes.all[lane];
        self.lane = &lanes.all[lane];
        self.lane->ended = false;
    }
}

void lane_claim(void) {
    self.claims = true;
}

int lane_current(void) {
    if (lane_is_bystander())
        return lanes.shared;
    // A thread that follows all of an ended one can go on in its lane.
    for (int i = 0; !self.lane && i < lanes.count; i++)
        if (lanes.all[i].ended && self.known.calls[i] == lanes.all[i].calls)
            lane_adopt(i);
    if (!self.lane)
        lane_adopt(lane_new());
    return number_of(self.lane);
}

int lane_keep(void) {
    int number = lane_current();
    lanes.all[number].kept = true;
    return number;
}

bool lane_is_declared(void) {
    return self.lane && self.lane->name;
}

int lane_begin_call(Text *out) {
    int number = lane_current();
    Lane *lane = &lanes.all[number];
    for (int i = 0; self.learned && i < lanes.count; i++) {
        if (i == number || self.known.calls[i] <= lane->logged->calls[i])
            continue;
        lane->logged->calls[i] = self.known.calls[i];
        text_add(out, "{\"op\":\"after\",\"thread\":%d,\"of\":%d,\"position\":%u}\n", number, i, self.known.calls[i]);
        lane->calls++;
    }
    self.learned = false;
    lane->calls++;
    return number;
}

void lane_declare(int rank, const char *name) {
    int number = 0;
    while (number < lanes.count &&
           !(lanes.all[number].name && lanes.all[number].rank == rank && strcmp(lanes.all[number].name, name) == 0))
        number++;
    if (number == lanes.count) {
        number = lane_new();
        free(lanes.all[number].name);
        lanes.all[number].name = duplicate_string(name);
        lanes.all[number].rank = rank;
        TEXT line = {0};
        text_add(&line, "{\"op\":\"lane\",\"lane\":%d,\"rank\":%d", number, rank);
        text_add_field(&line, "name", name);
        text_add(&line, "}\n");
        session_write(&line);
    }
    memset(&self.known, 0, sizeof self.known);
    lane_adopt(number);
}

void lanes_hand_over(int lane) {
    lanes.shared = lane;
    lanes.handed_over = true;
}

bool lanes_handed_over(void) {
    return lanes.handed_over;
}

bool lane_is_bystander(void) {
    return lanes.handed_over && !self.lane && !self.claims;
}

bool lane_follows_pthreads(void) {
    return lanes.has_threads && !lanes.handed_over && !lane_is_declared();
}

static void join(Clock *into, const Clock *from) {
    for (int i = 0, count = lanes.count; i < count; i++)
        into->calls[i] = MAX(into->calls[i], from->calls[i]);
}

static void note_own_calls(void) {
    if (self.lane)
        self.known.calls[number_of(self.lane)] = self.lane->calls;
}

static Clock *lock_key(const void *key, bool create) {
    while (atomic_exchange_explicit(&table.busy, true, memory_order_acquire))
        sched_yield();
    size_t at = hash_address(key) % KEY_SLOTS;
    while (table.keys[at] && table.keys[at] != key)
        at = (at + 1) % KEY_SLOTS;
    if (table.keys[at])
        return &table.clocks[at];
    if (table.count >= KEY_SLOTS * 3 / 4)
        return &table.clocks[KEY_SLOTS];
    if (!create)
        return NULL;
    table.count++;
    table.keys[at] = key;
    return &table.clocks[at];
}

static void unlock_key(void) {
    atomic_store_explicit(&table.busy, false, memory_order_release);
}

// A child of fork starts a log of its own, in which no lane has been declared or has made a call.
static void start_afresh(void) {
    for (int i = 0; i < lanes.count; i++) {
        free(lanes.all[i].name);
        lanes.all[i].name = NULL;
        lanes.all[i].calls = 0;
        memset(lanes.all[i].logged, 0, sizeof(Clock));
    }
    for (size_t i = 0; table.count && i <= KEY_SLOTS; i++)
        if (i == KEY_SLOTS || table.keys[i])
            memset(&table.clocks[i], 0, sizeof(Clock));
    memset(&self.known, 0, sizeof self.known);
    unlock_key();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, start_afresh);
}

void lane_release(const void *key) {
    if (!self.lane && !self.knows)
        return;
    note_own_calls();
    join(lock_key(key, true), &self.known);
    unlock_key();
}

void lane_acquire(const void *key) {
    if (!lanes.count)
        return;
    const Clock *clock = lock_key(key, false);
    if (clock) {
        join(&self.known, clock);
        self.knows = self.learned = true;
    }
    unlock_key();
}

void lane_acquire_all(void) {
    for (int i = 0; i < lanes.count; i++)
        self.known.calls[i] = lanes.all[i].calls;
    self.knows = self.learned = true;
}

Bequest *lane_bequeath(void) {
    lanes.has_threads = true;
    note_own_calls();
    return duplicate(&self.known, sizeof(Clock));
}

void lane_inherit(Bequest *bequest) {
    if (!lanes.handed_over) {
        self.known = *bequest;
        self.knows = self.learned = lanes.count > 0;
    }
    free(bequest);
}

void lane_end_thread(void) {
    if (self.lane && (self.claims || lane_follows_pthreads())) {
        LOCKED;
        self.lane->ended = !self.lane->kept;
    }
}
