// The annotation file. One walk over a kernel's entry serves both to check it when it is read, with no launch, and to
// evaluate it at a launch. The JSON is never changed, so threads share it freely.
#include "tools/record/kernel/annotations.h"

#include "sim/base/hash.h"
#include "sim/base/input.h"
#include "sim/base/json.h"
#include "sim/base/text.h"
#include "tools/record/kernel/expression.h"
#include "tools/record/kernel/flow.h"

#include <string.h>

enum { VERSION = 1, MAX_NAMES = 1024, MAX_REPEATS = 1024, MAX_FILE_BYTES = 16 << 20 };

struct KernelAnnotations {
    char *path;
    cJSON *json;
};

static const char *const FILE_KEYS[] = {"skew_kernels", "kernels", NULL};
// The lists are in the order of KernelDirection.
static const char *const KERNEL_KEYS[] = {"reads", "writes", "atomics", "parameters", "complete", "steps", NULL};
static const char *const STEP_KEYS[] = {"reads", "writes", "atomics", "waits", "sets", "adds", "barrier", "each", NULL};
static const char *const BARRIER_KEYS[] = {"pointer", "each", NULL};
static const char *const FLAG_KEYS[] = {"pointer", "offset", "value", "cmp", NULL};
static const char *const REGION_KEYS[] = {"pointer", "offset", "bytes", "count", "stride", NULL};

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

// `keys` is NULL if any will do.
static bool check_keys(const cJSON *object, const char *const *keys, GError **error) {
    if (!cJSON_IsObject(object))
        return fail(error, "this must be an object; put it in { }, as docs/kernels.md shows");
    g_autoptr(GHashTable) seen = g_hash_table_new(name_hash, g_str_equal);
    for (const cJSON *item = object->child; item; item = item->next) {
        if (!g_hash_table_add(seen, item->string))
            return fail(error, "`%s` is given twice; remove one", item->string);
        if (keys && !g_strv_contains(keys, item->string) && !g_str_has_prefix(item->string, "x_")) {
            g_autofree char *cure = text_suggest(item->string, keys, g_strv_length((char **)keys));
            return fail(error, "unknown field `%s`; %s", item->string, cure);
        }
    }
    return true;
}

// Leaves `value` as it is if the field is absent.
static bool evaluate(const cJSON *region, const char *key, const Bindings *bindings, int64_t *value, GError **error) {
    const cJSON *field = member(region, key);
    if (!field)
        return true;
    if (cJSON_IsString(field)) {
        if (expression_evaluate(field->valuestring, bindings, value, error))
            return true;
        g_prefix_error(error, "`%s`: ", key);
        return false;
    }
    double number = field->valuedouble;
    if (!cJSON_IsNumber(field) || ABS(number) > (double)FLOW_LIMIT || number != (double)(int64_t)number)
        return fail(error, "`%s` must be a whole number, or an expression in quotes such as \"4 * count\"", key);
    *value = (int64_t)number;
    return true;
}

static bool read_region(const cJSON *region, const Bindings *bindings, KernelAccess *access, GError **error) {
    if (!check_keys(region, REGION_KEYS, error))
        return false;
    if (!cJSON_IsString(member(region, "pointer")) || !member(region, "bytes"))
        return fail(error, "give `pointer` and `bytes`, as in {\"pointer\": \"out\", \"bytes\": \"4 * count\"}");
    int64_t pointer = 0, offset = 0, bytes = 0, count = 1;
    if (!evaluate(region, "pointer", bindings, &pointer, error) ||
        !evaluate(region, "offset", bindings, &offset, error) || !evaluate(region, "bytes", bindings, &bytes, error) ||
        !evaluate(region, "count", bindings, &count, error))
        return false;
    int64_t stride = bytes;
    if (!evaluate(region, "stride", bindings, &stride, error))
        return false;
    if (bindings->launch && (bytes < 0 || count < 0 || stride < 0 || offset < -FLOW_LIMIT || offset > FLOW_LIMIT ||
                             ((double)count + 1) * (double)MAX(stride, bytes) > (double)FLOW_LIMIT))
        return fail(error,
                    "this launch gives offset %" G_GINT64_FORMAT ", bytes %" G_GINT64_FORMAT ", count %" G_GINT64_FORMAT
                    " and stride %" G_GINT64_FORMAT "; check the order of `parameters`, or use max(..., 0)",
                    offset, bytes, count, stride);
    if (count > 1 && stride < bytes) { // rows that overlap are one row
        bytes = stride = bindings->launch ? (count - 1) * stride + bytes : 0;
        count = 1;
    }
    *access = (KernelAccess){pointer, NULL, offset, bytes, count, stride, access->direction, .extent = KERNEL_EXACT};
    return true;
}

static char **read_names(const cJSON *list, GError **error) {
    if (cJSON_GetArraySize(list) > MAX_NAMES) {
        fail(error, "`parameters` has more than the limit of %d names; pass the parameters in a struct", MAX_NAMES);
        return NULL;
    }
    g_auto(GStrv) names = g_new0(char *, cJSON_GetArraySize(list) + 1);
    size_t count = 0;
    bool valid = !list || cJSON_IsArray(list);
    g_autoptr(GHashTable) seen = g_hash_table_new(name_hash, g_str_equal);
    for (const cJSON *name = list ? list->child : NULL; name && valid; name = name->next) {
        valid = cJSON_IsString(name) && g_hash_table_add(seen, name->valuestring);
        names[count++] = g_strdup(name->valuestring);
    }
    if (valid)
        return g_steal_pointer(&names);
    fail(error, "`parameters` must list a different name for each parameter, in order, such as [\"out\", \"count\"]");
    return NULL;
}

// Adds the regions of a kernel or of a step, after the flags so far.
static bool read_lists(const cJSON *owner, const Bindings *bindings, Parts *said, GError **error) {
    for (int direction = KERNEL_READ; direction <= KERNEL_ATOMIC; direction++) {
        const cJSON *list = member(owner, KERNEL_KEYS[direction]);
        if (list && !cJSON_IsArray(list))
            return fail(error, "`%s` must be a list; put it in [ ]", KERNEL_KEYS[direction]);
        int index = 0;
        for (const cJSON *region = list ? list->child : NULL; region; region = region->next, index++) {
            KernelAccess access = {.direction = direction};
            if (!read_region(region, bindings, &access, error)) {
                g_prefix_error(error, "%s[%d]: ", KERNEL_KEYS[direction], index);
                return false;
            }
            access.part = said->flags->len;
            g_array_append_val(said->accesses, access);
        }
    }
    return true;
}

static bool read_flag(const cJSON *step, const char *key, KernelFlagAction action, const Bindings *bindings,
                      Parts *said, GError **error) {
    const cJSON *flag = member(step, key);
    if (!flag || !check_keys(flag, FLAG_KEYS, error))
        return !flag;
    if (!cJSON_IsString(member(flag, "pointer")) || !member(flag, "value"))
        return fail(
            error, "give `%s` a `pointer` and a `value`, as in {\"pointer\": \"flag\", \"value\": \"round + 1\"}", key);
    const char *comparison = cJSON_GetStringValue(member(flag, "cmp"));
    bool equal = g_strcmp0(comparison, "==") == 0;
    if (member(flag, "cmp") && (action != KERNEL_WAITS_AT_LEAST || (!equal && g_strcmp0(comparison, ">=") != 0)))
        return fail(error, "`cmp` is for `waits`, and is \">=\" or \"==\"");
    int64_t pointer = 0, offset = 0, value = 0;
    if (!evaluate(flag, "pointer", bindings, &pointer, error) || !evaluate(flag, "offset", bindings, &offset, error) ||
        !evaluate(flag, "value", bindings, &value, error))
        return false;
    if (bindings->launch && (value < 0 || value > UINT32_MAX))
        return fail(error, "this launch gives the value %" G_GINT64_FORMAT "; a flag is an unsigned 32-bit word",
                    value);
    KernelFlag word = {pointer, NULL, offset, sizeof(uint32_t), value, equal ? KERNEL_WAITS_EQUAL : action, false};
    if (pointer)
        g_array_append_val(said->flags, word);
    return true;
}

// How many values `i` takes in a step or a barrier. With no launch, it takes one.
static bool read_each(const cJSON *owner, const Bindings *bindings, int64_t *count, GError **error) {
    *count = 1;
    if (!evaluate(owner, "each", bindings, count, error))
        return false;
    if (!bindings->launch)
        *count = 1;
    return (*count >= 0 && *count <= MAX_REPEATS) ||
           fail(error, "this launch gives `each` the value %" G_GINT64_FORMAT "; it must be from 0 to %d", *count,
                MAX_REPEATS);
}

static bool read_barrier(const cJSON *barrier, Bindings bindings, Parts *said, GError **error) {
    if (!barrier || !check_keys(barrier, BARRIER_KEYS, error))
        return !barrier;
    if (!cJSON_IsString(member(barrier, "pointer")) || !member(barrier, "each"))
        return fail(error, "give `barrier` a `pointer` and `each`, as in "
                           "{\"each\": \"world\", \"pointer\": \"ptr(signals, 8 * i)\"}");
    int64_t count = 0, index = 0, pointer = 0;
    if (!read_each(barrier, &bindings, &count, error))
        return false;
    for (bindings.index = &index; index < count; index++) {
        if (!evaluate(barrier, "pointer", &bindings, &pointer, error))
            return false;
        KernelFlag word = {.pointer = pointer, .value = count - 1 - index, .action = KERNEL_MEETS};
        g_array_append_val(said->flags, word);
    }
    return true;
}

// A step waits, then makes its accesses, and then signals.
static bool read_step(const cJSON *step, Bindings bindings, Parts *said, GError **error) {
    int64_t count = 0, index = 0;
    bool valid = check_keys(step, STEP_KEYS, error) && read_each(step, &bindings, &count, error);
    for (bindings.index = member(step, "each") ? &index : NULL; valid && index < count; index++)
        valid = read_flag(step, "waits", KERNEL_WAITS_AT_LEAST, &bindings, said, error) &&
                read_lists(step, &bindings, said, error) &&
                read_flag(step, "sets", KERNEL_SETS, &bindings, said, error) &&
                read_flag(step, "adds", KERNEL_ADDS, &bindings, said, error) &&
                read_barrier(member(step, "barrier"), bindings, said, error);
    return valid;
}

static bool read_steps(const cJSON *steps, const Bindings *bindings, Parts *said, GError **error) {
    if (steps && !cJSON_IsArray(steps))
        return fail(error, "`steps` must be a list; put it in [ ]");
    int index = 0;
    for (const cJSON *step = steps ? steps->child : NULL; step; step = step->next, index++) {
        if (!read_step(step, *bindings, said, error)) {
            g_prefix_error(error, "steps[%d]: ", index);
            return false;
        }
    }
    return true;
}

static bool read_kernel(const cJSON *kernel, KernelLayout layout, const KernelLaunch *launch, Parts *said,
                        GError **error) {
    if (!check_keys(kernel, KERNEL_KEYS, error))
        return false;
    g_auto(GStrv) names = read_names(member(kernel, "parameters"), error);
    if (!names)
        return false;
    if (member(kernel, "complete") && !cJSON_IsBool(member(kernel, "complete")))
        return fail(error, "`complete` must be true or false");
    if (launch && !layout.known)
        return fail(error, "the kernel's parameters cannot be read from its module; build it with PTX");
    if (launch && g_strv_length(names) != layout.count)
        return fail(error,
                    "`parameters` has %u names, but the kernel has %u; name each, and tell overloads apart by "
                    "their mangled names",
                    g_strv_length(names), layout.count);
    Bindings bindings = {names, layout, launch, NULL};
    return read_lists(kernel, &bindings, said, error) && read_steps(member(kernel, "steps"), &bindings, said, error);
}

static bool read_entry(const KernelAnnotations *annotations, const cJSON *kernel, KernelLayout layout,
                       const KernelLaunch *launch, Parts *said, GError **error) {
    g_autoptr(GError) cause = NULL;
    read_kernel(kernel, layout, launch, said, &cause);
    return !cause || fail_at(error, annotations->path, 0, "kernel `%s`: %s", kernel->string, cause->message);
}

static bool read_file(KernelAnnotations *annotations, GError **error) {
    const char *path = annotations->path;
    g_autoptr(Input) input = input_open(path, error);
    g_autofree char *text = input ? input_rest(input, MAX_FILE_BYTES, error) : NULL;
    const cJSON *json = annotations->json = text ? json_parse(text, path, 1, error) : NULL;
    if (!json)
        return false;
    double version = cJSON_GetNumberValue(member(json, "skew_kernels"));
    if (version > VERSION)
        return fail_at(error, path, 0, "this is version %g of the annotation format, and skew reads %d; upgrade skew",
                       version, VERSION);
    const cJSON *kernels = member(json, "kernels");
    if (version != VERSION || !cJSON_IsObject(kernels))
        return fail_at(error, path, 0, "not an annotation file; begin it with {\"skew_kernels\": 1, \"kernels\": {");
    g_autoptr(GError) cause = NULL;
    if (check_keys(json, FILE_KEYS, &cause))
        check_keys(kernels, NULL, &cause);
    if (cause)
        return fail_at(error, path, 0, "%s", cause->message);
    g_autoptr(GArray) regions = g_array_new(false, false, sizeof(KernelAccess));
    g_autoptr(GArray) flags = g_array_new(false, false, sizeof(KernelFlag));
    for (const cJSON *kernel = kernels->child; kernel; kernel = kernel->next)
        if (!read_entry(annotations, kernel, (KernelLayout){0}, NULL, &(Parts){regions, .flags = flags}, error))
            return false;
    return true;
}

KernelAnnotations *kernel_annotations_read(const char *path, char **error) {
    KernelAnnotations *annotations = g_new0(KernelAnnotations, 1);
    annotations->path = g_strdup(path);
    g_autoptr(GError) failure = NULL;
    if (read_file(annotations, &failure))
        return annotations;
    *error = g_strdup(failure->message);
    kernel_annotations_free(annotations);
    return NULL;
}

void kernel_annotations_free(KernelAnnotations *annotations) {
    if (!annotations)
        return;
    cJSON_Delete(annotations->json);
    g_free(annotations->path);
    g_free(annotations);
}

// An annotation speaks for a pointer in one direction, so that forgetting a write cannot hide it.
static bool speaks_for(const KernelAccess *region, const KernelAccess *access) {
    return !access->symbol && region->pointer == access->pointer && region->direction == access->direction;
}

static void add_region(GArray *accesses, KernelAccess region, uint32_t part) {
    region.part = part;
    if (region.pointer && region.bytes && region.count)
        g_array_append_val(accesses, region);
}

static bool is_spoken_for(const KernelAccess *access, const GArray *regions) {
    for (guint i = 0; i < regions->len; i++)
        if (speaks_for(&g_array_index(regions, KernelAccess, i), access))
            return true;
    return false;
}

// Where the code has flags, a region goes in each part that uses its pointer in its direction, or else in the first.
static void add_to_parts(const KernelAccess *region, const GArray *found, GArray *accesses) {
    uint32_t latest = UINT32_MAX;
    for (guint i = 0; i < found->len; i++) {
        const KernelAccess *access = &g_array_index(found, KernelAccess, i);
        if (speaks_for(region, access) && !access->early && access->part != latest)
            add_region(accesses, *region, latest = access->part);
    }
    if (latest == UINT32_MAX)
        add_region(accesses, *region, 0);
}

static void replace(Parts *parts, const Parts *said, bool complete, bool has_steps) {
    g_autoptr(GArray) found = parts->accesses;
    parts->accesses = g_array_new(false, false, sizeof(KernelAccess));
    for (guint i = 0; i < found->len; i++) {
        KernelAccess access = g_array_index(found, KernelAccess, i);
        access.part = has_steps ? 0 : access.part;
        if (access.early || access.symbol || !(complete || is_spoken_for(&access, said->accesses)))
            g_array_append_val(parts->accesses, access);
    }
    for (guint i = 0; i < said->accesses->len; i++) {
        const KernelAccess *region = &g_array_index(said->accesses, KernelAccess, i);
        if (has_steps)
            add_region(parts->accesses, *region, region->part);
        else
            add_to_parts(region, found, parts->accesses);
    }
    parts->annotated = true;
    if (complete)
        parts->unanalysable = NULL;
    if (has_steps) {
        g_array_append_vals(g_array_set_size(parts->flags, 0), said->flags->data, said->flags->len);
        parts->opaque = (KernelOpaqueFlag){0};
    }
}

bool annotations_apply(const KernelAnnotations *annotations, const char *mangled, const char *name, KernelLayout layout,
                       const KernelLaunch *launch, Parts *parts, GError **error) {
    const cJSON *kernels = member(annotations->json, "kernels"), *kernel = member(kernels, mangled);
    for (const char *rest = name; !kernel && rest; rest = strstr(rest, "::"), rest = rest ? rest + 2 : NULL)
        kernel = member(kernels, rest);
    if (!kernel)
        return true;
    g_autoptr(GArray) regions = g_array_new(false, false, sizeof(KernelAccess));
    g_autoptr(GArray) flags = g_array_new(false, false, sizeof(KernelFlag));
    Parts said = {regions, .flags = flags};
    if (!read_entry(annotations, kernel, layout, launch, &said, error))
        return false;
    bool has_steps = member(kernel, "steps");
    replace(parts, &said, has_steps || cJSON_IsTrue(member(kernel, "complete")), has_steps);
    return true;
}
