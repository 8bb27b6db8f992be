// Findings as SARIF 2.1.0, within what GitHub's code scanning reads. That ignores SARIF's own `suppressions`, so
// accepted findings are left out.
#pragma once

#include "sim/gate/identity.h"

typedef struct Sarif Sarif;

Sarif *sarif_new(void);
void sarif_free(Sarif *sarif);

void sarif_add_check(Sarif *sarif, const Checked *checked);
// An input that could not be checked.
void sarif_add_failure(Sarif *sarif, const char *message);

// `warnings`, each char *, are about the run and not about the program.
void sarif_write(const Sarif *sarif, const GPtrArray *warnings, FILE *out);
