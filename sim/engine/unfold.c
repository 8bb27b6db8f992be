#include "sim/engine/unfold.h"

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
    for (uint32_t i = 0; i < outcome->timeline.spans->len; i++) {
        Site *site = &g_array_index(outcome->timeline.spans, TimeSpan, i).site;
        site->op = fold_whole_op(fold, site->op);
    }
    if (outcome->timeline.loads->len)
        unfold_loads(&outcome->timeline, topology, kept_link);
}
