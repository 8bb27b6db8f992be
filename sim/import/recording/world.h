// The recording of a virtual world: a job of which only a few ranks run, and stand for the others. See docs/worlds.md.
#pragma once

#include "sim/import/recording/merge.h"

typedef struct World World;

// With a `size` of 0 nothing launches the ranks, and the logs say whether they are of a world.
World *world_new(const char *folder, uint32_t size, uint32_t node_gpus);
void world_free(World *world);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(World, world_free)

// Takes in the logs that are new. `ran` has every rank (uint32_t) that has been started, or is NULL; all have ended.
bool world_update(World *world, const GArray *ran, GError **error);
// 0 if the logs are of no world.
uint32_t world_ranks(const World *world);
// The ranks (uint32_t) that should run before the trace is written.
const GArray *world_wanted(const World *world);

// As merge_logs.
bool world_merge(World *world, const MergeOptions *options, Emitter *emitter, MergeSummary *summary, GError **error);
