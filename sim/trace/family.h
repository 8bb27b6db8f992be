// A family of communicators: equal ones that share no GPU, such as a job's tensor-parallel groups. One line that names
// a family stands for a call on each caller's own communicator, and its `peer` or `root` counts places in that.
//
// The emitter turns such a line into its shares: one Op for each communicator and peer. So nothing after the emitter
// knows of families, except that neighbouring Ops may have one line.
#pragma once

#include "sim/trace/record.h"

typedef struct Family Family;

// The part of a line that some of its callers make.
typedef struct {
    uint32_t comm, ranks; // as an Op has them
    Peer peer;
} FamilyShare;

// How shares get their communicators and their sets of ranks. Both return the index in the program.
typedef struct {
    uint32_t (*declare_comm)(void *context, const char *name, RankList members);
    uint32_t (*add_ranks)(void *context, RankList ranks);
    void *context;
} FamilyTables;

typedef struct {
    uint32_t set;           // its index in the program
    const RankSet *callers; // that set
    OptionalPeer peer;
    bool pair; // each caller uses a communicator of itself and its peer alone
} FamilyCall;

// `members` lists one communicator after another, and has no GPU twice.
Family *family_new(const char *name, RankList members, uint32_t size, GError **error);
void family_free(void *data);

// The FamilyShares of a call, which the family owns. NULL if a caller is no member, or the peer is no place.
const GArray *family_shares(Family *family, const FamilyCall *call, const FamilyTables *tables, GError **error);
