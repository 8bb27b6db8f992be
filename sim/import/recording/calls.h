// One call of a log as lines of the trace.
#pragma once

#include "sim/import/recording/trace_writer.h"

void call_translate(TraceWriter *writer, TraceThread *trace_thread, const cJSON *call);
// NULL unless the call is an NCCL op that the trace can hold.
LoggedComm *call_comm(const Recording *recording, const cJSON *call);
// The GPU of the call's `peer` or `root`.
int call_partner(const LoggedComm *comm, const cJSON *call, const char *key);
