// NCCL's communicators and groups.
#pragma once

#include "session.h"

enum { NCCL_SYSTEM_ERROR = 2, NCCL_INVALID_ARGUMENT = 4, NCCL_INVALID_USAGE = 5 };

typedef struct Comm {
    uint32_t magic;
    uint64_t id; // the same on all members
    int size, rank, gpu;
    uint64_t collectives, splits, *sent, *received; // counts of calls; the last two by peer
    struct Comm *next;
} Comm;

bool comm_is_valid(const Comm *comm);
// An NCCL op is about to be written. A group is logged only if it has one.
void group_note_op(void);
