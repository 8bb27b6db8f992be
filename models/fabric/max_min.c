// Progressive filling. The rates of all flows rise together, and a flow stops rising at its bound, or when one of its
// links is full.
#include "models/fabric/max_min.h"

#include "sim/base/queue.h"

#include <math.h>
#include <string.h>

static const double RISING = -1;

typedef struct {
    double left;          // of its capacity, by the flows that have stopped
    uint32_t rising;      // how many of its flows have not
    uint32_t first, last; // its flows in `members`
} FillingLink;

typedef struct {
    const ShareProblem *problem;
    double *rates;
    FillingLink *links;
    uint32_t *members;
    uint32_t rising;
    Queue levels; // the rate at which a link fills, or a flow reaches its bound. A link's may have risen since
} Filling;

// Numbers that are not negative are in the order of their bits.
static uint64_t key_of(double level) {
    uint64_t bits = 0;
    memcpy(&bits, &level, sizeof bits);
    return bits;
}

static double level_of(const FillingLink *link) {
    return link->left > 0 ? link->left / link->rising : 0;
}

static void list_members(Filling *filling) {
    const ShareProblem *problem = filling->problem;
    for (uint32_t at = 0; at < problem->first[problem->flows]; at++)
        filling->links[problem->crossed[at]].rising++;
    for (uint32_t number = 0, first = 0; number < problem->links; number++) {
        FillingLink *link = &filling->links[number];
        *link = (FillingLink){problem->capacities[number], link->rising, first, first};
        first += link->rising;
        if (link->rising)
            queue_push(&filling->levels, (QueueEntry){key_of(level_of(link)), number, link});
    }
    for (uint32_t flow = 0; flow < problem->flows; flow++)
        for (uint32_t at = problem->first[flow]; at < problem->first[flow + 1]; at++)
            filling->members[filling->links[problem->crossed[at]].last++] = flow;
}

static void stop_at(Filling *filling, uint32_t flow, double rate) {
    const ShareProblem *problem = filling->problem;
    if (filling->rates[flow] != RISING)
        return;
    filling->rates[flow] = rate;
    filling->rising--;
    for (uint32_t at = problem->first[flow]; at < problem->first[flow + 1]; at++) {
        filling->links[problem->crossed[at]].left -= rate;
        filling->links[problem->crossed[at]].rising--;
    }
}

static void take_lowest(Filling *filling) {
    QueueEntry entry = queue_pop(&filling->levels);
    FillingLink *link = entry.item;
    if (!link) {
        stop_at(filling, (uint32_t)entry.minor, filling->problem->bounds[entry.minor]);
    } else if (link->rising && key_of(level_of(link)) > entry.major) {
        queue_push(&filling->levels, (QueueEntry){key_of(level_of(link)), entry.minor, link});
    } else if (link->rising) {
        double level = level_of(link);
        for (uint32_t at = link->first; at < link->last; at++)
            stop_at(filling, filling->members[at], level);
    }
}

void max_min_solve(const ShareProblem *problem, double *rates) {
    g_autofree FillingLink *links = g_new0(FillingLink, problem->links + 1);
    g_autofree uint32_t *members = g_new(uint32_t, problem->first[problem->flows] + 1);
    Filling filling = {problem, rates, links, members, problem->flows, {0}};
    list_members(&filling);
    double least_bound = INFINITY;
    for (uint32_t flow = 0; flow < problem->flows; flow++) {
        rates[flow] = RISING;
        least_bound = MIN(least_bound, problem->bounds[flow]);
    }
    // In a crowd, the links stop nearly every flow before any bound matters.
    while (queue_peek(&filling.levels) && queue_peek(&filling.levels)->major < key_of(least_bound))
        take_lowest(&filling);
    for (uint32_t flow = 0; flow < problem->flows; flow++)
        if (rates[flow] == RISING)
            queue_push(&filling.levels, (QueueEntry){key_of(problem->bounds[flow]), flow, NULL});
    while (filling.rising)
        take_lowest(&filling);
    queue_clear(&filling.levels);
}
