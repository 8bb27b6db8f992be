#include "sim/engine/unfold.h"

#include "sim/check/folded_findings.h"

#define NO_LINK UINT32_MAX

// Gives the links of the timeline's nodes, and of the spine, the loads of those that stood for them.
static void unfold_loads(Timeline *timeline, const Topology *topology, const uint32_t *kept_link) {
    uint32_t links = topology_link_count(topology);
    g_autofree bool *shown = g_new0(bool, topology_nodes(topology));
    for (uint32_t i = 0; i < timeline->ranks->len; i++)
        shown[topology_node(topology, g_array_index(timeline->ranks, uint32_t, i))] = true;
    g_autofree uint32_t *first = g_new(uint32_t, links), *next = g_new(uint32_t, links);
    for (uint32_t link = 0; link < links; link++)
        first[link] = next[link] = NO_LINK;
    for (uint32_t link = links; link--;) {
        uint32_t node = link_node(topology, link);
        if (node < topology_nodes(topology) && !shown[node])
            continue;
        next[link] = first[kept_link[link]];
        first[kept_link[link]] = link;
    }
    g_autoptr(GArray) folded = timeline->loads;
    timeline->loads = g_array_new(false, false, sizeof(LinkLoad));
    for (uint32_t i = 0; i < folded->len; i++) {
        LinkLoad load = g_array_index(folded, LinkLoad, i);
        if (timeline->loads->len >= MOST_LINK_LOADS) {
            timeline->loads_cut = MIN(timeline->loads_cut, load.start);
            continue;
        }
        for (load.link = first[load.link]; load.link != NO_LINK; load.link = next[load.link])
            g_array_append_val(timeline->loads, load);
    }
}

// Each buffer that is damaged on a kept GPU is so on all of its class.
static void unfold_damage(Outcome *outcome, const Fold *fold) {
    uint32_t gpus = outcome->gpus->len;
    g_autofree uint32_t *first = g_new0(uint32_t, fold->rank_classes), *next = g_new(uint32_t, gpus); // GPUs, plus 1
    for (uint32_t gpu = gpus; gpu--;) {
        next[gpu] = first[fold->classes[gpu]];
        first[fold->classes[gpu]] = gpu + 1;
    }
    g_autoptr(GArray) folded = outcome->damage;
    outcome->damage = g_array_new(false, false, sizeof(Damage));
    for (uint32_t i = 0; i < folded->len; i++) {
        Damage damage = g_array_index(folded, Damage, i);
        for (uint32_t number = first[fold->classes[damage.gpu]]; number; number = next[number - 1])
            g_array_append_vals(outcome->damage, &(Damage){damage.buffer, number - 1}, 1);
    }
}

static void unfold_sites(Site *const *sites, size_t count, const Fold *fold) {
    for (size_t i = 0; i < count; i++)
        unfold_site(sites[i], fold);
}

static void unfold_races(Outcome *outcome, const Fold *fold) {
    for (uint32_t i = 0; i < outcome->summary.incidents_kept; i++) {
        Incident *incident = &outcome->summary.incidents[i];
        unfold_sites((Site *[]){&incident->op, &incident->seen, &incident->meant}, 3, fold);
    }
    for (uint32_t i = 0; i < outcome->margins->len; i++) {
        Margin *margin = &g_array_index(outcome->margins, Margin, i);
        unfold_sites(
            (Site *[]){&margin->closest.earlier, &margin->closest.later, &margin->last.earlier, &margin->last.later}, 4,
            fold);
    }
    if (outcome->damage->len)
        unfold_damage(outcome, fold);
}

void unfold_outcome(Outcome *outcome, const Fold *fold, const Topology *topology, const uint32_t *kept_link) {
    SkewGpuTime *gpus = (SkewGpuTime *)outcome->gpus->data;
    for (uint32_t gpu = 0; gpu < outcome->gpus->len; gpu++)
        gpus[gpu] = gpus[fold_kept_for(fold, gpu)];
    LinkUse *links = (LinkUse *)outcome->links->data;
    for (uint32_t link = 0; link < outcome->links->len; link++)
        links[link] = links[kept_link[link]];
    for (uint32_t i = 0; i < outcome->path->len; i++) {
        PathSegment *segment = &g_array_index(outcome->path, PathSegment, i);
        segment->op = g_array_index(fold->ops, FoldedOp, segment->op).op;
    }
    for (uint32_t i = 0; i < outcome->timeline.spans->len; i++)
        unfold_site(&g_array_index(outcome->timeline.spans, TimeSpan, i).site, fold);
    unfold_races(outcome, fold);
    if (outcome->timeline.loads->len)
        unfold_loads(&outcome->timeline, topology, kept_link);
}
