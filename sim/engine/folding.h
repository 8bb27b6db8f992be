// Simulates one rank of each class, with the result of simulating all.
//
// Ranks that are alike in the program (sim/trace/fold.h) stay alike where their transfers cost the same, and no slow
// GPU or delay tells them apart. Links fall into classes too, and a transfer loads one link of each class as all its
// images would. That is exact for a transfer that meets no other, wherever its images lie. For those that did meet,
// it is checked afterwards that all images met the same; if not, the classes are split, and the run starts again. So
// a lopsided collective that has the links to itself, such as a tree, unfolds nothing.
#pragma once

#include "sim/engine/engine.h"
#include "sim/engine/images.h"

struct Folding {
    const Fold *fold;
    Images *images;
    GPtrArray *patterns; // the folded ones. Outcome.met says which of them met another transfer
};

typedef bool Simulator(const Simulation *simulation, Outcome *outcome, GError **error);

// Gives `simulator` folded simulations until one holds, or the whole one where folding cannot pay.
bool folding_simulate(const Simulation *simulation, Simulator *simulator, Outcome *outcome, GError **error);
