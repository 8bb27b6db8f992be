// The advice for one race, while it is being written. Only advice.c and stream_waits.c include it.
#pragma once

#include "sim/report/finding/cure.h"
#include "sim/report/finding/draft.h"
#include "sim/report/finding/names.h"
#include "sim/report/finding/work_holder.h"

typedef struct {
    TextDraft *text;
    const Program *program;
    const Site *before, *after;
    const SourceLocation *home;    // in the code that the cure belongs to; no location stands for each op's innermost
    SourceLocation earlier, later; // of the two ops, in that code
    Cure cure;
    const WorkHolder *holder; // for CURE_WAIT_WORK
    bool python;
} Advice;

// Such as "train.py:41": of that location, or of the op's line in the code that the cure belongs to.
char *show_place(const Advice *advice, const Op *op, const SourceLocation *location);
char *place_of(const Advice *advice, const Op *op);
// A call of torch.cuda.current_stream or default_stream for the earlier op's GPU. A process that drives several GPUs
// must say which.
char *stream_call(const Advice *advice, const char *which);
// How the Python code at `place` names a stream of the earlier op's GPU, or NULL. The index of an alias such as
// `streams[i]` is trusted only on the earlier op's own line.
char *stream_code(const Advice *advice, Name stream, const SourceLocation *place);
// `fallback` may be NULL.
void add_edit(const Advice *advice, const SourceLocation *location, EditPlace place, const char *code,
              const char *fallback);

// stream_waits.c: the cures of CURE_WAIT_STREAM, for Python and for CUDA C++.
void advise_wait_stream(const Advice *advice);
void advise_wait_event(const Advice *advice);
// One variable held both streams, as in a loop, so no statement can name the two of them.
void advise_namesakes(const Advice *advice);
