// A virtual world: a job of which only a few ranks run (sim/import/recording/roster.h). Its communicators meet nobody,
// so the program's groups must be declared, which the Python package does. Outside a world these change nothing.
#pragma once

#include "comms.h"

typedef struct {
    int size, place; // of this rank, or -1
    int *ranks;
    uint64_t id;
    int ordinal;
} WorldGroup;

// What a group's members pass data through: a communicator, or the Python package's stand-in for Gloo.
typedef struct {
    uint64_t id;
    int size, place;
    const int *ranks;
    uint64_t group;
} WorldChannel;

// 0 outside a world.
int world_size(void);
int world_rank(void);
// Whether other ranks run, or can be started.
bool world_has_launcher(void);
// Logs the process's place in its job.
void world_announce(void);

// The id of a communicator that is being made, the same on all its members. Outside a world that is `unique`.
uint64_t world_comm_id(uint64_t unique, int size, int rank);
// The same for a split, which also sets `size` and `rank`. It gives 0 if the new group is not declared.
uint64_t world_split_id(int *size, int *rank);

// NULL if the id is not that of a channel of a world.
const WorldChannel *world_channel(uint64_t id);
