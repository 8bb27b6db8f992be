// The keys that all models share are fitted first, so that kinds of op that were not measured follow those that were.
// Then each group of ops fits the constants that it bears on and that no group before it has.
#include "sim/calibrate/op_times.h"

#include "sim/base/idmap.h"
#include "sim/calibrate/fit.h"

#include <math.h>
#include <string.h>

// With fewer ops than the first in a family, none is left out.
enum {
    FEWEST_TO_LEAVE_OUT = 50,
    LEFT_OUT_OF = 5,
    MOST_PROBED = 500,
    MOST_FOR_SHARED_KEYS = 600,
    MOST_PER_GROUP = 3000
};

// Assumed: aiconfigurator runs an op about so many times, with no pause.
static const double REPEATED_RUNS = 20;
// Its long matmuls slow less than those of a job. This share of a job's draw fits the H200, where both were measured.
static const double REPEATED_DRAW = 0.76;
// One sum in a tight loop, on a host whose `host.scale` is 1. It took 15.2 us on one that has 1.9.
static const double EAGER_OP_US = 8;
// A shared key that moves by more shows another GPU than the base's.
static const double SAME_GPU = 0.05;

static void group_free(void *data) {
    OpGroup *group = data;
    g_ptr_array_unref(group->times);
    g_free(group->name);
    g_free(group);
}

void op_times_init(OpTimes *times, GPtrArray *notes) {
    *times = (OpTimes){g_array_new(false, false, sizeof(OpTime)), g_array_new(false, false, sizeof(KernelShape)),
                       g_ptr_array_new_with_free_func(group_free), .notes = notes};
}

void op_times_clear(OpTimes *times) {
    g_array_unref(times->times);
    g_array_unref(times->shapes);
    g_ptr_array_unref(times->groups);
}

void op_times_add(OpTimes *times, OpTime time, const KernelShape *shapes, uint32_t count) {
    time.first_shape = times->shapes->len;
    time.shape_count = count;
    g_array_append_vals(times->shapes, shapes, count);
    g_array_append_val(times->times, time);
}

static KernelWork work_of(const OpTimes *times, const OpTime *time, uint32_t index) {
    return (KernelWork){.shape = &g_array_index(times->shapes, KernelShape, time->first_shape + index),
                        .dtype = time->dtype};
}

static double predict(const OpTimes *times, const OpTime *time, const SkewSystem *system) {
    double us = 0;
    for (uint32_t i = 0; i < time->shape_count; i++) {
        KernelWork work = work_of(times, time, i);
        Demand demand = (time->timed == TIMED_ALONE ? kernel_warm_demand : kernel_demand)(system, &work);
        if (time->timed == TIMED_IN_JOB) {
            demand = demand_slowed(demand, time->slowdown);
        } else if (time->timed == TIMED_REPEATED) {
            demand = demand_slowed(
                demand, power_run(&(Power){0}, system, 0, REPEATED_RUNS * demand.us, REPEATED_DRAW * demand.watts));
            demand.us += demand.launches * system->kernel.graph_gap_us;
        }
        us += demand.us;
    }
    return us;
}

// Such as "matmul.fp8", from the first key among the constants.
static char *group_name(KernelFamily family, size_t constants) {
    for (size_t i = 0; family != FAMILY_CONVOLUTION && key_at(i); i++) {
        const char *name = key_at(i)->name;
        if (key_at(i)->offset == constants)
            return g_strndup(strchr(name, '.') + 1, (size_t)(strrchr(name, '.') - strchr(name, '.') - 1));
    }
    return g_strdup(FAMILY_NAMES[family]);
}

static OpGroup *group_of(OpTimes *times, const OpTime *time, const SkewSystem *system) {
    KernelWork work = work_of(times, time, 0);
    KernelFamily family = shape_family(work.shape);
    // A convolution's gradients use the constants of its forward pass too.
    size_t constants = family == FAMILY_CONVOLUTION
                           ? 0
                           : (size_t)((const char *)kernel_constants(system, &work) - (const char *)system);
    for (uint32_t i = 0; i < times->groups->len; i++) {
        OpGroup *group = times->groups->pdata[i];
        if (group->family == family && group->constants == constants)
            return group;
    }
    OpGroup group = {family, constants, group_name(family, constants), g_ptr_array_new()};
    g_ptr_array_add(times->groups, g_memdup2(&group, sizeof group));
    return times->groups->pdata[times->groups->len - 1];
}

// Streaming ops come first, since the other models are partly made of them, and in a family the largest groups.
static int in_fitting_order(const void *a, const void *b) {
    const OpGroup *left = *(const OpGroup *const *)a, *right = *(const OpGroup *const *)b;
    int order = (int)((left->family + 1) % KERNEL_FAMILIES) - (int)((right->family + 1) % KERNEL_FAMILIES);
    return order ? order : (int)right->times->len - (int)left->times->len;
}

// It depends on the sizes alone, so a shape that was measured twice, or in two dtypes, is never on both sides.
static bool is_left_out(const KernelShape *shape) {
    const double sizes[] = {
        fmax(shape->batch, 1), shape->m,       shape->n,       shape->k,
        shape->heads,          shape->queries, shape->keys,    shape->head,
        shape->channels,       shape->filters, shape->pixels,  shape->window,
        shape->elements,       shape->rows,    shape->columns, shape->kind == SHAPE_FUSED ? shape->bytes : 0};
    uint64_t hash = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        hash = id_hash(hash + (uint64_t)fmin(sizes[i], 0x1p60) + 1);
    return (hash >> 16) % LEFT_OUT_OF == 0;
}

void op_times_prepare(OpTimes *times, const SkewSystem *base) {
    OpTime *all = (OpTime *)times->times->data;
    uint32_t counts[KERNEL_FAMILIES] = {0};
    for (uint32_t i = 0; i < times->times->len; i++) {
        OpGroup *group = group_of(times, &all[i], base);
        g_ptr_array_add(group->times, &all[i]);
        counts[group->family]++;
        all[i].after_us = all[i].before_us = predict(times, &all[i], base);
    }
    for (uint32_t i = 0; i < times->times->len; i++) {
        const KernelShape *shape = work_of(times, &all[i], 0).shape;
        all[i].left_out = counts[shape_family(shape)] >= FEWEST_TO_LEAVE_OUT && is_left_out(shape);
    }
    g_ptr_array_sort(times->groups, in_fitting_order);
}

void op_times_judge(OpTimes *times, const SkewSystem *system) {
    for (uint32_t i = 0; i < times->times->len; i++) {
        OpTime *time = &g_array_index(times->times, OpTime, i);
        time->after_us = predict(times, time, system);
    }
}

typedef struct {
    const OpTimes *all;
    const SkewSystem *system;
    GPtrArray *times; // OpTime *
} Selection;

// Evenly spaced ones, of those that are not left out.
static GPtrArray *select_times(const GPtrArray *times, uint32_t most) {
    GPtrArray *selected = g_ptr_array_new();
    uint32_t count = MIN(times->len, most);
    for (uint32_t i = 0; i < count; i++) {
        OpTime *time = times->pdata[(uint64_t)i * times->len / count];
        if (!time->left_out)
            g_ptr_array_add(selected, time);
    }
    return selected;
}

// A job's time is in its long ops and its frequent ones, so those weigh more.
static double weight_of(const OpTime *time) {
    return sqrt(fmin(time->us / (4 * LEAST_JUDGED_US), 1) * fmin(time->runs, 9));
}

static void find_errors(const void *context, double *errors) {
    const Selection *selection = context;
    for (uint32_t i = 0; i < selection->times->len; i++) {
        const OpTime *time = selection->times->pdata[i];
        errors[i] = weight_of(time) * log(fmax(predict(selection->all, time, selection->system), 1e-3) / time->us);
    }
}

static bool bears_on(const Key *key, const OpTimes *all, const GPtrArray *probed, SkewSystem *system,
                     const double *before) {
    double value = key_get(key, system);
    key_put(key, system, value * 0.7);
    bool moved = false;
    for (uint32_t i = 0; i < probed->len && !moved; i++)
        moved = predict(all, probed->pdata[i], system) != before[i];
    key_put(key, system, value);
    return moved;
}

// Fits those of the `free` keys that the ops bear on, and removes them.
static void fit_some(const OpTimes *all, const GPtrArray *times, uint32_t most, GPtrArray *free, SkewSystem *system,
                     const SkewSystem *base) {
    g_autoptr(GPtrArray) probed = select_times(times, MOST_PROBED), fitted = select_times(times, most),
                         keys = g_ptr_array_new();
    double before[MOST_PROBED] = {0};
    for (uint32_t i = 0; i < probed->len; i++)
        before[i] = predict(all, probed->pdata[i], system);
    for (uint32_t i = 0; i < free->len;) {
        if (bears_on(free->pdata[i], all, probed, system, before))
            g_ptr_array_add(keys, g_ptr_array_remove_index(free, i));
        else
            i++;
    }
    fit_points(&(FitProblem){system, base, fitted->len, find_errors, &(Selection){all, system, fitted}}, keys);
}

static bool may_move(const Key *key, const SkewSystem *base, const GPtrArray *only) {
    return only ? g_ptr_array_find((GPtrArray *)only, key, NULL) : !g_ptr_array_find(base->changed, key->name, NULL);
}

static GPtrArray *free_keys(Fit kind, const SkewSystem *base, const GPtrArray *only) {
    GPtrArray *keys = g_ptr_array_new();
    for (size_t i = 0; key_at(i); i++)
        if (key_at(i)->fit == kind && may_move(key_at(i), base, only))
            g_ptr_array_add(keys, (void *)key_at(i));
    return keys;
}

void op_times_fit(OpTimes *times, SkewSystem *system, const SkewSystem *base, const GPtrArray *only) {
    g_autoptr(GPtrArray) all = g_ptr_array_new(), shared = free_keys(FIT_KERNELS, base, only),
                         own = free_keys(FIT_KERNEL, base, only);
    for (uint32_t i = 0; i < times->groups->len; i++)
        g_ptr_array_extend(all, ((OpGroup *)times->groups->pdata[i])->times, NULL, NULL);
    fit_some(times, all, MOST_FOR_SHARED_KEYS, shared, system, base);
    for (uint32_t i = 0; i < times->groups->len; i++)
        fit_some(times, ((OpGroup *)times->groups->pdata[i])->times, MOST_PER_GROUP, own, system, base);
    if (times->eager_op_us > 0 && may_move(key_find("host.scale", NULL), base, only))
        system->host.scale = round(1000 * fmin(times->eager_op_us / EAGER_OP_US, 1000)) / 1000;
}

static OpErrors with_group(OpErrors errors, const OpGroup *group, bool only_left_out) {
    for (uint32_t i = 0; i < group->times->len; i++) {
        const OpTime *time = group->times->pdata[i];
        if (time->us < LEAST_JUDGED_US || (only_left_out && !time->left_out))
            continue;
        errors.count++;
        errors.before += (fabs(time->before_us / time->us - 1) - errors.before) / errors.count;
        errors.after += (fabs(time->after_us / time->us - 1) - errors.after) / errors.count;
    }
    return errors;
}

OpErrors op_group_errors(const OpGroup *group, bool only_left_out) {
    return with_group((OpErrors){0}, group, only_left_out);
}

OpErrors op_family_errors(const OpTimes *times, KernelFamily family, bool only_left_out) {
    OpErrors errors = {0};
    for (uint32_t i = 0; i < times->groups->len; i++)
        if (((const OpGroup *)times->groups->pdata[i])->family == family)
            errors = with_group(errors, times->groups->pdata[i], only_left_out);
    return errors;
}

void op_times_state_accuracy(const OpTimes *times, SkewSystem *system, const SkewSystem *base) {
    bool other_gpu = fabs(system->kernel.compute_efficiency / base->kernel.compute_efficiency - 1) > SAME_GPU ||
                     fabs(system->kernel.hbm_efficiency / base->kernel.hbm_efficiency - 1) > SAME_GPU;
    for (KernelFamily family = 0; family < KERNEL_FAMILIES; family++) {
        Accuracy *accuracy = &system->accuracy.families[family];
        OpErrors all = op_family_errors(times, family, false), left_out = op_family_errors(times, family, true);
        // A fit flatters itself, so without enough ops that it has not seen, it claims no less than its base did.
        double error = left_out.count >= LEFT_OUT_OF ? left_out.after : fmax(all.after, accuracy->error);
        if (all.count)
            *accuracy = (Accuracy){BASIS_MEASURED, round(1000 * fmin(error, 1000)) / 1000};
        else if (other_gpu)
            accuracy->basis = BASIS_CARRIED;
    }
}
