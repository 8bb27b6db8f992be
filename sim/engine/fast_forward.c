#include "sim/engine/fast_forward.h"

#include "sim/engine/periods.h"
#include "sim/trace/steady_loops.h"

// It takes four iterations to see a period twice, after the first.
enum { LEAST_ITERATIONS = 5 + LAST_ITERATIONS_STEPPED };
// A snapshot costs about so many steps, beside one for every few ranks, links and ops in flight.
enum { STEPS_PER_SNAPSHOT = 256, ITEMS_PER_STEP = 8 };

// The simulation at the start of a lap.
typedef struct {
    uint64_t iterations; // that its run had begun by then, or 0 for no snapshot
    uint64_t steps;
    Picos elapsed;
    LapMark *lap;
    GArray *sums;
    PathMark path;
    LedgerMark ledger;
} Snapshot;

// One run of a loop around the leading cursor.
typedef struct {
    const Loop *loop;
    uint64_t outer_offset, iteration;
    uint64_t digest; // of the steps since the latest iteration began
    uint64_t first_steps;
    Periods periods; // of those digests
    uint32_t failures;
    Snapshot snapshot;
} LoopRun;

struct FastForward {
    bool *steady;         // by loop
    uint32_t leader;      // among the busy cursors: the first that has calls left
    uint64_t seen_offset; // of that one
    LoopRun *runs;        // by depth, less 1
    uint32_t depth;
};

FastForward *fast_forward_new(const Engine *engine) {
    const Plan *plan = engine->plan;
    if (simulation_follows_iterations(engine->simulation) || engine->tracker || plan->watchers.count ||
        plan->has_value_waits)
        return NULL;
    g_autofree bool *steady = steady_loops_find(plan);
    uint32_t depth = 0;
    for (uint32_t i = 0; i < plan->program->loops->len; i++)
        if (steady[i] && program_loop(plan->program, i)->count >= LEAST_ITERATIONS)
            depth = MAX(depth, program_loop(plan->program, i)->depth);
    if (!depth)
        return NULL;
    FastForward forward = {g_steal_pointer(&steady), .runs = g_new0(LoopRun, depth), .depth = depth};
    return g_memdup2(&forward, sizeof forward);
}

void fast_forward_free(FastForward *forward) {
    for (LoopRun *run = forward->runs; run < forward->runs + forward->depth; run++) {
        g_clear_pointer(&run->snapshot.sums, g_array_unref);
        g_clear_pointer(&run->snapshot.lap, lap_mark_free);
        g_free(run->snapshot.path.pins);
    }
    g_free(forward->runs);
    g_free(forward->steady);
    g_free(forward);
}

// Every sum and every past moment that the rest of the run, or its outcome, depends on.
static void pass_over_sums(Engine *engine, Sums *sums) {
    Picos *moments[] = {&engine->began, &engine->first_gpu_start, &engine->last_gpu_end};
    for (size_t i = 0; i < G_N_ELEMENTS(moments); i++)
        sums_moment(sums, engine->now, moments[i]);
    for (Device *device = engine->devices; device < engine->devices + engine->plan->ranks; device++) {
        if (engine->fold && fold_kept_for(engine->fold, device - engine->devices) != device - engine->devices)
            continue;
        sums_moment(sums, engine->now, &device->counted);
        sums_moment(sums, engine->now, &device->gpu.power.until);
        sums_whole(sums, &device->compute);
        sums_whole(sums, &device->comm);
        sums_whole(sums, &device->exposed);
        sums_real(sums, &device->flops);
    }
    for (Collective collective = 0; collective < NCCL_COLLECTIVES; collective++)
        for (Algorithm algorithm = 0; algorithm < ALGO_COUNT; algorithm++)
            for (Protocol protocol = 0; protocol < PROTO_COUNT; protocol++)
                sums_count(sums, &engine->summary->nccl[collective][algorithm][protocol].count);
    fabric_sums(engine->fabric, engine->now, sums);
    ledger_sums(engine->ledger, sums);
}

static void drop_snapshot(Engine *engine, Snapshot *snapshot) {
    snapshot->iterations = 0;
    if (engine->critical_path)
        critical_path_unmark(engine->critical_path, &snapshot->path);
}

static void take_snapshot(Engine *engine, LoopRun *run) {
    Snapshot *snapshot = &run->snapshot;
    drop_snapshot(engine, snapshot);
    if (!snapshot->sums) {
        snapshot->sums = g_array_new(false, false, sizeof(SavedSum));
        snapshot->lap = lap_mark_new(engine->stepper, engine->forward->steady);
    }
    snapshot->iterations = run->periods.count;
    snapshot->steps = engine->steps;
    snapshot->elapsed = engine_elapsed(engine);
    lap_mark_set(snapshot->lap);
    pass_over_sums(engine, &(Sums){.saved = g_array_set_size(snapshot->sums, 0)});
    snapshot->ledger = ledger_mark(engine->ledger, snapshot->elapsed);
    if (engine->critical_path)
        critical_path_mark(engine->critical_path, &snapshot->path);
}

// Returns whether it has passed over any. An op that has been in flight for longer than the steps have been periodic
// may have work whose end none of them shows.
static bool skip_laps(Engine *engine, const LoopRun *run, Period period) {
    const Snapshot *snapshot = &run->snapshot;
    Lap lap = lap_since(snapshot->lap);
    uint64_t periods_per_lap = (run->periods.count - snapshot->iterations) / period.length;
    if (!lap.left || lap.has_idlers || (double)period.repeats < (double)periods_per_lap * (1 + lap.lag))
        return false;
    Picos elapsed = engine_elapsed(engine);
    uint64_t laps = MIN(lap.left, (uint64_t)((PICOS_LIMIT - elapsed) / (elapsed - snapshot->elapsed)));
    if (!laps || (engine->critical_path && !critical_path_repeat(engine->critical_path, &snapshot->path, laps)))
        return false;
    ledger_repeat(engine->ledger, snapshot->ledger, elapsed, lap_lines(snapshot->lap, ledger_rank(engine->ledger)),
                  laps);
    pass_over_sums(engine, &(Sums){.saved = snapshot->sums, .periods = laps});
    lap_skip(snapshot->lap, laps);
    engine->digest = laps;
    engine->summary->laps_skipped += laps;
    return true;
}

static void restart(Engine *engine, LoopRun *run, const Loop *loop, uint64_t outer_offset) {
    drop_snapshot(engine, &run->snapshot);
    *run = (LoopRun){loop, outer_offset, .first_steps = engine->steps, .snapshot = run->snapshot};
}

// Where the steps since the snapshot are no lap, a new snapshot is taken. A lap may take several periods, so after
// every second failure it is given one period more.
static void begin_iteration(Engine *engine, LoopRun *run) {
    Period period = periods_add(&run->periods, run->digest);
    const Snapshot *snapshot = &run->snapshot;
    uint64_t cost = STEPS_PER_SNAPSHOT + (engine->plan->ranks + topology_link_count(engine->simulation->topology) +
                                          engine->graph->unfinished) /
                                             ITEMS_PER_STEP;
    uint64_t since = run->periods.count - snapshot->iterations, left = run->loop->count - run->iteration;
    run->digest = 0;
    if (!period.length || engine->steps - (snapshot->iterations ? snapshot->steps : run->first_steps) < cost)
        return;
    if (snapshot->iterations) {
        if (since % period.length || since / period.length <= run->failures / 2)
            return;
        if (skip_laps(engine, run, period)) {
            restart(engine, run, run->loop, run->outer_offset);
            return;
        }
        run->failures++;
    }
    if (left > 2 * period.length + LAST_ITERATIONS_STEPPED)
        take_snapshot(engine, run);
}

// Looks at the loops from the outermost down to this one. Returns the lines by which they have moved the cursor.
static uint64_t follow_loops(Engine *engine, const Cursor *leader, const Loop *loop) {
    const FastForward *forward = engine->forward;
    if (!loop->depth)
        return 0;
    uint64_t outer_offset = follow_loops(engine, leader, program_loop(engine->plan->program, loop->parent));
    if (loop->depth > forward->depth)
        return 0;
    LoopRun *run = &forward->runs[loop->depth - 1];
    if (run->loop != loop || run->outer_offset != outer_offset) {
        restart(engine, run, loop, outer_offset);
    } else if (run->iteration != cursor_iteration(leader, loop) && loop->count >= LEAST_ITERATIONS) {
        run->iteration = cursor_iteration(leader, loop);
        begin_iteration(engine, run);
    }
    run->iteration = cursor_iteration(leader, loop);
    return outer_offset + run->iteration * loop->length;
}

void fast_forward_try(Engine *engine, Picos interval) {
    FastForward *forward = engine->forward;
    const Cursors *cursors = stepper_cursors(engine->stepper);
    const Cursor *leader = NULL;
    for (; forward->leader < cursors->busy->len; forward->leader++)
        if ((leader = &cursors->all[g_array_index(cursors->busy, uint32_t, forward->leader)])->op)
            break;
    // Where full queues have given way, what follows depends on more than the ops in flight.
    if (leader && leader->op && leader->offset != forward->seen_offset && !engine->summary->blocked_line) {
        for (LoopRun *run = forward->runs; run < forward->runs + forward->depth; run++)
            run->digest = colour_with(run->digest, engine->digest);
        engine->digest = 0;
        follow_loops(engine, leader, program_loop(engine->plan->program, leader->op->loop));
        forward->seen_offset = leader->offset;
    }
    engine_note(engine, (uint64_t)interval);
}
