// What a sweep's points say together. All of it follows the grid's order, and not that in which they finished.
#include "sim/sweep/sweep.h"

#include <math.h>
#include <string.h>

enum { MOST_ASSUMPTIONS = 20, MOST_WARNINGS = 200 };

double point_wrong_share(const SweepPoint *point) {
    if (point_ran(point) && point->runs)
        return (double)point->wrong_runs / point->runs;
    return point_ran(point) && point->verdict == SKEW_CLEAN ? 0 : NAN;
}

static bool has_speed(const SweepPoint *point) {
    return point_ran(point) && point->finished && point->time_us > 0;
}

// Work a second and GPU, over that of `base`. Work is tokens, or else FLOPs, or else the same for every GPU. Of a
// recording with steps, only the steady step counts.
static double efficiency(const SweepPoint *point, const SweepPoint *base) {
    double growth = (double)point->gpus / base->gpus;
    if (point->yield.tokens_per_s > 0 && base->yield.tokens_per_s > 0)
        return point->yield.tokens_per_s / base->yield.tokens_per_s / growth;
    if (point->yield.flops_per_s > 0 && base->yield.flops_per_s > 0)
        return point->yield.flops_per_s / base->yield.flops_per_s;
    if (point->yield.step_us > 0 && base->yield.step_us > 0)
        return base->yield.step_us / point->yield.step_us;
    double work = point->flops > 0 && base->flops > 0 ? point->flops / base->flops / growth : 1;
    return work * base->time_us / point->time_us;
}

static void set_efficiencies(SkewSweep *sweep) {
    const Axis *axis = grid_axis(&sweep->grid, AXIS_GPUS);
    if (axis->values->len < 2)
        return;
    g_autoptr(GArray) rising = axis_rising(axis);
    for (size_t start = 0; start < sweep->grid.count; start++) {
        const SweepPoint *base = NULL;
        for (uint32_t i = 0; axis_place(axis, start) == 0 && i < rising->len; i++) {
            SweepPoint *point = &sweep->points[axis_move(axis, start, g_array_index(rising, uint32_t, i))];
            if (!has_speed(point))
                continue;
            base = base ? base : point;
            point->efficiency = efficiency(point, base);
        }
    }
}

static bool is_faster(const SweepPoint *point, const SweepPoint *other) {
    if (point->yield.tokens_per_s > 0 && other->yield.tokens_per_s > 0)
        return point->yield.tokens_per_s > other->yield.tokens_per_s;
    if (point->yield.flops_per_s > 0 && other->yield.flops_per_s > 0)
        return point->yield.flops_per_s > other->yield.flops_per_s;
    return point->time_us < other->time_us;
}

static bool qualifies(const SweepPoint *point) {
    return has_speed(point) && point->yield.fits && !point->wrong;
}

// The first of the points that differ from this one in layout alone.
static size_t first_rival(const Grid *grid, size_t point) {
    for (uint32_t i = 0; i < grid->axes->len; i++)
        if (grid_axis(grid, i)->is_layout)
            point = axis_move(grid_axis(grid, i), point, 0);
    return point;
}

static void hold_contests(SkewSweep *sweep) {
    size_t count = sweep->grid.count;
    if (first_rival(&sweep->grid, count - 1) == count - 1)
        return;
    g_autofree uint32_t *contest_of = g_new0(uint32_t, count);
    for (size_t number = 0; number < count; number++) {
        size_t first = first_rival(&sweep->grid, number);
        if (first == number) {
            contest_of[first] = sweep->contests->len;
            g_array_append_val(sweep->contests, first);
        }
        size_t *winner = &g_array_index(sweep->contests, size_t, contest_of[first]);
        SweepPoint *point = &sweep->points[number], *best = &sweep->points[*winner];
        if (qualifies(point) && (!best->fastest || is_faster(point, best))) {
            best->fastest = false;
            point->fastest = true;
            *winner = number;
        }
    }
}

static void add_new_lines(GPtrArray *list, const char *text, uint32_t most) {
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line && list->len < most; line++)
        if (**line && !g_ptr_array_find_with_equal_func(list, *line, g_str_equal, NULL))
            g_ptr_array_add(list, g_strdup(*line));
}

// A warning that some point does not give is dropped: a key that matters to any point is worth varying.
static void gather(SkewSweep *sweep) {
    Program *program = sweep->program;
    const SweepPoint *first = NULL;
    bool one_title = true;
    program->complete = true;
    for (const SweepPoint *point = sweep->points; point < sweep->points + sweep->grid.count; point++) {
        if (!point_ran(point))
            continue;
        if (!first)
            add_new_lines(sweep->warnings, (first = point)->warnings, MOST_WARNINGS);
        for (uint32_t i = sweep->warnings->len; i--;)
            if (!strstr(point->warnings, sweep->warnings->pdata[i]))
                g_ptr_array_remove_index(sweep->warnings, i);
        add_new_lines(program->assumptions, point->assumptions, MOST_ASSUMPTIONS);
        program->complete &= point->complete;
        one_title &= strcmp(point->title, first->title) == 0;
    }
    if (first && one_title)
        program->title = program_intern(program, first->title);
}

void sweep_conclude(SkewSweep *sweep, const char *path) {
    sweep->program = program_new(path);
    gather(sweep);
    set_efficiencies(sweep);
    hold_contests(sweep);
}
