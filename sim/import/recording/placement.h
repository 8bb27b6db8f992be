// Where a process's GPUs are in the trace. Its log numbers them as on one machine, and each line is corrected as it is
// read: for a launch of several nodes, and for one rank of a virtual world.
#pragma once

#include "sim/import/recording/recording.h"

void placement_apply(Recording *recording, Process *process, cJSON *line);

// NULL unless processes of different nodes have one GPU. Otherwise, by log, the GPU (int) that its node begins with.
GArray *placement_of_nodes(const Recording *recording);
