// SHA-256 of whatever is written to a stream, so that any writer can add to a key.
#pragma once

#include "sim/base/error.h"

#include <stdio.h>

typedef struct {
    FILE *in;
    GChecksum *sum;
} Digest;

Digest digest_begin(void);
// The sum in hexadecimal, from g_malloc. It ends the digest.
char *digest_end(Digest digest);

// Tells this build of the program, with the SimGrid that it has loaded, from any other.
char *digest_of_build(GError **error);
