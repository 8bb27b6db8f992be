// Events.
#pragma once

#include "streams.h"

typedef struct Event Event;

bool event_is_valid(const Event *event);
// The flags are those of cudaEventRecordWithFlags and cudaStreamWaitEvent.
int event_record(Event *event, Stream *stream, unsigned flags);
int event_wait(Stream *stream, const Event *event, unsigned flags);

// This thread's next wait names the rank that records.
void event_declare_from(int rank);
