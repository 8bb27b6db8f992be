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
// The variable that the stream was made for, or NULL.
char *stream_variable(const Program *program, uint32_t rank, Name stream);

// The code that can name a stream or a work: the module or the function that made it, or for `self.stream` that class.
typedef struct {
    SourceLocation made;
    const char *variable;
    const char *earlier_stack; // a wait before one of these lines would come before the earlier op too
} VariableScope;

// These are LocationTests, whose context is a VariableScope.
bool can_name(const SourceLocation *place, const void *context);
bool can_wait_before(const SourceLocation *place, const void *scope);

// What the `with` around an op calls its stream. That may differ from the variable that the stream was made for, as an
// argument, `state.stream` or `get_stream()` does.
typedef struct {
    SourceLocation with;
    char *code; // or NULL if it is not known
} StreamAlias;

StreamAlias stream_alias(const Program *program, const Site *site);
// Whether the alias is known, and the line is in the function that has it.
bool alias_holds_at(const StreamAlias *alias, const SourceLocation *location);
void alias_clear(StreamAlias *alias);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StreamAlias, alias_clear)

// What a line of CUDA C++ calls the stream on which it launches or copies, or NULL.
char *stream_in_line(const SourceLocation *location);
// The user's line that made the stream, or no location.
SourceLocation stream_made_at(const Program *program, uint32_t rank, Name stream);
