// Where an op of a recording stands in the program's source, and what that line says.
#pragma once

#include "sim/trace/program.h"

// Zeroed, it is no location.
typedef struct {
    char *file;     // as the trace has it
    char *function; // or NULL
    uint32_t line;
    char *path;    // where the file is, or NULL if it is a library's, or gone
    bool backward; // the op computes the gradient of what this line did, and so was not called from it
} SourceLocation;

// The innermost location of the op that passes the test, or no location.
typedef bool (*LocationTest)(const SourceLocation *location, const void *context);
SourceLocation location_where(const Program *program, const Op *op, LocationTest test, const void *context);
// The innermost location of the op whose file is the user's own. If no file can be found, it is the innermost of all.
SourceLocation location_of_user(const Program *program, const Op *op);
SourceLocation location_innermost(const Program *program, const Op *op);
// The innermost location from which the op was called. With a `home`, it is the innermost in the same code as that: the
// user's own, or one installed package. If the op has none there, it is the innermost of all.
SourceLocation location_of_call(const Program *program, const Op *op, const SourceLocation *home);
// Reads the line from its file, without its indentation and safe to print; or gives NULL.
char *location_text(const SourceLocation *location);
bool location_has(const SourceLocation *location, const char *word);
// What the first group of `pattern` matches, or NULL. `text` may be NULL.
char *first_group(const char *pattern, const char *text);
// The same in the line's text.
char *location_match(const SourceLocation *location, const char *pattern);
// Whether the op was called from the statement on this line, so that a cure can stand beside that.
bool location_is_call(const SourceLocation *location);
bool location_same(const SourceLocation *a, const SourceLocation *b);
void location_clear(SourceLocation *location);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SourceLocation, location_clear)

// Appends "train.py:41", or for no location the op's line of the trace.
void location_append(GString *out, const Program *program, const Op *op, const SourceLocation *location);

// Whether reports speak of the source first, and of the trace second.
static inline bool program_has_source(const Program *program) {
    return program->command->len;
}
