// Lets one thread at a time put launches, records and waits on a device's streams.
//
// When two threads make their first launches at once, CUDA seems to put both streams on one hardware queue. A kernel
// that spins in one of them then keeps the kernel that it waits for from starting.
//
// A thread that blocked with the lock would cause the same hang, so calls that can block do not take it. A launch
// blocks once its stream holds about 1,020 that have not started, so a stream's later calls do not take it either.
// Streams beyond the hardware's queues share one and can fill it sooner, so the lock also lapses by itself.
#pragma once

#include "tools/hw/script/script.h"

enum { MOST_LOCKED_CALLS = 256, LAUNCH_LOCK_LAPSES_NS = 50000000 };

typedef struct LaunchLock LaunchLock;

LaunchLock *launch_lock_new(uint32_t devices, uint32_t streams);
void launch_lock_free(LaunchLock *lock);

// For when every stream is empty.
void launch_lock_reset(LaunchLock *lock);

// Goes before every call to the driver. It returns a ticket for launch_lock_release, which is 0 if it took nothing.
uint64_t launch_lock_take(LaunchLock *lock, uint32_t device, const ScriptCall *call);
void launch_lock_release(LaunchLock *lock, uint32_t device, uint64_t ticket);
