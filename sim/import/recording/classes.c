#include "sim/import/recording/classes.h"

#include "sim/import/recording/behaviours.h"

#include <string.h>

enum { MOST_EXPLAINING_PLACES = 16 };

typedef struct {
    uint8_t *bits; // of its traits
    GArray *ranks; // uint32_t, ascending; so are a stratum's
    GArray *ran;   // those of them that did
} Cell;

typedef struct {
    GArray *ranks;
    GPtrArray *cells, *runs, *behaviours;
    IdMap cells_by_traits;
    bool by_communication, settled;
} Stratum;

typedef struct {
    const Cell *cell;
    RankTrace *run;             // or NULL
    const Behaviour *behaviour; // NULL while it is not known
} RankState;

typedef struct {
    Traits traits;
    RankState *ranks;
    GPtrArray *strata;
    bool exchanges;
    WorldClasses *result;
} Sorter;

static uint32_t rank_at(const GArray *ranks, uint32_t index) {
    return g_array_index(ranks, uint32_t, index);
}

static GArray *rank_array_new(void) {
    return g_array_new(false, false, sizeof(uint32_t));
}

static void cell_free(void *data) {
    Cell *cell = data;
    g_free(cell->bits);
    g_array_unref(cell->ranks);
    g_array_unref(cell->ran);
    g_free(cell);
}

static void stratum_free(void *data) {
    Stratum *stratum = data;
    g_array_unref(stratum->ranks);
    g_ptr_array_unref(stratum->cells);
    g_ptr_array_unref(stratum->runs);
    g_clear_pointer(&stratum->behaviours, g_ptr_array_unref);
    idmap_clear(&stratum->cells_by_traits, NULL);
    g_free(stratum);
}

static void make_strata(Sorter *sorter) {
    IdMap strata = {0};
    g_autofree uint8_t *bits = g_malloc(traits_count(&sorter->traits));
    g_ptr_array_set_size(sorter->strata, 0);
    for (uint32_t rank = 0; rank < sorter->traits.size; rank++) {
        Stratum *stratum = idmap_ensure(&strata, traits_stratum(&sorter->traits, rank), sizeof *stratum);
        if (!stratum->ranks) {
            *stratum =
                (Stratum){rank_array_new(), g_ptr_array_new_with_free_func(cell_free), .runs = g_ptr_array_new()};
            g_ptr_array_add(sorter->strata, stratum);
        }
        Cell *cell = idmap_ensure(&stratum->cells_by_traits, traits_of(&sorter->traits, rank, bits), sizeof *cell);
        if (!cell->ranks) {
            *cell = (Cell){g_memdup2(bits, traits_count(&sorter->traits)), rank_array_new(), rank_array_new()};
            g_ptr_array_add(stratum->cells, cell);
        }
        g_array_append_val(stratum->ranks, rank);
        g_array_append_val(cell->ranks, rank);
        sorter->ranks[rank] = (RankState){cell, sorter->ranks[rank].run, NULL};
        if (sorter->ranks[rank].run) {
            g_array_append_val(cell->ran, rank);
            g_ptr_array_add(stratum->runs, sorter->ranks[rank].run);
        }
    }
    idmap_clear(&strata, NULL);
}

static void set_behaviours(Sorter *sorter, Stratum *stratum, bool by_communication) {
    g_clear_pointer(&stratum->behaviours, g_ptr_array_unref);
    stratum->behaviours = behaviours_of(stratum->runs, stratum->by_communication = by_communication);
    for (uint32_t i = 0; i < stratum->behaviours->len; i++) {
        const Behaviour *behaviour = stratum->behaviours->pdata[i];
        for (uint32_t run = 0; run < behaviour->runs->len; run++)
            sorter->ranks[((RankTrace *)behaviour->runs->pdata[run])->rank].behaviour = behaviour;
    }
}

// Counts the pairs of ranks that ran differently in one cell. With an axis, it counts only those at one place of it.
static uint32_t count_conflicts(const Sorter *sorter, const Stratum *stratum, const WorldAxis *axis) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < stratum->runs->len; i++) {
        uint32_t rank = ((RankTrace *)stratum->runs->pdata[i])->rank;
        const GArray *ran = sorter->ranks[rank].cell->ran;
        for (uint32_t j = 0; rank_at(ran, j) < rank; j++)
            count += sorter->ranks[rank].behaviour != sorter->ranks[rank_at(ran, j)].behaviour &&
                     (!axis || world_axis_place(axis, rank) == world_axis_place(axis, rank_at(ran, j)));
    }
    return count;
}

// Returns the smallest axis whose places explain the stratum's conflicts, if it has any.
static WorldAxis *judge_runs(Sorter *sorter, Stratum *stratum) {
    set_behaviours(sorter, stratum, sorter->exchanges);
    uint32_t conflicts = count_conflicts(sorter, stratum, NULL);
    if (conflicts && !stratum->by_communication) {
        set_behaviours(sorter, stratum, true);
        conflicts = count_conflicts(sorter, stratum, NULL);
    }
    WorldAxis *best = NULL;
    for (uint32_t i = 0; conflicts && i < sorter->traits.axes->len; i++) {
        WorldAxis *axis = traits_axis(&sorter->traits, i);
        if (axis->size <= MOST_EXPLAINING_PLACES && (!best || axis->size < best->size) &&
            !count_conflicts(sorter, stratum, axis))
            best = axis;
    }
    return best;
}

static void want(Sorter *sorter, Stratum *stratum, uint32_t rank) {
    GArray *wanted = sorter->result->wanted;
    if (sorter->ranks[rank].run || (wanted->len && rank_at(wanted, wanted->len - 1) == rank))
        return;
    g_array_append_val(wanted, rank);
    stratum->settled = false;
}

static bool covers(const Sorter *sorter, const uint8_t *box, const Cell *cell) {
    for (uint32_t i = 0; i < traits_count(&sorter->traits); i++)
        if (!(box[i] & cell->bits[i]))
            return false;
    return true;
}

// Adds the rank's traits to a box, which is a set of values for each trait, unless it would then cover a rank of
// another behaviour.
static bool widen(const Sorter *sorter, const Stratum *stratum, uint8_t *box, uint32_t rank) {
    uint32_t count = traits_count(&sorter->traits);
    g_autofree uint8_t *wider = g_memdup2(box, count);
    for (uint32_t i = 0; i < count; i++)
        wider[i] |= sorter->ranks[rank].cell->bits[i];
    for (uint32_t i = 0; i < stratum->runs->len; i++) {
        const RankState *other = &sorter->ranks[((RankTrace *)stratum->runs->pdata[i])->rank];
        if (other->behaviour != sorter->ranks[rank].behaviour && covers(sorter, wider, other->cell))
            return false;
    }
    memcpy(box, wider, count);
    return true;
}

// The boxes that the behaviour's ranks span.
static GPtrArray *boxes_of(const Sorter *sorter, const Stratum *stratum, const Behaviour *behaviour) {
    GPtrArray *boxes = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t i = 0; i < behaviour->runs->len; i++) {
        uint32_t rank = ((RankTrace *)behaviour->runs->pdata[i])->rank;
        bool taken = false;
        for (uint32_t box = 0; box < boxes->len; box++)
            taken |= widen(sorter, stratum, boxes->pdata[box], rank);
        g_autofree uint8_t *own = g_malloc0(traits_count(&sorter->traits));
        if (!taken && widen(sorter, stratum, own, rank))
            g_ptr_array_add(boxes, g_steal_pointer(&own));
    }
    return boxes;
}

// The one behaviour whose boxes cover the cell, or NULL.
static const Behaviour *infer(const Sorter *sorter, const Stratum *stratum, const Cell *cell) {
    const Behaviour *found = NULL;
    for (uint32_t i = 0; i < stratum->behaviours->len; i++) {
        g_autoptr(GPtrArray) boxes = boxes_of(sorter, stratum, stratum->behaviours->pdata[i]);
        bool covered = false;
        for (uint32_t box = 0; box < boxes->len; box++)
            covered |= covers(sorter, boxes->pdata[box], cell);
        if (covered && found)
            return NULL;
        found = covered ? stratum->behaviours->pdata[i] : found;
    }
    return found;
}

// Wants one of the cell's ranks between two that ran differently. Other cells' ranks tell roughly where the change is.
static void bisect(Sorter *sorter, Stratum *stratum, const Cell *cell, uint32_t low, uint32_t high) {
    uint32_t from = low, to = high, best = low;
    for (uint32_t i = 0; i < stratum->runs->len && to == high; i++) {
        uint32_t rank = ((RankTrace *)stratum->runs->pdata[i])->rank;
        if (rank > low && rank < high && sorter->ranks[rank].behaviour == sorter->ranks[low].behaviour)
            from = rank;
        else if (rank > low && rank < high && sorter->ranks[rank].behaviour == sorter->ranks[high].behaviour)
            to = rank;
    }
    int64_t middle = ((int64_t)from + to) / 2;
    for (uint32_t i = 0; i < cell->ranks->len; i++) {
        uint32_t rank = rank_at(cell->ranks, i);
        if (rank > low && rank < high && (best == low || ABS(rank - middle) < ABS(best - middle)))
            best = rank;
    }
    want(sorter, stratum, best);
}

// A rank gets the behaviour of the cell's ranks that ran on both sides of it.
static void spread(Sorter *sorter, Stratum *stratum, const Cell *cell) {
    for (uint32_t i = 0, next = 0; i < cell->ranks->len; i++) {
        uint32_t rank = rank_at(cell->ranks, i);
        next += next < cell->ran->len && rank_at(cell->ran, next) <= rank;
        uint32_t low = rank_at(cell->ran, next ? next - 1 : 0),
                 high = rank_at(cell->ran, MIN(next, cell->ran->len - 1));
        if (!sorter->ranks[rank].run && sorter->ranks[low].behaviour != sorter->ranks[high].behaviour &&
            stratum->settled)
            bisect(sorter, stratum, cell, low, high);
        sorter->ranks[rank].behaviour = sorter->ranks[low].behaviour;
    }
}

static uint32_t distance(const Sorter *sorter, const Cell *cell, const RankTrace *run) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < traits_count(&sorter->traits); i++)
        count += cell->bits[i] != sorter->ranks[run->rank].cell->bits[i];
    return count;
}

static const RankTrace *nearest_run(const Sorter *sorter, const Cell *cell, const GPtrArray *runs) {
    const RankTrace *best = runs->pdata[0];
    for (uint32_t i = 1; i < runs->len; i++)
        best = distance(sorter, cell, runs->pdata[i]) < distance(sorter, cell, best) ? runs->pdata[i] : best;
    return best;
}

static void want_extremes(Sorter *sorter, Stratum *stratum, const Behaviour *behaviour) {
    uint32_t lowest = UINT32_MAX, highest = 0;
    for (uint32_t i = 0; i < stratum->ranks->len; i++) {
        uint32_t rank = rank_at(stratum->ranks, i);
        if (sorter->ranks[rank].behaviour == behaviour) {
            lowest = MIN(lowest, rank);
            highest = rank;
        }
    }
    want(sorter, stratum, lowest);
    want(sorter, stratum, highest);
}

// Gives every rank a behaviour, which is a guess while the stratum is not settled.
static void label(Sorter *sorter, Stratum *stratum) {
    stratum->settled = true;
    if (!stratum->runs->len) {
        want_extremes(sorter, stratum, NULL);
        return;
    }
    const Cell *farthest = NULL;
    uint32_t farthest_distance = 0;
    for (uint32_t i = 0; i < stratum->cells->len; i++) {
        const Cell *cell = stratum->cells->pdata[i];
        if (cell->ran->len) {
            spread(sorter, stratum, cell);
            continue;
        }
        const Behaviour *behaviour = infer(sorter, stratum, cell);
        const RankTrace *nearest = nearest_run(sorter, cell, stratum->runs);
        if (!behaviour && distance(sorter, cell, nearest) > farthest_distance)
            farthest_distance = distance(sorter, farthest = cell, nearest);
        for (uint32_t member = 0; member < cell->ranks->len; member++)
            sorter->ranks[rank_at(cell->ranks, member)].behaviour =
                behaviour ? behaviour : sorter->ranks[nearest->rank].behaviour;
    }
    if (farthest)
        want(sorter, stratum, rank_at(farthest->ranks, 0));
    bool labelled = stratum->settled;
    for (uint32_t i = 0; labelled && i < stratum->behaviours->len; i++)
        want_extremes(sorter, stratum, stratum->behaviours->pdata[i]);
}

// Whether the rank exchanges data with the world's first or last rank.
static bool exchanges_with_an_end(const Sorter *sorter, uint32_t rank) {
    bool found = false;
    for (uint32_t i = 0; i < sorter->traits.axes->len; i++) {
        const GroupFamily *family = traits_axis(&sorter->traits, i)->family;
        if (!family || !family->exchanges || family->indices[rank] == NO_PLACE)
            continue;
        const uint32_t ends[] = {0, sorter->traits.size - 1};
        for (size_t end = 0; end < G_N_ELEMENTS(ends); end++)
            found |= family->indices[ends[end]] - family_place(family, ends[end]) ==
                         family->indices[rank] - family_place(family, rank) &&
                     family->indices[ends[end]] != NO_PLACE;
    }
    return found;
}

// The sizes of an uneven exchange match only within the group that ran it, so every stratum takes the same group's
// rank.
static const RankTrace *model_of(const Sorter *sorter, const RankState *state) {
    const GPtrArray *runs = state->behaviour->runs;
    if (state->run || !sorter->exchanges)
        return state->run ? state->run : nearest_run(sorter, state->cell, runs);
    for (uint32_t i = 0; i < runs->len; i++)
        if (!exchanges_with_an_end(sorter, ((RankTrace *)runs->pdata[i])->rank))
            return runs->pdata[i];
    return runs->pdata[0];
}

static RankClass *class_new(const RankTrace *model, const Behaviour *behaviour) {
    RankClass *class = g_new(RankClass, 1);
    *class = (RankClass){model, rank_array_new(), g_byte_array_new()};
    for (uint32_t i = 0; i < behaviour->rules->len; i++)
        g_byte_array_append(class->relative, &(uint8_t){(behaviour->rules->data[i] & SAME_DISTANCE) != 0}, 1);
    return class;
}

static void class_free(void *data) {
    RankClass *class = data;
    g_array_unref(class->ranks);
    g_byte_array_unref(class->relative);
    g_free(class);
}

static void make_classes(Sorter *sorter) {
    IdMap classes = {0};
    for (uint32_t rank = 0; rank < sorter->traits.size; rank++) {
        const RankState *state = &sorter->ranks[rank];
        sorter->result->unmodelled += !state->behaviour;
        if (!state->behaviour)
            continue;
        const RankTrace *model = model_of(sorter, state), *first = state->behaviour->runs->pdata[0];
        sorter->result->by_communication |= model->calls != first->calls;
        uint64_t key = id_hash(model->text) + first->rank;
        if (!idmap_get(&classes, key)) {
            idmap_put(&classes, key, class_new(model, state->behaviour));
            g_ptr_array_add(sorter->result->classes, idmap_get(&classes, key));
        }
        g_array_append_val(((RankClass *)idmap_get(&classes, key))->ranks, rank);
    }
    idmap_clear(&classes, NULL);
}

WorldClasses world_classes_find(uint32_t size, uint32_t node_gpus, const WorldFacts *facts, const GPtrArray *runs) {
    WorldClasses result = {g_ptr_array_new_with_free_func(class_free), .wanted = rank_array_new()};
    Sorter sorter = {
        .ranks = g_new0(RankState, size), .strata = g_ptr_array_new_with_free_func(stratum_free), .result = &result};
    traits_init(&sorter.traits, size, node_gpus, facts, runs);
    for (uint32_t i = 0; i < runs->len; i++)
        sorter.ranks[((RankTrace *)runs->pdata[i])->rank].run = runs->pdata[i];
    for (uint32_t i = 0; i < sorter.traits.axes->len; i++) {
        const WorldAxis *axis = traits_axis(&sorter.traits, i);
        sorter.exchanges |= axis->family && axis->family->exchanges;
        result.chained |= axis->chained;
    }
    for (bool again = true; again;) {
        make_strata(&sorter);
        WorldAxis *explaining = NULL;
        for (uint32_t i = 0; i < sorter.strata->len && !explaining; i++)
            explaining = judge_runs(&sorter, sorter.strata->pdata[i]);
        if ((again = explaining))
            explaining->every_place_differs = true;
    }
    for (uint32_t i = 0; i < sorter.strata->len; i++)
        label(&sorter, sorter.strata->pdata[i]);
    make_classes(&sorter);
    g_ptr_array_unref(sorter.strata);
    g_free(sorter.ranks);
    traits_clear(&sorter.traits);
    return result;
}

void world_classes_clear(WorldClasses *classes) {
    g_clear_pointer(&classes->classes, g_ptr_array_unref);
    g_clear_pointer(&classes->wanted, g_array_unref);
}
