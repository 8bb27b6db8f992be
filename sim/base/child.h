// Runs a function in a forked child, and brings back its bytes. SimGrid allows a process one simulation, and aborts
// on errors, so every simulation has a process of its own. The child sees the parent's memory at the same addresses,
// so its result may hold pointers to whatever existed before the fork.
#pragma once

#include "sim/base/error.h"

#include <sys/types.h>

typedef bool (*ChildWork)(void *context, GByteArray *result, GError **error);

// fork, for a child that dies with its parent.
pid_t child_fork(void);

// The exit status of a child that ran out of memory, where the program can tell.
enum { CHILD_OUT_OF_MEMORY = 99 };
#define MEMORY_CURE "use fewer GPUs or a shorter input, or give skew more memory"

// Says why `who`, a child with this status from waitpid, gave no result.
bool child_fail(GError **error, const char *who, int status);

GByteArray *child_run(ChildWork work, void *context, GError **error);
