#include "sim/import/recording/placement.h"

static void set_number(cJSON *line, const char *key, double value) {
    cJSON *item = cJSON_GetObjectItemCaseSensitive(line, key);
    if (cJSON_IsNumber(item))
        cJSON_SetNumberValue(item, value);
}

static bool has_log(const Placement *placement, uint64_t number) {
    for (uint32_t i = 0; i < placement->logs->len; i++)
        if (g_array_index(placement->logs, uint32_t, i) == number)
            return true;
    return false;
}

static bool orders_other_ranks(const Placement *placement, const cJSON *line) {
    if (line_is(line, "after"))
        return line_has(line, "process") && !has_log(placement, line_number(line, "process"));
    return line_is(line, "barrier") || ((line_is(line, "notify") || line_is(line, "await")) && line_has(line, "peer") &&
                                        line_number(line, "peer") != placement->rank);
}

// The call stays, since others count it.
static void make_idle(cJSON *line) {
    cJSON *thread = cJSON_DetachItemFromObjectCaseSensitive(line, "thread");
    while (line->child)
        cJSON_DeleteItemFromArray(line, 0);
    cJSON_AddStringToObject(line, "op", "host");
    cJSON_AddItemToObject(line, "thread", thread);
}

// The rank becomes rank 0 of a trace of its own, on GPU 0.
static void place_alone(Recording *recording, Process *process, cJSON *line) {
    const Placement *placement = recording->placement;
    bool works = line_has(line, "gpu") && (line_is(line, "kernel") || line_has(line, "src"));
    if (works && process->working_gpu && process->working_gpu != line_gpu(line, "gpu") + 1)
        sentences_add(recording->gaps, g_strdup("a rank of the world gives work to several GPUs, which are taken for "
                                                "one; record without --world"));
    if (works)
        process->working_gpu = line_gpu(line, "gpu") + 1;
    if (line_is(line, "shared") || (line_has(line, "from") && line_number(line, "from") != placement->rank))
        sentences_add(recording->gaps, g_strdup("ranks share memory or events, which cannot be carried over to those "
                                                "that do not run; record without --world"));
    if (line_has(line, "thread") && orders_other_ranks(placement, line)) {
        sentences_add(recording->assumptions, g_strdup("Hosts' waits for other ranks' hosts are left out."));
        make_idle(line);
    }
    set_number(line, "gpu", 0);
    set_number(line, "from", 0);
    if (!line_has(line, "comm"))
        set_number(line, "peer", 0);
    if (line_is(line, "trace_thread"))
        set_number(line, "rank", 0);
}

void placement_apply(Recording *recording, Process *process, cJSON *line) {
    const Placement *placement = recording->placement;
    if (placement->logs) {
        place_alone(recording, process, line);
    } else if (placement->first_gpus && line_has(line, "gpu") && process->number <= placement->first_gpus->len) {
        int gpu = line_gpu(line, "gpu") + g_array_index(placement->first_gpus, int, process->number - 1);
        if (gpu >= RECORD_MAX_GPUS)
            sentences_add(recording->gaps, g_strdup("the nodes have more GPUs than a recording can; use --world"));
        set_number(line, "gpu", gpu);
    }
}

static int compare_nodes(const void *a, const void *b) {
    return (*(Process *const *)a)->first_rank - (*(Process *const *)b)->first_rank;
}

static bool nodes_collide(const Recording *recording) {
    const Process *previous = NULL;
    for (uint32_t i = 0; i < recording->processes->len; i++) { // which are sorted by rank
        const Process *process = recording->processes->pdata[i];
        if (!process->has_calls || !process->has_node)
            continue;
        if (previous && previous->rank == process->rank && previous->first_rank != process->first_rank)
            return true;
        previous = process;
    }
    return false;
}

// A node begins at its first rank, unless the nodes before it use more GPUs than they have ranks.
GArray *placement_of_nodes(const Recording *recording) {
    if (!nodes_collide(recording))
        return NULL;
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    g_ptr_array_extend(processes, recording->processes, NULL, NULL);
    g_ptr_array_sort(processes, compare_nodes);
    GArray *firsts = g_array_set_size(g_array_new(false, true, sizeof(int)), processes->len);
    for (int i = 0, first = 0, end = 0, node = 0; i < (int)processes->len; i++) {
        const Process *process = processes->pdata[i];
        if (process->first_rank != node)
            first = MAX(end, node = process->first_rank);
        g_array_index(firsts, int, process->number - 1) = first;
        for (int gpu = 0; gpu < RECORD_MAX_GPUS; gpu++)
            end = process->uses[gpu] ? MAX(end, first + gpu + 1) : end;
    }
    return firsts;
}
