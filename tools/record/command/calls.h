// One call of a log as lines of the trace.
#pragma once

#include "tools/record/command/scribe.h"

void call_translate(Scribe *scribe, Lane *lane, const cJSON *call);
// NULL unless the call is an NCCL op that the trace can hold.
Comm *call_comm(const Recording *recording, const cJSON *call);
// The GPU of the call's `peer` or `root`.
int call_partner(const Comm *comm, const cJSON *call, const char *key);
