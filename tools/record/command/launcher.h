// Runs a program on the virtual device.
#pragma once

#include "sim/base/error.h"

typedef struct {
    char **command;
    uint32_t gpus;
    const char *annotations; // a path, or NULL
    bool output_to_stderr;   // where standard output is for the trace or a report
} RecordedCommand;

// Returns the new temporary folder for the logs, or NULL.
char *logs_folder_new(GError **error);

// Sets `status` as waitpid does. An interrupt goes to the program, and sets `interrupted`.
bool recorded_run(const RecordedCommand *recorded, const char *folder, int *status, bool *interrupted, GError **error);
