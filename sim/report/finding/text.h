// A finding in words. This folder makes all the prose about findings, and knows nothing else of the other reports, so
// the checker can use it to fill in the public SkewFinding.
#pragma once

#include "sim/order/findings.h"
#include "sim/trace/plan.h"

typedef enum {
    EDIT_BEFORE,
    EDIT_AFTER,
    EDIT_LOOP_END, // last in the loop around the statement, or after it if its function has none
    EDIT_ASSIGN,   // the code is a variable, which is to keep the result of the call that is that statement
} EditPlace;

// A statement to add to a Python program, beside the statement that holds a line.
typedef struct {
    char *path; // or NULL if the file is not the user's
    uint32_t line;
    EditPlace place;
    char *code;
    char *fallback; // for a place where the variables of `code` are out of scope; or NULL
} SourceEdit;

static inline bool edit_is_writable(const SourceEdit *edit) {
    return edit->path && g_str_has_suffix(edit->path, ".py");
}

// Findings with equal `at` and `kind` have one cure. See sim/check/causes.h.
typedef struct {
    uint32_t at; // a number for the source line where the cure belongs, or 0 if the trace does not say
    uint32_t kind;
    uint64_t reach;  // if the cure is a wait: it orders all of the awaited stream's ops before this position
    const Op *freed; // if the cure is a `record_stream`: the free, before which one call covers all uses on a stream
    // If one stream's wait for the other would be a cure too: numbers like `at` for the two ops' lines. Otherwise 0.
    uint32_t earlier_line, later_line;
    bool is_wait;         // such a wait is the advised cure
    bool follows_earlier; // and it goes after the earlier op's line, not before the later op's
} CauseKey;

typedef struct {
    char *headline;
    char **details; // lines: first a table of the ops, and then sentences
    char *fix;      // or NULL
    char *message;  // all three together
    CauseKey cause;
    GArray *edits; // SourceEdit: the fix, where it can be written out
} FindingText;

// `firm` says that it rests on nothing guessed or missing.
FindingText *finding_text_new(const Finding *finding, const Plan *plan, bool firm);
void finding_text_free(FindingText *text);

// Appends "stream comm" or "thread main", and "of rank 3" if `whose`.
void site_append_queue(GString *out, const Program *program, const Site *site, bool whose);
// Appends "gemm (line 7, rank 3, iteration 2)", or for a recording "gemm (train.py:41, rank 3)".
void site_append_op(GString *out, const Program *program, const Site *site);
// Whether the importer of a recording made the name up, as it does `stream3` and `device12[0:64]`.
bool name_is_made_up(const char *name);
