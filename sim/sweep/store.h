// A folder of results by key, which any number of processes on any number of machines may share.
//
// KEY.json appears whole or not at all, and carries a checksum. KEY.claim is there from when a process begins on the
// result until it is stored, and is locked while that process lives. Claims only save work: two processes that make
// one result write the same bytes, so a file system without locks is safe too.
#pragma once

#include "sim/base/json.h"

typedef enum {
    CLAIM_IF_NEW,  // only if nobody has ever begun on it
    CLAIM_IF_FREE, // unless a living process has it
    CLAIM_WAIT,    // wait for that process
} ClaimWhen;

typedef struct {
    char *path;
    int file; // negative if the folder took no claim
} Claim;

// Makes the folder, if need be.
bool store_prepare(const char *folder, GError **error);

// NULL if there is none, or it is damaged. A newer format also sets `error`.
cJSON *store_read(const char *folder, const char *key, GError **error);
bool store_write(const char *folder, const char *key, const cJSON *result, GError **error);

// False if another process has it.
bool store_claim(const char *folder, const char *key, ClaimWhen when, Claim *claim);
// A claim that is not `fulfilled` stays, unlocked, so that not every task tries a point that fails.
void store_release(Claim *claim, bool fulfilled);
