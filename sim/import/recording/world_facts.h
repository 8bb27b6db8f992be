// What the logs say about a virtual world (roster.h): its ranks' logs, its groups, and the families that those make.
#pragma once

#include "sim/base/error.h"
#include "sim/base/idmap.h"

enum { NO_PLACE = -1 };

// Groups of one shape that share no rank, such as all tensor-parallel groups.
typedef struct {
    uint64_t shape;
    uint32_t size;     // of each group
    GArray *members;   // uint32_t, group after group
    int32_t *indices;  // by rank: in `members`, or NO_PLACE
    bool all_declared; // some rank declares a group that it is not in, and so the program declares them all
    bool exchanges;    // see world_exchange in roster.h
} GroupFamily;

typedef struct {
    GArray *ranks;  // uint32_t
    uint64_t shape; // a hash of its ordinal, and of its ranks as counted from the first
    bool declared_by_stranger, exchanges;
    GroupFamily *family;
} DeclaredGroup;

// One rank's view of a communicator.
typedef struct {
    const DeclaredGroup *group;
    uint32_t serial;
    int32_t own, peer; // places in the group; `peer` is NO_PLACE unless the two have the communicator to themselves
} GroupComm;

typedef struct {
    GArray *logs; // uint32_t
    IdMap comms;  // by id: GroupComm
} RankFacts;

typedef struct {
    uint32_t size; // 0 if the logs are of no world
    uint32_t logs_read;
    IdMap ranks;         // RankFacts
    GArray *stray_logs;  // uint32_t: those that name no rank
    IdMap groups_by_id;  // DeclaredGroup
    GPtrArray *groups;   // the same, as first declared
    GPtrArray *families; // GroupFamily *
    bool sizes_differ;
} WorldFacts;

// Reads the logs that are new since the last call, whose processes must have ended, and makes the families anew.
bool world_facts_read(WorldFacts *facts, const char *folder, GError **error);
void world_facts_clear(WorldFacts *facts);

static inline int32_t family_place(const GroupFamily *family, uint32_t rank) {
    return family->indices[rank] == NO_PLACE ? NO_PLACE : family->indices[rank] % (int32_t)family->size;
}
