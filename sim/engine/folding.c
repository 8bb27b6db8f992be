#include "sim/engine/folding.h"

#include "sim/check/folded_findings.h"
#include "sim/engine/tracker.h"
#include "sim/engine/unfold.h"

#include <string.h>

// After so many runs that did not hold, every transfer is taken to meet others, which always holds.
enum { MOST_GUESSES = 3 };

typedef struct {
    const Simulation *simulation;
    const Fold *by_program;
    Images images;
    uint32_t vertex_count, link_count;
    uint64_t *colours; // by vertex of the symmetry, and then by link
    GArray *arcs;      // those of the symmetry, and from each connection to the links on which it meets others
    bool *contended;   // by demand

    // Of the present run.
    Fold *refined; // NULL if it is `by_program`
    Folding folding;
    GArray *demands;     // uint32_t, by folded pattern
    uint32_t *kept_link; // by link: the one that stands for it
} Search;

static bool is_foldable(const Simulation *simulation) {
    const SkewCheck *check = simulation->check;
    const Fold *fold = check->fold;
    bool needs_clocks = check->plan->watchers.count > 0;
    return fold && simulation->jitter == 0 && !simulation->one_thread && !simulation->by_step && !simulation->anchor &&
           !simulation->watch_all && !(simulation->probes && simulation->probes->len) && !simulation->focus &&
           (check->found_in_fold || (!check->findings->len && !tracker_is_needed(check))) &&
           findings_gravest(check->all, false) >= FINDING_RACE &&
           (!needs_clocks || (fold->keeps_order && !check->exact_homes)) &&
           (!simulation->timeline || 2 * check->plan->op_count > MOST_SPANS);
}

// A delay on a line of every rank sets the scripts that have the line apart, from the others and from each other.
static void colour_by_delays(Search *search, const SkewDelays *delays) {
    const Symmetry *symmetry = search->by_program->symmetry;
    const Plan *plan = symmetry->plan;
    for (uint32_t i = 0; i < delays->delays->len; i++) {
        const Delay *delay = &g_array_index(delays->delays, Delay, i);
        if (delay->rank != EVERY) {
            search->colours[delay->rank] = colour_with(search->colours[delay->rank], i);
            continue;
        }
        for (uint32_t index = 0; index < plan->program->ops->len; index++) {
            const Op *op = program_op(plan->program, index);
            for (uint32_t member = 0; op->line == delay->line && member < plan_set_size(plan, op->ranks); member++) {
                uint32_t rank = plan_set_rank(plan, op->ranks, member);
                search->colours[rank] =
                    colour_with(search->colours[rank], id_pair(symmetry->scripts.of_rank[rank] + 1, i));
            }
        }
    }
}

static uint64_t colour_of_link(const Topology *topology, uint32_t link) {
    return colour_with_real(link_kind(topology, link), link_share(topology, link));
}

static bool search_init(Search *search, const Simulation *simulation) {
    const Symmetry *symmetry = simulation->check->fold->symmetry;
    const Topology *topology = simulation->topology;
    *search = (Search){.simulation = simulation,
                       .by_program = simulation->check->fold,
                       .vertex_count = symmetry->vertex_count,
                       .link_count = topology_link_count(topology),
                       .arcs = g_array_copy(symmetry->arcs),
                       .demands = g_array_new(false, false, sizeof(uint32_t))};
    search->folding = (Folding){NULL, &search->images, g_ptr_array_new_with_free_func((GDestroyNotify)pattern_free)};
    search->kept_link = g_new(uint32_t, search->link_count);
    search->colours = g_new(uint64_t, search->vertex_count + search->link_count);
    memcpy(search->colours, symmetry->colours, search->vertex_count * sizeof(uint64_t));
    for (uint32_t link = 0; link < search->link_count; link++)
        search->colours[search->vertex_count + link] = colour_of_link(topology, link);
    if (topology->system->slow.scale != 1)
        search->colours[(uint32_t)topology->system->slow.gpu]++;
    if (simulation->check->findings->len)
        colour_by_lines(symmetry->plan, search->colours);
    if (simulation->delays)
        colour_by_delays(search, delays_given(simulation->delays));
    bool found = images_init(&search->images, search->by_program, topology, search->colours);
    search->contended = g_new0(bool, search->images.demand_count);
    return found;
}

static void search_clear(Search *search) {
    fold_free(search->refined);
    images_clear(&search->images);
    g_ptr_array_unref(search->folding.patterns);
    g_array_unref(search->demands);
    g_array_unref(search->arcs);
    g_free(search->colours);
    g_free(search->contended);
    g_free(search->kept_link);
}

static const ImageTransfer *transfer_at(const Search *search, uint32_t index) {
    return &g_array_index(search->images.transfers, ImageTransfer, index);
}

// Returns the number of classes of ranks and connections, or 0 if they cannot be found.
static uint32_t refine(Search *search, bool with_links) {
    return colours_refine(search->colours, search->vertex_count + (with_links ? search->link_count : 0), search->arcs)
               ? colours_number(search->colours, search->vertex_count, NULL)
               : 0;
}

// Links are alike if each class of connections loads them alike.
static void fold_links(Search *search) {
    const uint32_t *classes = search->folding.fold->classes;
    g_autofree uint64_t *colours =
        g_memdup2(search->colours + search->vertex_count, search->link_count * sizeof(uint64_t));
    for (uint32_t i = 0; i < search->images.transfers->len; i++) {
        const ImageTransfer *transfer = transfer_at(search, i);
        for (uint32_t at = 0; at < transfer->pattern->loads->len; at++) {
            const Load *load = pattern_at(transfer->pattern, at);
            colours[load->link] +=
                colour_with_real(id_pair(classes[transfer->vertex], transfer->demand), load->payload);
        }
    }
    g_autofree uint32_t *firsts = g_new(uint32_t, colours_number(colours, search->link_count, search->kept_link));
    for (uint32_t link = 0, count = 0; link < search->link_count; link++) {
        if (search->kept_link[link] == count)
            firsts[count++] = link;
        search->kept_link[link] = firsts[search->kept_link[link]];
    }
}

static void fold_patterns(Search *search) {
    IdMap folded = {0}; // by class and demand
    g_ptr_array_set_size(search->folding.patterns, 0);
    g_array_set_size(search->demands, 0);
    for (uint32_t i = 0; i < search->images.transfers->len; i++) {
        const ImageTransfer *transfer = transfer_at(search, i);
        uint64_t key = id_pair(search->folding.fold->classes[transfer->vertex], transfer->demand);
        Pattern *pattern = idmap_get(&folded, key);
        if (!pattern) {
            idmap_put(&folded, key, pattern = pattern_new_folded(transfer->pattern));
            g_ptr_array_add(search->folding.patterns, pattern);
            g_array_append_val(search->demands, transfer->demand);
        }
        pattern_add_image(pattern, transfer->pattern, search->kept_link);
    }
    idmap_clear(&folded, NULL);
}

// Folds by the present colours, of which ranks and connections have `classes`.
static bool fold_again(Search *search, uint32_t classes) {
    g_clear_pointer(&search->refined, fold_free);
    if (classes != search->by_program->class_count &&
        !(classes && (search->refined = fold_refined(search->by_program, search->colours))))
        return false;
    search->folding.fold = search->refined ? search->refined : search->by_program;
    fold_links(search);
    fold_patterns(search);
    return true;
}

// Ties the transfers that have now met others, or all, to their links. Returns whether there are any.
static bool note_contention(Search *search, const GArray *met, bool all) {
    g_autofree bool *fresh = g_new0(bool, search->images.demand_count);
    for (uint32_t i = 0; i < met->len; i++) {
        uint32_t demand = g_array_index(search->demands, uint32_t, i);
        fresh[demand] |= (all || g_array_index(met, bool, i)) && !search->contended[demand];
        search->contended[demand] |= fresh[demand];
    }
    uint32_t arcs = search->arcs->len;
    for (uint32_t i = 0; i < search->images.transfers->len; i++) {
        const ImageTransfer *transfer = transfer_at(search, i);
        if (!fresh[transfer->demand])
            continue;
        uint32_t first = search->arcs->len, count = transfer->pattern->loads->len;
        g_array_set_size(search->arcs, first + count);
        for (uint32_t at = 0; at < count; at++) {
            const Load *load = pattern_at(transfer->pattern, at);
            g_array_index(search->arcs, Arc, first + at) = (Arc){transfer->vertex, search->vertex_count + load->link,
                                                                 colour_with_real(transfer->demand, load->payload)};
        }
    }
    return search->arcs->len > arcs;
}

// Sets `held` if a folded run gave the outcome. Otherwise that is left empty.
static bool search_on(Search *search, Simulator *simulator, Outcome *outcome, bool *held, GError **error) {
    Simulation simulation = *search->simulation;
    simulation.folding = &search->folding;
    uint32_t classes = refine(search, false);
    for (int guess = 1; fold_again(search, classes); guess++) {
        if (!simulator(&simulation, outcome, error))
            return false;
        uint32_t before = classes;
        if (note_contention(search, outcome->met, false))
            classes = refine(search, true);
        if (classes == before) {
            unfold_outcome(outcome, search->folding.fold, simulation.topology, search->kept_link);
            return *held = true;
        }
        if (classes && guess == MOST_GUESSES && note_contention(search, outcome->met, true))
            classes = refine(search, true);
        outcome_clear(outcome);
        outcome_init(outcome);
    }
    return true;
}

bool folding_simulate(const Simulation *simulation, Simulator *simulator, Outcome *outcome, GError **error) {
    bool ran = true, held = false;
    if (is_foldable(simulation)) {
        Search search;
        ran = !search_init(&search, simulation) || search_on(&search, simulator, outcome, &held, error);
        search_clear(&search);
    }
    return ran && (held || simulator(simulation, outcome, error));
}
