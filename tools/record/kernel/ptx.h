// PTX as text: its tokens and declarations, and where a module's functions stand. Every scan ends at the text's NUL.
#pragma once

#include "tools/record/kernel/kernel.h"

#include <glib.h>

// A word, a string or one mark. It is empty only at the end of the text.
typedef struct {
    const char *text;
    size_t length;
} Token;

Token ptx_next(const char **at);
Token ptx_peek(const char *at);
bool token_is(Token token, const char *text);
// `words` has a space before and after each.
bool token_among(Token token, const char *words);
// Takes the next token if it is `text`.
bool ptx_accept(const char **at, const char *text);
// Moves past the next `mark`.
void ptx_skip_past(const char **at, const char *mark);

// The width of a type such as `u32` or `f16x2`, or 0 for another word.
uint32_t ptx_type_bits(Token word);

typedef struct {
    Token name;
    uint32_t bytes, alignment;
} Declaration;

// Reads a declaration's qualifiers, name and dimensions.
Declaration ptx_declaration(const char **at);
// Reads the next of a list in parentheses, with `at` at first just after its opening; false after the last.
bool ptx_next_parameter(const char **at, Declaration *parameter);

// Each points just after an opening bracket, or is NULL. A function with no body is defined elsewhere.
typedef struct {
    const char *results, *parameters, *body;
} PtxFunction;

typedef struct {
    char *text;
    GHashTable *functions; // name -> PtxFunction
    GHashTable *variables; // the names of those in global and constant memory
} Ptx;

// Takes over `text`.
Ptx *ptx_index(char *text);
void ptx_free(Ptx *ptx);

// An array of KernelParameter, or NULL if they are larger than any launch allows.
GArray *ptx_layout(const PtxFunction *kernel);
