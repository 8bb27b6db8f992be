// Takes what a check of a fold has found to the whole program.
//
// With inexact clocks, a fold that keeps the order orders no more than the whole program does. With exact ones it
// orders no less, since every path of order in the whole program has its image there. So where both find as many
// unordered pairs, the whole program has just those, on every rank of each class.
#pragma once

#include "sim/order/findings.h"
#include "sim/trace/fold.h"

// Findings name lines, so this tells the ranks apart that make the calls of different ones. `colours` is by rank.
void colour_by_lines(const Plan *plan, uint64_t *colours);
// The fold with those colours, or NULL.
Fold *fold_by_lines(const Fold *fold);

// By home, to be freed: whether its rank is kept.
uint8_t *fold_kept_homes(const Fold *fold);

// Whether the findings of a fold with inexact clocks, and those with exact ones, show those of the whole program.
bool folded_findings_hold(const Findings *inexact, const Findings *exact);

static inline void unfold_site(Site *site, const Fold *fold) {
    site->op = site->op ? fold_whole_op(fold, site->op) : NULL;
}

// Makes them findings of the whole program.
void folded_findings_unfold(Findings *findings, const Fold *fold);
