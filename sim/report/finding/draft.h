// A finding's text while it is being written. Only this folder includes it.
#pragma once

#include "sim/base/text.h"
#include "sim/report/finding/text.h"

typedef struct {
    const Finding *finding;
    const Plan *plan;
    const Program *program;
    GString *headline, *fix;
    GString *details; // each line ends in a newline, and tabs separate the cells of a row
    CauseKey cause;
    GArray *edits;
} TextDraft;

void text_line(TextDraft *text, const char *format, ...) G_GNUC_PRINTF(2, 3);
// A row for an op: `role`, its place, its name, its stream or thread (with its rank, if `whose`), and its source.
void text_row(TextDraft *text, const char *role, const Site *site, bool whose);

// data_faults.c: races and lifetime faults.
void describe_data_fault(TextDraft *text);
// advice.c: the rest of a recording's finding whose reason is REASON_MISSING_EDGE, after its rows.
void advise(TextDraft *text);
// Replaces the fix of a recording's unsafe free.
void advise_unsafe_free(TextDraft *text);
// order_faults.c: all other findings.
void describe_order_fault(TextDraft *text);
