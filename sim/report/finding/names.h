// What a finding calls a recording's tensors and streams: their variables, where the program has any.
#pragma once

#include "sim/order/findings.h"
#include "sim/report/finding/location.h"

// The variable by which the first (0) or the second (1) op of a race knows its tensor, or NULL.
char *advice_tensor(const Finding *finding, const Program *program, int side);
// Such as "stream 'side'" or "the main thread".
char *advice_queue(const Program *program, const Site *site);
// Such as "train.py:41", or "line 7" of the trace where the source is not known.
char *advice_place(const Program *program, const Op *op);
// Or NULL.
char *stream_variable(const Program *program, uint32_t rank, Name stream);
// What a line of CUDA C++ calls the stream on which it launches or copies, or NULL.
char *stream_in_line(const SourceLocation *location);
// The user's line that made the stream, or no location.
SourceLocation stream_made_at(const Program *program, uint32_t rank, Name stream);
