// Ops that pair up by count. The k-th op from each seat of a channel belongs to its k-th meeting: a collective, a
// barrier, a send and its recv, a notify and its await, or a signal and its wait_signal.
#pragma once

#include "sim/order/state.h"

// The seats of a channel between two: who sends, and who receives. Otherwise a seat is a place in the communicator.
enum { SEAT_FROM, SEAT_TO };

typedef struct {
    const Op *op; // NULL until it comes
    uint64_t bytes;
    uint32_t rank;
} Arrival;

typedef struct {
    Node *hub; // NULL in a census
    uint32_t arrived;
    bool mismatched;
    uint32_t first; // the seat that came first, with whose call the others must agree
    uint8_t dtype;  // the first that any of them gave
    Name tag;
    Arrival seats[];
} Meeting;

typedef struct {
    ChannelType type;
    uint32_t comm, seat_count;
    uint32_t gpus[2]; // of a channel between two
    GPtrArray *open;  // the meetings from number `base`; NULL where one is complete
    uint64_t base;
    uint32_t closed; // how many of `open` are
    bool mismatched; // later meetings would only repeat the fault
    bool counting;   // a census has stopped keeping new meetings, to bound its memory
    Site latest;
    uint64_t calls[]; // by seat
} Channel;

static inline uint32_t seat_gpu(const Plan *plan, const Channel *channel, uint32_t seat) {
    return channel->type <= CHANNEL_BARRIER ? plan_comm_gpu(plan, channel->comm, seat) : channel->gpus[seat];
}

// meeting_faults.c
void meeting_compare(const Plan *plan, const Channel *channel, Meeting *meeting, uint32_t seat);
void meeting_report_mismatch(Stepper *stepper, Channel *channel, const Meeting *meeting, uint64_t number);
// Reports the channel's first meeting that someone waits in for ever, if there is one.
void channel_report_absence(Stepper *stepper, const Channel *channel);
