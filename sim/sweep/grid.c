#include "sim/sweep/grid.h"

#include "models/system/keys.h"
#include "sim/base/text.h"
#include "sim/sweep/range.h"
#include "sim/workload/settings.h"
#include "sim/workload/workload.h"

#include <math.h>
#include <string.h>

static void axis_clear(void *data) {
    Axis *axis = data;
    g_free(axis->key);
    g_clear_pointer(&axis->values, g_ptr_array_unref);
    g_clear_pointer(&axis->numbers, g_array_unref);
}

// Takes `values`.
static Axis *add_axis(Grid *grid, const char *key, GPtrArray *values) {
    Axis axis = {.key = g_strdup(key), .values = values, .unit = ""};
    g_array_append_val(grid->axes, axis);
    return &g_array_index(grid->axes, Axis, grid->axes->len - 1);
}

static GPtrArray *one_value(const char *value) {
    GPtrArray *values = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(values, g_strdup(value));
    return values;
}

bool grid_apply_settings(SkewSystem *system, const char *const *settings, GError **error) {
    for (; settings && *settings; settings++)
        if (!g_str_has_prefix(*settings, WORKLOAD_KEY_PREFIX) && !skew_system_assign(system, *settings, error))
            return false;
    return true;
}

static bool add_systems(Grid *grid, const char *const *names, GError **error) {
    if (!names || !*names) {
        add_axis(grid, "system", one_value(""));
        return true;
    }
    Axis *axis = add_axis(grid, "system", g_ptr_array_new_with_free_func(g_free));
    for (; *names; names++) {
        SkewSystem *system = skew_system_open(*names, error);
        if (!system)
            return false;
        g_ptr_array_add(grid->systems, system);
        // Two files may give their systems one name.
        bool taken = g_ptr_array_find_with_equal_func(axis->values, system->name, g_str_equal, NULL);
        g_ptr_array_add(axis->values, g_strdup(taken ? *names : system->name));
    }
    return true;
}

static bool add_gpus(Grid *grid, const SkewSweepOptions *options, GError **error) {
    g_autofree char *own = options->run.gpus ? g_strdup_printf("%u", options->run.gpus) : NULL;
    const char *list = options->gpus ? options->gpus : own;
    GPtrArray *values = list ? range_expand("--gpus", list, error) : one_value("");
    if (!values)
        return false;
    Axis *axis = add_axis(grid, "gpus", values);
    axis->whole = axis->shapes_input = true;
    axis->numbers = list ? g_array_new(false, false, sizeof(double)) : NULL;
    for (uint32_t i = 0; list && i < values->len; i++) {
        guint64 count = 0;
        if (!g_ascii_string_to_unsigned(values->pdata[i], 10, 1, UINT32_MAX, &count, NULL))
            return fail(error, "--gpus cannot be `%.80s`; give whole numbers, 1 or more, as in 2,4,8 or 8..1024",
                        (const char *)values->pdata[i]);
        g_array_append_vals(axis->numbers, &(double){(double)count}, 1);
    }
    return true;
}

static bool describe_workload_key(Axis *axis, GError **error) {
    axis->whole = axis->shapes_input = true;
    for (uint32_t i = 0; i < axis->values->len; i++) {
        g_autofree char *setting = g_strconcat(axis->key, "=", axis->values->pdata[i], NULL);
        Settings settings;
        if (!settings_read(&settings, (const char *const[]){setting, NULL}, error))
            return false;
        for (WorkKey key = 0; key < KEY_COUNT; key++) {
            axis->is_layout |= settings.of[key].given && settings_is_layout(key);
            if (!settings.of[key].given || !WORK_KEYS[key].most)
                continue;
            axis->numbers = axis->numbers ? axis->numbers : g_array_new(false, false, sizeof(double));
            g_array_append_vals(axis->numbers, &(double){settings.of[key].number}, 1);
        }
    }
    return true;
}

static bool describe_system_key(Axis *axis, GError **error) {
    const Key *key = key_find(axis->key, error);
    if (!key)
        return false;
    axis->whole = key->kind == VALUE_WHOLE;
    axis->is_layout = key->choices && g_str_has_prefix(key->name, "nccl.");
    axis->unit = key->kind == VALUE_RATE || strcmp(key->unit, "us") == 0 ? key->unit : "";
    axis->numbers = key->choices ? NULL : g_array_new(false, false, sizeof(double));
    SkewSystem trial = {0};
    for (uint32_t i = 0; i < axis->values->len; i++) {
        if (!key_set(key, &trial, axis->values->pdata[i], error))
            return false;
        if (axis->numbers)
            g_array_append_vals(axis->numbers, &(double){key_get(key, &trial)}, 1);
    }
    return true;
}

static bool has_blank(char **command, const char *name) {
    g_autofree char *blank = g_strconcat("{", name, "}", NULL);
    for (; command && *command; command++)
        if (strstr(*command, blank))
            return true;
    return false;
}

static void describe_blank(Axis *axis) {
    axis->fills_command = axis->whole = axis->shapes_input = axis->is_layout = true;
    axis->numbers = g_array_new(false, false, sizeof(double));
    for (uint32_t i = 0; axis->numbers && i < axis->values->len; i++) {
        guint64 number = 0;
        if (g_ascii_string_to_unsigned(axis->values->pdata[i], 10, 0, UINT32_MAX, &number, NULL))
            g_array_append_vals(axis->numbers, &(double){(double)number}, 1);
        else
            g_clear_pointer(&axis->numbers, g_array_unref);
    }
}

static bool add_key(Grid *grid, const char *vary, char **command, GError **error) {
    g_auto(GStrv) parts = g_strsplit(vary, "=", 2);
    if (g_strv_length(parts) != 2 || !*parts[1])
        return fail(error, "`%.80s` has no values; write KEY=V1,V2, as in nvlink.gb_per_s=50,450", vary);
    const char *key = g_strstrip(parts[0]);
    for (uint32_t i = 0; i < grid->axes->len; i++)
        if (strcmp(grid_axis(grid, i)->key, key) == 0)
            return i < AXIS_FIRST_KEY ? fail(error, "`%s` is no key to vary; give its list to --%s", key, key)
                                      : fail(error, "`%s` is varied twice; put its values in one list", key);
    g_autofree char *what = g_strdup_printf("`%.80s`", key);
    GPtrArray *values = range_expand(what, parts[1], error);
    if (!values)
        return false;
    Axis *axis = add_axis(grid, key, values);
    if (has_blank(command, key)) {
        describe_blank(axis);
        return true;
    }
    if (command && (!strchr(key, '.') || g_str_has_prefix(key, WORKLOAD_KEY_PREFIX)))
        return fail(error, "`%.80s` is no key of a system; to vary a flag of the program, write {%.80s} in its command",
                    key, key);
    return g_str_has_prefix(key, WORKLOAD_KEY_PREFIX) ? describe_workload_key(axis, error)
                                                      : describe_system_key(axis, error);
}

static bool number_points(Grid *grid, GError **error) {
    double count = 1;
    for (uint32_t i = grid->axes->len; i--;) {
        Axis *axis = &g_array_index(grid->axes, Axis, i);
        axis->stride = (size_t)fmin(count, MOST_POINTS);
        count *= axis->values->len;
    }
    if (count > MOST_POINTS)
        return fail(error, "the sweep has %g points, and the limit is %s; give fewer values", count,
                    text_count(MOST_POINTS).text);
    grid->count = (size_t)count;
    return true;
}

bool grid_init(Grid *grid, const SkewSweepOptions *options, char **command, GError **error) {
    *grid = (Grid){.axes = g_array_new(false, false, sizeof(Axis)),
                   .systems = g_ptr_array_new_with_free_func((GDestroyNotify)skew_system_free)};
    g_array_set_clear_func(grid->axes, axis_clear);
    if (!add_systems(grid, options->systems, error) || !add_gpus(grid, options, error))
        return false;
    if (command && !grid_axis(grid, AXIS_GPUS)->numbers)
        return fail(error, "a sweep of a program needs its GPU counts; add them, as in --gpus 8,64,512");
    g_autoptr(SkewSystem) trial =
        grid->systems->len ? system_copy(grid->systems->pdata[0]) : skew_system_open(NULL, error);
    if (!trial || !grid_apply_settings(trial, options->input.settings, error))
        return false;
    for (const char *const *vary = options->vary; vary && *vary; vary++)
        if (!add_key(grid, *vary, command, error) || !number_points(grid, error))
            return false;
    return number_points(grid, error);
}

void grid_clear(Grid *grid) {
    g_array_unref(grid->axes);
    g_ptr_array_unref(grid->systems);
}

static int compare_places(const void *a, const void *b, void *numbers) {
    double left = ((double *)numbers)[*(const uint32_t *)a], right = ((double *)numbers)[*(const uint32_t *)b];
    return (left > right) - (left < right);
}

GArray *axis_rising(const Axis *axis) {
    GArray *places = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t place = 0; place < axis->values->len; place++)
        g_array_append_val(places, place);
    g_array_sort_with_data(places, compare_places, axis->numbers->data);
    return places;
}
