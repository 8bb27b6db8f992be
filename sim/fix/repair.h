// The search for edges that remove a draft's conflicts and keep the original's data.
#pragma once

#include "sim/fix/analysis.h"
#include "sim/fix/edges.h"

enum { MOST_GOALS = 8 };

// What a draft must do at one GPU count.
typedef struct {
    uint32_t gpus;
    uint64_t digest;       // the original's
    uint32_t unsafe_frees; // the original's
    bool met;              // by the draft; the rest is what later drafts must then keep
    bool clean;            // otherwise the verdict is unknown
    uint32_t conflicts;    // none of them firm
} Goal;

// The first is the count that was asked for.
typedef struct {
    Goal all[MOST_GOALS];
    uint32_t count;
    uint32_t widest; // the index of one at which no two relative numbers mean the same GPU
} Goals;

// Adds edges until the first goal is met, and as many others as can be. Otherwise it returns false and, if `stuck` is
// not NULL, appends the Conflicts that no edge orders.
bool repair(Draft *draft, Goals *goals, Style style, GArray *stuck);

// Drops the patches from `first` on that others make needless.
void repair_shed(Draft *draft, const Goals *goals, uint32_t first);

// Whether the draft still meets the goals that are marked as met, and leaves this many GPUs drained at the first.
bool repair_holds(const Draft *draft, const Goals *goals, uint32_t drained);

// Says whether things may go: `set` takes them out or puts them back, and `holds` judges the result.
typedef struct {
    void (*set)(void *context, uint32_t item, bool out);
    bool (*holds)(void *context);
    void *context;
    bool hopeful; // most items can go, so it begins with all
} Minimizer;

// Takes out as many of the items as it can, the earlier ones first. It asks about many at once while that succeeds.
void minimize(const Minimizer *minimizer, const uint32_t *items, uint32_t count);
