// A text file as lines of UTF-8, however it was saved: gzip, a byte order mark, UTF-16 or UTF-32, CRLF.
// It streams, so memory follows the longest line.
#pragma once

#include "sim/base/error.h"

enum { INPUT_MAX_LINE_BYTES = 16 << 20, INPUT_MAX_LINES = 1000000000 };

typedef struct Input Input;

// "-" is standard input.
Input *input_open(const char *path, GError **error);
// `bytes` must outlive the input. It is not decompressed.
Input *input_from_memory(const char *name, const char *bytes, size_t length);
void input_free(Input *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_free)

// Sets `line` to the next line, without its ending and valid until the next call, or to NULL after the last.
bool input_next(Input *input, char **line, GError **error);
// All remaining lines, or NULL. For files that are small by nature: it refuses more than `limit` bytes.
char *input_rest(Input *input, size_t limit, GError **error);

// For an input that has no lines: gives the unread text, valid until the next call that reads. It is `wanted` bytes
// or more, unless the input ends or fails first, and it need not be valid UTF-8.
bool input_peek(Input *input, size_t wanted, const char **text, size_t *length, GError **error);
// Steps over that many of those bytes.
void input_skip(Input *input, size_t count);

const char *input_name(const Input *input);
// The number of the line that `input_next` last gave, from 1.
uint32_t input_line(const Input *input);
