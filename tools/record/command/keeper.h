// A recorded program runs under a keeper: a child of skew that adopts the program's orphans, and outlives skew however
// that ends. If skew dies, or the program fails or is interrupted, the keeper kills every process that is left of it.
#pragma once

#include "sim/base/error.h"

#include <signal.h>

typedef struct {
    char **command, **environment;
    const sigset_t *mask;  // the program's blocked signals
    const char *folder;    // a temporary one, which the keeper removes if skew dies
    const char *output;    // a file for both of the program's outputs, which then has no input; or NULL
    bool output_to_stderr; // its standard output alone
} KeptProgram;

// Sent to a keeper, this kills all its processes at once. SIGINT, SIGTERM and SIGHUP from skew are passed on to the
// program, and whatever another process sends is passed on to skew, which the program takes for its parent.
#define KEEPER_KILL SIGRTMIN

// Returns the keeper, which ends as the program does, or 0 if the program cannot be run.
pid_t keeper_start(const KeptProgram *program, GError **error);
