// Where a Python program keeps the work that an asynchronous collective returns. This is read from the text of the
// lines that called the collective.
#pragma once

#include "sim/report/finding/location.h"

typedef struct {
    SourceLocation location; // the innermost line that does not hand the work on with `return`
    char *variable;          // or NULL if the line drops the work, or keeps it in a way that is not understood
    bool is_list;            // it has several works
    bool is_dropped;
} WorkHolder;

// `call` is the collective's innermost line in the code that should wait for it.
WorkHolder work_holder_of(const Program *program, const Op *collective, const SourceLocation *call);
void work_holder_clear(WorkHolder *holder);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WorkHolder, work_holder_clear)
