// Where a Python program keeps the work that an asynchronous collective returns. This is read from the text of the
// lines that called the collective.
#pragma once

#include "sim/report/finding/location.h"

typedef enum { WORK_UNKNOWN, WORK_DROPPED, WORK_IN_VARIABLE, WORK_IN_LIST, WORK_IN_ITEM } WorkKeeping;

typedef struct {
    SourceLocation location; // the innermost line that does not hand the work on with `return`
    WorkKeeping keeping;
    char *variable; // such as "handles" or "works[name]"; a name to give it, if it is dropped or its keeping is unknown
    bool is_list;   // that has several works
} WorkHolder;

// `call` is the collective's innermost line in the code that should wait for it.
WorkHolder work_holder_of(const Program *program, const Op *collective, const SourceLocation *call);
void work_holder_clear(WorkHolder *holder);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WorkHolder, work_holder_clear)
