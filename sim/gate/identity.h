// What tells findings apart. A *key* outlasts edits to the source and to the trace: the kind, the hazard, and each
// op's name, file and function; where an op has no source, the buffer too. Different faults can share a key; a *place*
// tells those apart, within one version.
#pragma once

#include "sim/check/check.h"
#include "sim/gate/source.h"

// An input that has been checked.
typedef struct {
    const char *path;
    const SkewCheck *check;
    Repository *repository;
} Checked;

typedef struct {
    const char *name, *file, *function; // NULL where it has none
} KeyedOp;

// A key is the text of a JSON object. `hazard` and `buffer` may be NULL.
char *identity_key(const char *kind, const char *hazard, const char *buffer, const KeyedOp *first,
                   const KeyedOp *second);
// The key without its functions, for a finding whose locations do not name theirs; otherwise NULL.
char *identity_loose_key_of(const Checked *checked, const Reported *reported);
// Any key without its functions.
char *identity_loosen(const char *key);
char *identity_key_of(const Checked *checked, const Reported *reported);

// The buffer, and each op's whole stack or, without one, its line.
char *identity_place(const Checked *checked, const Reported *reported);

// The user's line of an op, or NULL. `op` may be NULL.
const Frame *identity_frame(const Checked *checked, const Op *op);
