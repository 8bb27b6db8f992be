// Every draft that the search accepts gives the original's data in its own reference order. So that order always says
// which way a remaining conflict must go.
//
// Edges are tried many at a time, and a batch that fails is halved, so a long trace takes few analyses.
#include "sim/fix/repair.h"

enum { MOST_ROUNDS = 256, SHED_STRIDE = 24 };
// How many of a batch's latest conflicts are asked whether their edges will order another too.
enum { LATEST_COVERS = 256 };
// The first round gives one op so many edges, and each later round so many times more. An op that races with all that
// follows it then gets a few, which most likely order the rest.
enum { EDGES_PER_SOURCE = 4 };

// A search ends after so many firm conflicts that no edge orders or, unless its style is the plain one, failed trials.
// A trial among very many conflicts is slow, and counts as several.
enum { MOST_STUCK = 16, MOST_FAILURES = 64, CONFLICTS_PER_TRIAL = 512 };

// The ranks that an edge is for.
typedef enum { SCOPE_ALL, SCOPE_AFFECTED, SCOPE_ONE, SCOPE_COUNT } Scope;

typedef struct {
    Draft *draft;
    const Goal *goal;
    Style style;
    DraftAnalysis *analysis; // of the draft as it stands
    GHashTable *stuck;       // Conflicts that no edge has ordered
    uint32_t firmly_stuck, failures;
    uint64_t edges_per_source;
} Search;

static bool gives_up(const Search *search) {
    return search->firmly_stuck >= MOST_STUCK || (search->style != STYLE_PLAIN && search->failures >= MOST_FAILURES);
}

static bool keeps_data(const DraftAnalysis *analysis, const Goal *goal) {
    return analysis && analysis->runs && analysis->digest == goal->digest;
}

static bool scope_applies(const Search *search, Scope scope) {
    const Original *original = search->draft->original;
    return scope == SCOPE_ALL ? original->rankless : !original->any_count;
}

static GArray *propose(const Search *search, const Conflict *conflict, Scope scope) {
    uint32_t gpus = search->goal->gpus;
    g_autofree uint8_t *ranks = g_malloc0(gpus);
    for (uint32_t rank = 0; rank < gpus; rank++)
        ranks[rank] =
            scope == SCOPE_ALL || rank == conflict->rank || (scope == SCOPE_AFFECTED && conflict->ranks[rank]);
    GArray *patches = g_array_new(false, false, sizeof(Patch));
    edges_propose(search->draft->original, conflict, ranks, gpus, search->style, patches);
    return patches;
}

// Keeps the patches from `first` on if they order the conflicts, on their first rank or on all, and harm nothing.
static bool accept(Search *search, uint32_t first, Conflict *const *conflicts, uint32_t count, bool one_rank) {
    g_autoptr(DraftAnalysis) analysis = analyse_draft(search->draft, search->goal->gpus, NULL);
    bool works = keeps_data(analysis, search->goal);
    for (uint32_t i = 0; works && i < count; i++) {
        const Conflict *left = g_hash_table_lookup(analysis->index, conflicts[i]);
        works = !left || (one_rank && !left->ranks[conflicts[i]->rank]);
    }
    if (works) {
        analysis_free(search->analysis);
        search->analysis = g_steal_pointer(&analysis);
    } else {
        g_array_set_size(search->draft->patches, first);
        search->failures += 1 + search->analysis->conflicts->len / CONFLICTS_PER_TRIAL;
    }
    return works;
}

static void order_one(Search *search, Conflict *conflict) {
    uint32_t affected = 0, gpus = search->goal->gpus, first = search->draft->patches->len;
    for (uint32_t rank = 0; rank < gpus; rank++)
        affected += conflict->ranks[rank];
    for (Scope scope = 0; scope < SCOPE_COUNT; scope++) {
        bool tried = scope == SCOPE_ONE
                         ? affected == 1
                         : scope == SCOPE_AFFECTED && affected == gpus && scope_applies(search, SCOPE_ALL);
        g_autoptr(GArray) patches = scope_applies(search, scope) && !tried ? propose(search, conflict, scope) : NULL;
        for (uint32_t i = 0; patches && i < patches->len; i++) {
            g_array_append_val(search->draft->patches, g_array_index(patches, Patch, i));
            if (accept(search, first, &conflict, 1, scope == SCOPE_ONE))
                return;
        }
    }
    search->firmly_stuck += conflict->firm;
    g_hash_table_add(search->stuck, g_memdup2(conflict, sizeof *conflict));
}

static void order_batch(Search *search, Conflict **conflicts, uint32_t count) {
    uint32_t left = 0, first = search->draft->patches->len;
    for (uint32_t i = 0; i < count && !gives_up(search); i++)
        if (g_hash_table_contains(search->analysis->index, conflicts[i]))
            conflicts[left++] = conflicts[i];
    if (left == 1)
        order_one(search, conflicts[0]);
    if (left <= 1)
        return;
    for (uint32_t i = 0; i < left; i++) {
        g_autoptr(GArray) patches =
            propose(search, conflicts[i], scope_applies(search, SCOPE_ALL) ? SCOPE_ALL : SCOPE_AFFECTED);
        g_array_append_vals(search->draft->patches, patches->data, 1);
    }
    if (!accept(search, first, conflicts, left, false)) {
        order_batch(search, conflicts, left / 2);
        order_batch(search, conflicts + left / 2, left - left / 2);
    }
}

// The earliest wait first, and for one wait the latest source: those edges make the most others needless.
static int compare_conflicts(const void *a, const void *b) {
    const Conflict *left = *(Conflict *const *)a, *right = *(Conflict *const *)b;
    int order = compare_numbers(&end_call(&left->to)->line, &end_call(&right->to)->line);
    order = order ? order : compare_numbers(&left->to.op->line, &right->to.op->line);
    return order ? order : compare_numbers(&end_call(&right->from)->line, &end_call(&left->from)->line);
}

static bool same_queue(const ConflictSide *a, const ConflictSide *b) {
    const Op *left = end_call(a), *right = end_call(b);
    return a->on_host == b->on_host && a->gpu_shift == b->gpu_shift &&
           (a->on_host ? left->thread == right->thread : left->stream == right->stream);
}

// Whether an edge for `chosen`, which waits no later, is likely to order `other` too.
static bool covers(const Conflict *chosen, const Conflict *other) {
    const Op *source = end_call(&chosen->from), *other_source = end_call(&other->from);
    return chosen->shift == other->shift && chosen->ranks[other->rank] && source->line >= other_source->line &&
           same_queue(&chosen->from, &other->from) && same_queue(&chosen->to, &other->to) &&
           chosen->to.op->kind != OP_FREE &&
           (source->line < end_call(&chosen->to)->line || other_source->line >= end_call(&other->to)->line);
}

// Returns false if there is nothing left to try.
static bool take_round(Search *search) {
    g_autoptr(GPtrArray) all = g_ptr_array_ref(search->analysis->conflicts);
    g_autoptr(GPtrArray) batch = g_ptr_array_new();
    g_ptr_array_sort(all, compare_conflicts);
    g_autofree uint32_t *edges = g_new0(uint32_t, search->draft->original->lines->len); // by the line of their source
    search->edges_per_source = CLAMP(search->edges_per_source, 1, UINT32_MAX) * EDGES_PER_SOURCE;
    for (uint32_t i = 0; i < all->len; i++) {
        bool waits = g_hash_table_contains(search->stuck, all->pdata[i]);
        for (uint32_t k = batch->len; !waits && k-- && batch->len - k <= LATEST_COVERS;)
            waits = covers(batch->pdata[k], all->pdata[i]);
        if (!waits && edges[end_call(&((Conflict *)all->pdata[i])->from)->line]++ < search->edges_per_source)
            g_ptr_array_add(batch, all->pdata[i]);
    }
    order_batch(search, (Conflict **)batch->pdata, batch->len);
    return batch->len && !gives_up(search);
}

static void list_stuck(const DraftAnalysis *analysis, GHashTable *unordered, GArray *stuck) {
    for (uint32_t i = 0; i < analysis->conflicts->len; i++) {
        Conflict conflict = *(const Conflict *)analysis->conflicts->pdata[i];
        conflict.ranks = NULL;
        if (conflict.firm && g_hash_table_contains(unordered, &conflict))
            g_array_append_val(stuck, conflict);
    }
}

// Where it fails, it leaves the draft as it was.
static bool meet(Draft *draft, Goal *goal, Style style, GArray *stuck) {
    g_autoptr(GHashTable) unordered = g_hash_table_new_full(conflict_hash, conflict_equal, g_free, NULL);
    Search search = {draft, goal, style, analyse_draft(draft, goal->gpus, NULL), .stuck = unordered};
    uint32_t first = draft->patches->len, rounds = 0;
    bool sound = keeps_data(search.analysis, goal);
    while (sound && rounds++ < MOST_ROUNDS && take_round(&search))
        continue;
    g_autoptr(DraftAnalysis) analysis = search.analysis;
    goal->met = sound && analysis->verdict != SKEW_FAULTY;
    if (goal->met) {
        goal->clean = analysis->verdict == SKEW_CLEAN;
        goal->conflicts = analysis->conflicts->len;
    } else {
        g_array_set_size(draft->patches, first);
    }
    if (sound && stuck)
        list_stuck(analysis, unordered, stuck);
    return goal->met;
}

bool repair_holds(const Draft *draft, const Goals *goals, uint32_t drained) {
    for (const Goal *goal = goals->all; goal < goals->all + goals->count; goal++) {
        g_autoptr(DraftAnalysis) analysis = goal->met ? analyse_draft(draft, goal->gpus, NULL) : NULL;
        if (goal->met && (!keeps_data(analysis, goal) || analysis->conflicts->len > goal->conflicts ||
                          analysis->unsafe_frees > goal->unsafe_frees ||
                          (goal->clean ? analysis->verdict != SKEW_CLEAN : analysis->verdict == SKEW_FAULTY) ||
                          (goal == goals->all && analysis->drained < drained)))
            return false;
    }
    return true;
}

void minimize(const Minimizer *minimizer, const uint32_t *items, uint32_t count) {
    for (uint32_t done = 0, size = minimizer->hopeful ? count : 1, streak = 0; done < count;) {
        size = MIN(size, count - done);
        for (uint32_t i = done; i < done + size; i++)
            minimizer->set(minimizer->context, items[i], true);
        bool holds = minimizer->holds(minimizer->context);
        for (uint32_t i = done; !holds && i < done + size; i++)
            minimizer->set(minimizer->context, items[i], false);
        done += holds || size == 1 ? size : 0;
        streak = holds ? streak + 1 : 0;
        size = !holds ? MAX(size / 2, 1) : streak > 2 ? 2 * size : size;
    }
}

typedef struct {
    Draft *draft;
    const Goals *goals;
} Shedding;

static void set_off(void *context, uint32_t patch, bool off) {
    draft_patch(((Shedding *)context)->draft, patch)->off = off;
}

static bool still_holds(void *context) {
    return repair_holds(((Shedding *)context)->draft, ((Shedding *)context)->goals, 0);
}

static const Goal *widest_met(const Goals *goals) {
    return &goals->all[goals->all[goals->widest].met ? goals->widest : 0];
}

// Takes out the patches together, and strikes from the list those whose own conflict then comes back.
static void strike_needed(Shedding *shedding, GArray *patches) {
    const Goals *goals = shedding->goals;
    for (uint32_t i = 0; i < patches->len; i++)
        set_off(shedding, g_array_index(patches, uint32_t, i), true);
    g_autoptr(DraftAnalysis) analysis = analyse_draft(shedding->draft, widest_met(goals)->gpus, NULL);
    for (uint32_t i = patches->len; i--;) {
        Patch *patch = draft_patch(shedding->draft, g_array_index(patches, uint32_t, i));
        patch->off = false;
        if (analysis && g_hash_table_contains(analysis->index, &patch->cause))
            g_array_remove_index(patches, i);
    }
}

// Patches far apart seldom stand in for each other, so one analysis judges many.
static void turn_off_needless(Draft *draft, const Goals *goals, uint32_t first) {
    Shedding shedding = {draft, goals};
    uint32_t end = draft->patches->len;
    for (uint32_t i = first; i < end; i++)
        draft_patch(draft, i)->off = false;
    for (uint32_t phase = end - first > 1 ? MIN(end - first, SHED_STRIDE) : 0; phase--;) {
        g_autoptr(GArray) patches = g_array_new(false, false, sizeof(uint32_t));
        for (uint32_t i = first + phase; i < end; i += SHED_STRIDE)
            g_array_append_val(patches, i);
        if (patches->len > 1)
            strike_needed(&shedding, patches);
        minimize(&(Minimizer){set_off, still_holds, &shedding, true}, (const uint32_t *)patches->data, patches->len);
    }
}

// What is needless at the widest count is so at the others, nearly always.
void repair_shed(Draft *draft, const Goals *goals, uint32_t first) {
    Goals widest = {.all = {*widest_met(goals)}, .count = 1};
    turn_off_needless(draft, &widest, first);
    if (goals->count > 1 && !repair_holds(draft, goals, 0))
        turn_off_needless(draft, goals, first);
    uint32_t kept = first;
    for (uint32_t i = first; i < draft->patches->len; i++)
        if (!draft_patch(draft, i)->off)
            *draft_patch(draft, kept++) = *draft_patch(draft, i);
    g_array_set_size(draft->patches, kept);
}

// Meets one more goal, unless its edges would spoil another.
static bool meet_also(Draft *draft, Goals *goals, uint32_t index, Style style) {
    uint32_t first = draft->patches->len;
    Goal goal = goals->all[index];
    if (meet(draft, &goal, style, NULL) && (draft->patches->len == first || repair_holds(draft, goals, 0)))
        goals->all[index] = goal;
    else
        g_array_set_size(draft->patches, first);
    return goals->all[index].met;
}

// It begins at the widest count, where "+1" and "-1" can be told apart.
bool repair(Draft *draft, Goals *goals, Style style, GArray *stuck) {
    uint32_t first = draft->patches->len;
    for (uint32_t i = 0; i < goals->count; i++)
        goals->all[i].met = false;
    if (!goals->widest || !meet_also(draft, goals, goals->widest, style) || !meet_also(draft, goals, 0, style)) {
        g_array_set_size(draft->patches, first);
        goals->all[goals->widest].met = false;
        if (!meet(draft, &goals->all[0], style, stuck))
            return false;
    }
    for (uint32_t i = 1; i < goals->count; i++)
        if (!goals->all[i].met)
            meet_also(draft, goals, i, style);
    return true;
}
