#include "sim/import/xla/groups.h"

#include "sim/import/xla/scan.h"
#include "sim/trace/program.h"

enum { MAX_AXES = 64 };

// What the numbers in an instruction's groups stand for.
typedef enum {
    IDS_REPLICAS,       // replicas; the groups repeat in each partition
    IDS_PARTITIONS,     // partitions; the groups repeat in each replica
    IDS_WHOLE_REPLICAS, // replicas, each with all its partitions
    IDS_GLOBAL
} IdKind;

// An axis of a mesh, or a part of one. Positions in the mesh count row by row.
typedef struct {
    char *name;
    uint64_t size, stride;
} Axis;

static uint64_t number_at(const GArray *numbers, uint64_t index) {
    return g_array_index(numbers, uint64_t, index);
}

static IdKind id_kind(const HloInstruction *instruction) {
    const char *channel = hlo_attribute(instruction, "channel_id");
    const char *global = hlo_attribute(instruction, "use_global_device_ids");
    if (scan_word(&global, "true"))
        return IDS_GLOBAL;
    if (!channel || (hlo_is_transfer(instruction) && scan_number_or(channel, 0) == 0))
        return IDS_REPLICAS;
    bool may_be_global =
        hlo_is(instruction, "all-reduce") || hlo_is(instruction, "all-gather") || hlo_is(instruction, "reduce-scatter");
    return may_be_global ? IDS_WHOLE_REPLICAS : IDS_PARTITIONS;
}

static uint32_t id_count(const HloHeader *header, IdKind kind) {
    if (kind == IDS_GLOBAL)
        return header->replicas * header->partitions;
    return kind == IDS_PARTITIONS ? header->partitions : header->replicas;
}

// `other` counts along the dimension that the ids leave open.
static uint32_t gpu_of(const HloHeader *header, IdKind kind, uint64_t id, uint32_t other) {
    if (kind == IDS_GLOBAL)
        return (uint32_t)id;
    return kind == IDS_PARTITIONS ? other * header->partitions + (uint32_t)id
                                  : (uint32_t)id * header->partitions + other;
}

static GPtrArray *new_lists(void) {
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
}

// {{0,1},{2,3}}
static GPtrArray *scan_lists(const char *at) {
    g_autoptr(GPtrArray) lists = new_lists();
    if (!scan_word(&at, "{"))
        return NULL;
    while (!scan_word(&at, "}")) {
        GArray *list = scan_numbers(&at);
        if (!list)
            return NULL;
        g_ptr_array_add(lists, list);
        scan_word(&at, ",");
    }
    return g_steal_pointer(&lists);
}

static GArray *count_up(uint64_t count) {
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    for (uint64_t id = 0; id < count; id++)
        g_array_append_val(ids, id);
    return ids;
}

// [2,4]T(1,0): the numbers from 0, shaped as [2,4], transposed, and read row by row.
static GArray *scan_iota(const char **at, uint32_t limit) {
    g_autoptr(GArray) sizes = scan_numbers(at);
    if (!sizes || sizes->len > MAX_AXES)
        return NULL;
    g_autoptr(GArray) order = scan_word(at, "T") ? scan_numbers(at) : count_up(sizes->len);
    if (!order || order->len != sizes->len)
        return NULL;
    uint64_t strides[MAX_AXES], total = 1;
    for (guint i = sizes->len; i-- > 0;) {
        if (!number_at(sizes, i) || number_at(sizes, i) > limit / total || number_at(order, i) >= sizes->len)
            return NULL;
        strides[i] = total;
        total *= number_at(sizes, i);
    }
    GArray *ids = g_array_new(false, false, sizeof(uint64_t));
    for (uint64_t position = 0; position < total; position++) {
        uint64_t id = 0, rest = position;
        for (guint i = order->len; i-- > 0;) {
            uint64_t axis = number_at(order, i);
            id += rest % number_at(sizes, axis) * strides[axis];
            rest /= number_at(sizes, axis);
        }
        g_array_append_val(ids, id);
    }
    return ids;
}

// [4,2]<=[2,4]T(1,0): four groups of two, cut from an iota.
static GPtrArray *scan_iota_lists(const char *at, uint32_t limit) {
    g_autoptr(GArray) cut = scan_numbers(&at);
    g_autoptr(GArray) ids = cut && cut->len == 2 && scan_word(&at, "<=") ? scan_iota(&at, limit) : NULL;
    uint64_t size = ids ? number_at(cut, 1) : 0;
    if (!size || ids->len % size || ids->len / size != number_at(cut, 0))
        return NULL;
    GPtrArray *lists = new_lists();
    for (uint64_t first = 0; first < ids->len; first += size) {
        GArray *list = g_array_new(false, false, sizeof(uint64_t));
        g_ptr_array_add(lists, g_array_append_vals(list, &g_array_index(ids, uint64_t, first), (guint)size));
    }
    return lists;
}

static void clear_axis(void *data) {
    g_free(((Axis *)data)->name);
}

static char *scan_axis_name(const char **at) {
    if (!scan_word(at, "'"))
        return scan_name(at);
    const char *start = *at, *end = strchr(start, '\'');
    if (!end)
        return NULL;
    *at = end + 1;
    return g_strndup(start, (size_t)(end - start));
}

// ['x'=2,'y'=4]. Returns the number of positions, or 0.
static uint64_t scan_mesh_axes(const char **at, uint32_t limit, GArray *axes) {
    uint64_t total = 1;
    while (!scan_word(at, "]")) {
        g_autofree char *name = scan_axis_name(at);
        uint64_t size = 0;
        if (!name || !scan_word(at, "=") || !scan_number(at, &size) || !size || size > limit / total ||
            axes->len == MAX_AXES)
            return 0;
        for (guint i = 0; i < axes->len; i++)
            g_array_index(axes, Axis, i).stride *= size;
        Axis axis = {g_steal_pointer(&name), size, 1};
        g_array_append_val(axes, axis);
        total *= size;
        scan_word(at, ",");
    }
    return total;
}

// 'y', or 'y':(2)4 for the part of size 4 that follows a part of size 2.
static bool scan_chosen_axis(const char **at, const GArray *axes, Axis *chosen) {
    g_autofree char *name = scan_axis_name(at);
    const Axis *axis = NULL;
    for (guint i = 0; name && i < axes->len; i++)
        if (!strcmp(g_array_index(axes, Axis, i).name, name))
            axis = &g_array_index(axes, Axis, i);
    if (!axis)
        return false;
    uint64_t before = 1, size = axis->size;
    if (scan_word(at, ":(") && !(scan_number(at, &before) && scan_word(at, ")") && scan_number(at, &size)))
        return false;
    if (!before || !size || axis->size % before || axis->size / before % size)
        return false;
    *chosen = (Axis){NULL, size, axis->stride * (axis->size / before / size)};
    return true;
}

// A group is the positions that differ only along the chosen axes. NULL if those overlap.
static GPtrArray *group_along(const GArray *ids, const Axis *chosen, size_t count) {
    g_autoptr(GPtrArray) lists = new_lists();
    uint64_t size = 1, taken = 0;
    for (size_t i = 0; i < count && size <= ids->len; i++)
        size *= chosen[i].size;
    for (uint64_t first = 0; first < ids->len; first++) {
        bool leads = true;
        for (size_t i = 0; i < count; i++)
            leads = leads && first / chosen[i].stride % chosen[i].size == 0;
        if (!leads)
            continue;
        GArray *list = g_array_new(false, false, sizeof(uint64_t));
        g_ptr_array_add(lists, list);
        for (uint64_t member = 0; member < size; member++) {
            uint64_t position = first, rest = member;
            for (size_t i = count; i-- > 0; rest /= chosen[i].size)
                position += rest % chosen[i].size * chosen[i].stride;
            if (position >= ids->len || ++taken > ids->len)
                return NULL;
            g_array_append_val(list, g_array_index(ids, uint64_t, position));
        }
    }
    return g_steal_pointer(&lists);
}

// (0,2,1,3) or ([2,2]T(1,0))
static GArray *scan_device_ids(const char **at, uint32_t limit) {
    GArray *listed = scan_numbers(at);
    if (listed || !scan_word(at, "("))
        return listed;
    g_autoptr(GArray) ids = scan_iota(at, limit);
    return scan_word(at, ")") ? g_steal_pointer(&ids) : NULL;
}

// mesh['x'=2,'y'=4], device_ids=([4,2]T(1,0)) {'y'}
static GPtrArray *scan_mesh_lists(const char *at, uint32_t limit) {
    g_autoptr(GArray) axes = g_array_new(false, false, sizeof(Axis));
    g_array_set_clear_func(axes, clear_axis);
    uint64_t total = scan_mesh_axes(&at, limit, axes);
    scan_word(&at, ",");
    g_autoptr(GArray) ids = scan_word(&at, "device_ids=") ? scan_device_ids(&at, limit) : count_up(total);
    if (!total || !ids || ids->len != total || !scan_word(&at, "{"))
        return NULL;
    Axis chosen[MAX_AXES];
    size_t count = 0;
    while (!scan_word(&at, "}")) {
        if (count == MAX_AXES || !scan_chosen_axis(&at, axes, &chosen[count++]))
            return NULL;
        scan_word(&at, ",");
    }
    return group_along(ids, chosen, count);
}

// No groups at all stands for one group of everyone.
static GPtrArray *scan_groups(const char *at, uint32_t count) {
    GPtrArray *lists = NULL;
    if (!at)
        lists = new_lists();
    else if (scan_word(&at, "mesh[") || scan_word(&at, "@mesh["))
        lists = scan_mesh_lists(at, count);
    else
        lists = *at == '[' ? scan_iota_lists(at, count) : scan_lists(at);
    if (lists && !lists->len)
        g_ptr_array_add(lists, count_up(count));
    return lists;
}

// Whether `id` is below `seen->len` and new. It is then marked.
static bool take_id(GArray *seen, uint64_t id) {
    if (id >= seen->len || g_array_index(seen, bool, id))
        return false;
    g_array_index(seen, bool, id) = true;
    return true;
}

static GArray *new_marks(uint32_t count) {
    return g_array_set_size(g_array_new(false, true, sizeof(bool)), count);
}

static bool are_disjoint(const GPtrArray *lists, uint32_t count) {
    g_autoptr(GArray) seen = new_marks(count);
    for (guint i = 0; i < lists->len; i++) {
        const GArray *list = lists->pdata[i];
        for (guint k = 0; k < list->len; k++)
            if (!take_id(seen, number_at(list, k)))
                return false;
        if (!list->len)
            return false;
    }
    return true;
}

static bool are_pairs(const GPtrArray *lists, uint32_t count) {
    g_autoptr(GArray) sources = new_marks(count);
    g_autoptr(GArray) targets = new_marks(count);
    for (guint i = 0; i < lists->len; i++) {
        const GArray *pair = lists->pdata[i];
        if (pair->len != 2 || !take_id(sources, number_at(pair, 0)) || !take_id(targets, number_at(pair, 1)))
            return false;
    }
    return true;
}

static void cover_devices(HloHeader *header, const HloInstruction *instruction) {
    const char *text = hlo_attribute(instruction, "replica_groups");
    text = text ? text : hlo_attribute(instruction, "source_target_pairs");
    g_autoptr(GPtrArray) lists = !text ? NULL : *text == '[' ? scan_iota_lists(text, MAX_RANKS) : scan_lists(text);
    IdKind kind = id_kind(instruction);
    bool of_replicas = kind == IDS_REPLICAS || kind == IDS_WHOLE_REPLICAS;
    uint32_t *count = of_replicas ? &header->replicas : &header->partitions;
    uint32_t limit = MAX_RANKS / (of_replicas ? header->partitions : header->replicas);
    for (guint i = 0; lists && i < lists->len; i++) {
        const GArray *list = lists->pdata[i];
        for (guint k = 0; k < list->len; k++)
            if (number_at(list, k) >= *count && number_at(list, k) < limit)
                *count = (uint32_t)number_at(list, k) + 1;
    }
}

void groups_infer_devices(HloModule *module) {
    for (guint i = 0; !module->header.counted && i < module->computations->len; i++) {
        const HloComputation *computation = module->computations->pdata[i];
        for (guint k = 0; k < computation->instructions->len; k++)
            cover_devices(&module->header, computation->instructions->pdata[k]);
    }
}

GPtrArray *groups_of_collective(const HloHeader *header, const HloInstruction *instruction) {
    IdKind kind = id_kind(instruction);
    uint32_t count = id_count(header, kind), others = header->replicas * header->partitions / count;
    g_autoptr(GPtrArray) lists = scan_groups(hlo_attribute(instruction, "replica_groups"), count);
    if (!lists || !are_disjoint(lists, count))
        return NULL;
    uint32_t together = kind == IDS_WHOLE_REPLICAS ? others : 1;
    GPtrArray *groups = new_lists();
    for (uint32_t other = 0; other < others; other += together) {
        for (guint i = 0; i < lists->len; i++) {
            const GArray *list = lists->pdata[i];
            GArray *group = g_array_new(false, false, sizeof(uint32_t));
            for (guint k = 0; k < list->len * together; k++) {
                uint32_t gpu = gpu_of(header, kind, number_at(list, k / together), other + k % together);
                g_array_append_val(group, gpu);
            }
            g_ptr_array_add(groups, group);
        }
    }
    return groups;
}

uint32_t *groups_targets(const HloHeader *header, const HloInstruction *instruction, const char *pairs) {
    IdKind kind = id_kind(instruction);
    uint32_t gpus = header->replicas * header->partitions, count = id_count(header, kind);
    g_autoptr(GPtrArray) lists = scan_lists(pairs);
    if (!lists || !are_pairs(lists, count))
        return NULL;
    uint32_t *targets = g_new(uint32_t, gpus);
    for (uint32_t gpu = 0; gpu < gpus; gpu++)
        targets[gpu] = NO_RANK;
    for (guint i = 0; i < lists->len; i++)
        for (uint32_t other = 0; other < gpus / count; other++)
            targets[gpu_of(header, kind, number_at(lists->pdata[i], 0), other)] =
                gpu_of(header, kind, number_at(lists->pdata[i], 1), other);
    return targets;
}
