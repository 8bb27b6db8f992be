// Host threads. A lane is a thread of the trace, and each real thread knows how many calls of each lane happen before
// it. That knowledge moves through keys, as through locks, and becomes `after` lines when the thread next makes a call.
#pragma once

#include "session.h"

// This thread's lane, which it gets on first use.
int lane_current(void);
// Counts a call of this thread, and first adds to `out` what it has come to follow. Returns its lane.
int lane_begin_call(Text *out);

// Makes this thread the one named, which follows only what is declared.
void lane_declare(int rank, const char *name);
void lane_adopt(int lane);
// Returns this thread's lane, which is then not given to another thread when this one ends.
int lane_keep(void);
bool lane_is_declared(void);
// This thread is no bystander, and will have a lane of its own.
void lane_claim(void);
// From now on a runtime such as Python says which thread is which and what orders them. Threads that it has not placed
// are bystanders, whose calls go to `lane`.
void lanes_hand_over(int lane);
bool lanes_handed_over(void);
bool lane_is_bystander(void);

// These need no lock, and allocate nothing.
void lane_release(const void *key);
void lane_acquire(const void *key);
// Whether pthread calls order this thread.
bool lane_follows_pthreads(void);

// This thread follows every call so far.
void lane_acquire_all(void);

// A new thread follows what its creator had done. `lane_inherit` frees the bequest.
typedef struct Bequest Bequest;
Bequest *lane_bequeath(void);
void lane_inherit(Bequest *bequest);
void lane_end_thread(void);
