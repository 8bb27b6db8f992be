// When a program has asked often enough whether some work is done to be told that it is.
#pragma once

#include "session.h"

// The queries of one stream or event that were answered "not ready".
typedef struct {
    unsigned all, in_a_row;
    unsigned releases;         // of bystanders, before the work was issued
    uint64_t activity, pinned; // the second at the first of them
    double since;
} Polls;

Polls polls_none(void);
// Counts one more query of unfinished work by this thread. True if the answer is to be "done".
bool polls_insist(Polls *polls);

// Bystanders, such as NCCL's watchdog in PyTorch, are told from now on that all work so far is done, and
// that orders nothing.
void polls_release_bystanders(void);
// Whether that has happened since the work was issued.
bool polls_released(const Polls *polls);
