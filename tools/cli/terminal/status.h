// The program's exit statuses.
#pragma once

#include <glib.h>
#include <stdio.h>

typedef enum { STATUS_FINE, STATUS_FAULTY, STATUS_BAD_INPUT, STATUS_UNKNOWN } Status;

// Prints the error, if there is one, and returns what the program exits with.
static inline int status_conclude(Status status, const GError *error) {
    if (error)
        fprintf(stderr, "skew: %s\n", error->message);
    return (int)(error ? STATUS_BAD_INPUT : status);
}
