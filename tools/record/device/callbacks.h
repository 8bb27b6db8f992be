// Runs host functions.
#pragma once

#include "streams.h"

typedef struct {
    void (*function)(void *);
    void *argument;
} HostFunction;

// Calls it as part of the stream's latest op. With a `status_for`, it is a stream callback, which takes that handle and
// a status before its argument.
void callback_run(Stream *stream, HostFunction host, const Handle *status_for);
