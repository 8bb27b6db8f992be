// Finds the user's own line among an op's source locations, and its path within the repository.
#pragma once

#include "sim/base/error.h"

typedef struct {
    char *file;     // relative to the repository if `inside`, and otherwise as the trace has it
    char *function; // or NULL where the location names none
    uint32_t line;  // 0 if it has none
    bool inside;
} Frame;

typedef struct Repository Repository;

// A `root` of NULL is the Git checkout around the current folder or, outside one, that folder.
Repository *repository_open(const char *root, GError **error);
void repository_free(Repository *repository);

// The path of a file from the repository's root, or NULL if it lies outside.
char *repository_path(const Repository *repository, const char *path);

// `stack` has a location on each line, innermost first. Relative paths may start from `folder`, besides the root and
// the current folder. The frame is the repository's; NULL for an empty stack.
const Frame *repository_locate(Repository *repository, const char *stack, const char *folder);
