// The card that every virtual GPU answers as: that of the system which `skew record` was given.
#pragma once

#include <stdint.h>

// It has the members of Card from `memory_bytes` to `khz`, and then the name, with spaces between.
#define RECORD_CARD_VARIABLE "SKEW_RECORD_CARD"

typedef struct {
    char name[128];
    uint64_t memory_bytes;
    int capability; // 90 for 9.0
    int sms, l2_bytes, khz;
    int threads_per_sm, blocks_per_sm, shared_bytes_per_sm, most_shared_bytes; // which follow from the capability
} Card;

const Card *card(void);
