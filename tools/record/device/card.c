#include "card.h"

#include "support.h"

#include <pthread.h>
#include <stdio.h>

// From the CUDA programming guide's table of compute capabilities. Each row holds up to the next.
static const struct {
    int capability, threads, blocks, shared_kib, most_shared_kib;
} GENERATIONS[] = {{70, 2048, 32, 96, 96},  {75, 1024, 16, 64, 64},   {80, 2048, 32, 164, 163}, {86, 1536, 16, 100, 99},
                   {89, 1536, 24, 100, 99}, {90, 2048, 32, 228, 227}, {120, 1536, 24, 100, 99}};

static Card the_card;

static void read_card(void) {
    char *text = getenv(RECORD_CARD_VARIABLE);
    text = text ? text : "85899345920 90 132 52428800 1830000 NVIDIA H100 80GB HBM3";
    the_card.memory_bytes = strtoull(text, &text, 10);
    int *const numbers[] = {&the_card.capability, &the_card.sms, &the_card.l2_bytes, &the_card.khz};
    for (size_t i = 0; i < COUNT(numbers); i++)
        *numbers[i] = (int)strtol(text, &text, 10);
    snprintf(the_card.name, sizeof the_card.name, "%.100s (skew virtual)", text + (*text == ' '));
    size_t row = 0;
    while (row + 1 < COUNT(GENERATIONS) && GENERATIONS[row + 1].capability <= the_card.capability)
        row++;
    the_card.threads_per_sm = GENERATIONS[row].threads;
    the_card.blocks_per_sm = GENERATIONS[row].blocks;
    the_card.shared_bytes_per_sm = GENERATIONS[row].shared_kib << 10;
    the_card.most_shared_bytes = GENERATIONS[row].most_shared_kib << 10;
}

const Card *card(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_card);
    return &the_card;
}
