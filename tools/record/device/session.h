// This process's part in a recording: its lock and its log.
//
// The device stands in for process-wide libraries, so its state is global. An exported function that touches that
// state takes the one lock, and everything else assumes it. No call needs a constructor to have run, since programs
// register kernels from theirs.
#pragma once

#include "sim/import/recording/log.h"
#include "support.h"

#define API __attribute__((visibility("default")))
// Exports `name`, defined above in the same file, under another name too.
#define ALIAS(other, name) API extern __typeof__(name)(other) __attribute__((alias(#name)));

// Those of these that both the runtime and the driver have, they number alike.
enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONFIGURATION = 9,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
};

// The lock is recursive. LOCKED holds it to the end of the block.
int session_lock(void);
void session_unlock(const int *held);
#define LOCKED __attribute__((cleanup(session_unlock), unused)) const int held = session_lock()

// Whether this thread holds it.
bool session_is_locked(void);

// Lets other threads into the device for a moment.
void session_yield(void);

// How many GPUs the recording has, whether this program sees them or not.
int gpu_count(void);
// The folder of the logs.
const char *session_folder(void);
// A number that no other object of the recording has. It is not 0.
uint64_t session_new_id(void);
// That of this process's log.
uint32_t session_number(void);
// Whether this process has a log, and of that number.
bool session_is_number(uint32_t number);
// Appends whole lines to the log.
void session_write(const Text *lines);
// Appends a fact: `{"op":` and what the format gives.
void session_fact(const char *format, ...) PRINTF(1);
// Names the `buf` or the `stream` with this id. `at` is where it was made, or NULL.
void session_name(const char *kind, uint64_t id, const char *name, const char *at);
// Notes why the trace is incomplete, or what it takes for granted. Each text is logged once.
void session_gap(const char *format, ...) PRINTF(1);
void session_assume(const char *sentence);
// A gap that counts only if it has been opened more often than closed.
void session_gap_for_now(const char *text, bool opens);
// Notes a gap if `flags` has a bit that is not among the `known`, which are modelled or cannot matter.
void session_check_flags(const char *what, uint64_t flags, uint64_t known);
// Tells the user at once that a call is not implemented, notes the gap, and returns NOT_SUPPORTED.
int session_refuse(const char *call);

// Keeps an error for cudaGetLastError, and returns it. What CUDA does with a bad handle is not defined, so that is a
// gap.
int fault(int code);
// The same with no gap, for a call that has no work to lose.
int keep_fault(int code);
int take_last_fault(bool clear);
