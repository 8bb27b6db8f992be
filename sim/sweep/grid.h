// The points of a sweep: every combination of its axes' values, numbered with the last axis changing fastest.
#pragma once

#include "sim/base/error.h"
#include "sim/skew.h"

// The first two axes are always there. The varied keys follow.
enum { AXIS_SYSTEM, AXIS_GPUS, AXIS_FIRST_KEY };

typedef struct {
    char *key;          // "system", "gpus", or as for --set
    GPtrArray *values;  // char *, as given; the one value of an axis that was not given is ""
    GArray *numbers;    // double: the values in `unit`; NULL unless all are numbers
    const char *unit;   // may be ""
    bool whole;         // it has no values between whole numbers
    bool shapes_input;  // the input is opened anew for each value
    bool fills_command; // its key is a {name} in the command of a swept program
    bool is_layout;     // a choice that costs no other hardware, among which the fastest is worth naming
    size_t stride;
} Axis;

typedef struct {
    GArray *axes;       // Axis
    GPtrArray *systems; // SkewSystem *, by value of the system axis; empty for the input's own
    size_t count;
} Grid;

// Refuses a bad system, key or value before any point runs. `command` is that of a swept program, or NULL.
bool grid_init(Grid *grid, const SkewSweepOptions *options, char **command, GError **error);
void grid_clear(Grid *grid);

static inline const Axis *grid_axis(const Grid *grid, uint32_t axis) {
    return &g_array_index(grid->axes, Axis, axis);
}

// Which of the axis's values a point has.
static inline uint32_t axis_place(const Axis *axis, size_t point) {
    return (uint32_t)(point / axis->stride % axis->values->len);
}

static inline const char *axis_value(const Axis *axis, size_t point) {
    return axis->values->pdata[axis_place(axis, point)];
}

static inline double axis_number(const Axis *axis, size_t point) {
    return g_array_index(axis->numbers, double, axis_place(axis, point));
}

// The point that differs from `point` only in having the value at `place`.
static inline size_t axis_move(const Axis *axis, size_t point, uint32_t place) {
    return point - axis_place(axis, point) * axis->stride + place * axis->stride;
}

// The places (uint32_t) of a numeric axis's values, least first.
GArray *axis_rising(const Axis *axis);

// Applies the settings (KEY=VALUE) that are not a workload's. `settings` may be NULL.
bool grid_apply_settings(SkewSystem *system, const char *const *settings, GError **error);
