#include "models/fabric/solver.h"

#include "sim/base/refine.h"

#include <string.h>

enum { MOST_ANSWERS = 1 << 14 };

static uint64_t hash_of(const ShareProblem *problem) {
    uint64_t hash = colour_of_bytes(problem->first, (problem->flows + 1) * sizeof(uint32_t));
    hash = colour_with(hash, colour_of_bytes(problem->crossed, problem->first[problem->flows] * sizeof(uint32_t)));
    hash = colour_with(hash, colour_of_bytes(problem->bounds, problem->flows * sizeof(double)));
    return colour_with(hash, colour_of_bytes(problem->capacities, problem->links * sizeof(double)));
}

static bool ask_simgrid(Solver *solver, const ShareProblem *problem, double *rates) {
    uint64_t hash = hash_of(problem);
    const double *known = idmap_get(&solver->answers, hash);
    if (known) {
        memcpy(rates, known, problem->flows * sizeof *rates);
        return true;
    }
    if (!solver->calls && !solver->error && (solver->calls = simgrid_calls(&solver->error)))
        solver->simgrid = solver->calls->create();
    if (!solver->calls || !solver->calls->share(solver->simgrid, problem, rates))
        return false;
    if (solver->answers.count == MOST_ANSWERS)
        idmap_clear(&solver->answers, g_free);
    idmap_put(&solver->answers, hash, g_memdup2(rates, problem->flows * sizeof *rates));
    return true;
}

void solver_solve(Solver *solver, const ShareProblem *problem, bool in_crowd, double *rates) {
    if (!problem->links)
        memcpy(rates, problem->bounds, problem->flows * sizeof *rates);
    else if (in_crowd || problem->flows > SIMGRID_FLOWS || problem->links > SIMGRID_LINKS ||
             !ask_simgrid(solver, problem, rates))
        max_min_solve(problem, rates);
}

void solver_clear(Solver *solver) {
    idmap_clear(&solver->answers, g_free);
    g_clear_error(&solver->error);
}
