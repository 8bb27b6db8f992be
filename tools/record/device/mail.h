// Small messages between ranks, as files beside the logs. Sending never blocks.
//
// PyTorch passes sizes, shapes and pickles through NCCL as integers, and cannot go on without them. So small tensors
// are moved, and only when the receiver looks at them: a program that would deadlock on a GPU still runs to its end
// here.
#pragma once

#include "session.h"

// One exchange on a communicator: a collective, or the messages from one rank to another.
typedef struct {
    uint64_t comm, number;
    int to; // -1 for a collective
} MessageKey;

// Says that this process may yet send.
void mail_join(uint64_t comm, int rank);
void mail_send(MessageKey topic, int from, const void *data, size_t bytes);
// Waits for `bytes` at `offset` of a message, and returns false if they will not come. When all ranks wait, those
// whose data `steers` the program give up last, since the others may send it once they go on.
bool mail_receive(MessageKey topic, int from, size_t offset, void *data, size_t bytes, bool steers);

// The same without waiting: 1 if it has read them, 0 if the message is too short, and -1 if there is none.
int mail_peek(MessageKey topic, int from, size_t offset, void *data, size_t bytes);
bool mail_has_joined(uint64_t comm, int rank);

typedef enum { COMBINE_SUM, COMBINE_PRODUCT, COMBINE_MAX, COMBINE_MIN, COMBINE_AVERAGE, COMBINE_CONCATENATE } Combine;

// How to read an element. A float is IEEE's of 16, 32 or 64 bits.
typedef enum { ELEMENT_UNSIGNED, ELEMENT_SIGNED, ELEMENT_FLOAT, ELEMENT_BFLOAT } Element;

// Memory that is to get a part of the messages of some ranks.
typedef struct {
    MessageKey topic;
    int first, count; // the senders
    size_t offset, bytes;
    Combine combine;
    size_t element_bytes;
    Element element;
    char *target;
    const struct Comm *comm;
    bool exchanges; // as an all-to-all does
    bool gathers;   // it is one of the broadcasts that make up an all-gather
} Delivery;

// It takes the place of the earlier deliveries that it would overwrite.
void mail_expect(Delivery delivery);
// These bytes are about to be overwritten, so nothing that lies within them need be delivered.
void mail_cancel(const void *address, size_t bytes);
// Carries out the deliveries to these bytes. It may let other threads into the device.
void mail_settle(const void *address, size_t bytes);
