// The exchanges of one process group, rank by rank: what matching and the alignment of clocks both walk.
#pragma once

#include "sim/import/profile/job.h"

// The ends of one collective lie this close together, on one clock.
#define ENDS_TOGETHER MICROS(100)

typedef struct {
    ProfileFile *profile_file;
    GPtrArray *exchanges; // as they started
    uint32_t next;
    const Work *last_met; // or NULL
} Participant;

typedef struct {
    const ProcessGroup *process_group;
    GArray *participants; // Participant, by rank: the files that have any of its exchanges
} Channel;

static inline CollectiveCall *participant_exchange(const Participant *participant, uint32_t index) {
    return participant->exchanges->pdata[index];
}

static inline const Work *participant_work(const Participant *participant, uint32_t index) {
    return AT(participant->profile_file->works, Work, participant_exchange(participant, index)->work);
}

// Whether nothing that both record tells them apart. The ranks of an all-to-all may each move another size, and so may
// those of an all-gather give.
static inline bool exchanges_agree(const CollectiveCall *a, const CollectiveCall *b) {
    if (a->kind_known && b->kind_known && a->kind != b->kind && op_is_collective(a->kind))
        return false;
    bool uneven = a->kind == OP_ALL_TO_ALL || (a->kind == OP_ALL_GATHER && !(a->facts.out_bytes && b->facts.out_bytes));
    return !a->size_known || !b->size_known || uneven || (a->bytes == b->bytes && a->facts.dtype == b->facts.dtype);
}

// Moves each file onto one clock, by the ends of its collectives. `channels` holds Channel.
void clocks_align(Job *job, const GPtrArray *channels);
