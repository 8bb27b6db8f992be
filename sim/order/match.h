// Ops that pair up by count. The k-th op from each participant of a channel belongs to its k-th match: a collective, a
// barrier, a send and its recv, a notify and its await, or a signal and its wait_signal.
#pragma once

#include "sim/order/state.h"

// The participants of a channel between two: who sends, and who receives. Otherwise a participant is a place in the
// communicator.
enum { PARTICIPANT_FROM, PARTICIPANT_TO };

typedef struct {
    const Op *op; // NULL until it comes
    uint64_t bytes;
    uint32_t rank;
} Arrival;

typedef struct {
    Node *join_node; // NULL in a census
    uint32_t arrived;
    bool mismatched;
    uint32_t first; // the participant that came first, with whose call the others must agree
    uint8_t dtype;  // the first that any of them gave
    uint8_t reduction;
    Name tag;
    Arrival participants[];
} Match;

typedef struct {
    ChannelType type;
    uint32_t comm, participant_count;
    uint32_t gpus[2]; // of a channel between two
    Match **open;     // the matches from number `base`; NULL where one is complete
    uint32_t count, room;
    Match *lone; // where `open` points until it needs room for two. An exchange has a channel for each message
    uint64_t base;
    uint32_t closed; // how many of `open` are
    bool mismatched; // later matches would only repeat the fault
    bool counting;   // a census has stopped keeping new matches, to bound its memory
    Site latest;
    uint64_t calls[]; // by participant
} Channel;

static inline uint32_t participant_gpu(const Plan *plan, const Channel *channel, uint32_t participant) {
    return channel->type <= CHANNEL_BARRIER ? plan_comm_gpu(plan, channel->comm, participant)
                                            : channel->gpus[participant];
}

// match_faults.c
void match_compare(const Plan *plan, const Channel *channel, Match *match, uint32_t participant);
void match_report_mismatch(Stepper *stepper, Channel *channel, const Match *match, uint64_t number);
// Reports the channel's first match that someone waits in for ever, if there is one.
void channel_report_absence(Stepper *stepper, const Channel *channel);
