#include "sim/trace/mirror.h"

// Mirrors are alike, so more of them would cost time and change nothing. The groups keep their full size.
enum { MOST_MIRRORED_OPS = 2000000 };

static void choose_sources(Plan *plan) {
    const GArray *recorded = plan->program->recorded->ranks;
    uint64_t copies = MAX(MOST_MIRRORED_OPS / (plan->program->ops->len + 1), 1);
    uint64_t mirrored = plan->program->fixed_ranks ? 0 : copies * recorded->len;
    uint32_t present = 0;
    plan->sources = g_new(uint32_t, plan->ranks);
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        bool own = bsearch(&rank, recorded->data, recorded->len, sizeof rank, compare_numbers);
        plan->sources[rank] = own ? rank : NO_RANK;
        present += own;
    }
    for (uint32_t rank = 0; rank < plan->ranks && (present < mirrored || (mirrored && !rank)); rank++) {
        if (plan->sources[rank] == NO_RANK) {
            plan->sources[rank] = g_array_index(recorded, uint32_t, rank % recorded->len);
            present++;
        }
    }
}

// `mirrors` has, for each recorded rank, the ranks that make its calls.
static RankSet *widen(const RankSet *set, const IdMap *mirrors) {
    g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t i = 0; i < set->count; i++) {
        const GArray *some = idmap_get(mirrors, set->ranks[i]);
        if (some)
            g_array_append_vals(ranks, some->data, some->len);
    }
    g_array_sort(ranks, compare_numbers);
    return rank_set_new((const uint32_t *)ranks->data, ranks->len, set->line);
}

void mirror_ranks(Plan *plan) {
    const Program *program = plan->program;
    if (program->recorded)
        choose_sources(plan);
    if (!program_is_mirrored(program)) {
        plan->rank_sets = g_ptr_array_ref(program->rank_sets);
        return;
    }
    IdMap mirrors = {0};
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        GArray *some = idmap_get(&mirrors, plan->sources[rank]);
        some = some ? some : g_array_new(false, false, sizeof rank);
        idmap_put(&mirrors, plan->sources[rank], g_array_append_val(some, rank));
    }
    plan->rank_sets = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(plan->rank_sets, NULL);
    for (uint32_t i = 1; i < program->rank_sets->len; i++)
        g_ptr_array_add(plan->rank_sets, widen(program->rank_sets->pdata[i], &mirrors));
    idmap_clear(&mirrors, (GDestroyNotify)g_array_unref);
}
