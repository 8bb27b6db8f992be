// Reads pieces of one line of XLA's text. A cursor moves only when its call succeeds, and every call accepts a NULL
// text, which stands for an attribute that is absent.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// Passes spaces and /* comments */.
const char *scan_blanks(const char *at);

// Takes `word`, after any blanks.
bool scan_word(const char **at, const char *word);
// Takes a whole number below 2^53, after any blanks.
bool scan_number(const char **at, uint64_t *number);
// The number at `at`, or `otherwise`.
uint64_t scan_number_or(const char *at, uint64_t otherwise);
// Takes a list such as {1,2}, [1,2], (1,2) or ["1","2"], and returns its numbers as uint64_t, or NULL.
GArray *scan_numbers(const char **at);
// Takes the name of an instruction, computation or opcode, without its `%`. The caller frees it.
char *scan_name(const char **at);
// The text between the double quotes at `at`, unescaped, or NULL. The caller frees it.
char *scan_quoted(const char *at);

// The first comma or closing bracket that is outside brackets and quotes, or else the end of the text. NULL if a
// bracket or quote is never closed.
const char *scan_item_end(const char *at);

// The value of `key` in a list such as `a=1, b={c=2}`, whose inner keys do not count. NULL if there is none.
const char *scan_attribute(const char *list, const char *key);
// The value of the first `key` at any depth, whether written key=1, key="1", "key": "1" or \"key\":\"1\". It is past
// the opening quote. Versions of XLA differ in just these ways.
const char *scan_setting(const char *text, const char *key);
