// Which GPUs take part in a collective: a process group from the graph's metadata or from ASTRA-sim's comm-group file,
// some dimensions of ASTRA-sim's network, or else all.
#pragma once

#include "sim/import/chakra/job.h"

typedef struct Groups Groups;

// Adds the world to the job's communicators.
Groups *groups_new(EtJob *job);
void groups_free(Groups *groups);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Groups, groups_free)

// `name` is a node's `group`.
bool groups_is_world(const char *name);

// The communicator holds all of the rank class.
const Communicator *groups_find(Groups *groups, const RankClass *rank_class, const EtNode *collective, GError **error);
