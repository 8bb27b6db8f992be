// A finding in words. This folder makes all the prose about findings, and knows nothing else of the other reports, so
// the checker can use it to fill in the public SkewFinding.
#pragma once

#include "sim/order/findings.h"
#include "sim/trace/plan.h"

typedef struct {
    char *headline;
    char **details; // lines: first a table of the ops, and then sentences
    char *fix;      // or NULL
    char *message;  // all three together
} FindingText;

// `firm` says that it rests on nothing guessed or missing.
FindingText *finding_text_new(const Finding *finding, const Plan *plan, bool firm);
void finding_text_free(FindingText *text);

// Appends "stream comm" or "thread main", and "of rank 3" if `whose`.
void site_append_queue(GString *out, const Program *program, const Site *site, bool whose);
// Appends "gemm (line 7, rank 3, iteration 2)".
void site_append_op(GString *out, const Program *program, const Site *site);
