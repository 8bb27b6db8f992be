// Runs the ranks of a virtual world, as a launcher would, but only a few: in rounds, until the classes of ranks are
// settled. A rank that needs another's data has it started at once (sim/import/recording/roster.h).
#pragma once

#include "sim/import/recording/world.h"
#include "tools/record/command/launcher.h"

typedef struct {
    uint32_t size;
    const GArray *asked;   // uint32_t: ranks that are to run in any case
    uint32_t most_running; // others, in all
} WorldLaunch;

// The first rank that fails ends the others, and is `end`.
bool ranks_run(const RecordedCommand *recorded, const WorldLaunch *launch, const char *folder, World *world,
               RecordedEnd *end, GError **error);

// Reads a list such as "3,8-11", or "all", of ranks below `size`.
GArray *ranks_read(const char *text, uint32_t size, GError **error);
