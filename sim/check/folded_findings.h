// Takes what a check of a fold has found to the whole program.
//
// With inexact clocks, a fold that keeps the order orders no more than the whole program does. With exact ones it
// orders no less, since every path of order in the whole program has its image there. So where both find as many
// unordered pairs, the whole program has just those, on every rank of each class.
#pragma once

#include "sim/order/findings.h"
#include "sim/trace/fold.h"

// The fold in which alike ranks also make the calls of the same lines, which findings name. It may be NULL.
Fold *fold_by_lines(const Fold *fold);

// Whether the findings of a fold with inexact clocks, and those with exact ones, show those of the whole program.
bool folded_findings_hold(const Findings *inexact, const Findings *exact);

// Makes them findings of the whole program.
void folded_findings_unfold(Findings *findings, const Fold *fold);
