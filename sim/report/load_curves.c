#include "sim/report/load_curves.h"

// A transfer begins or ends.
typedef struct {
    Picos time;
    double bytes_per_s; // negative at its end
} Change;

typedef struct {
    uint32_t link;
    double capacity;
    GArray *changes;
} Group;

static int compare_changes(const void *a, const void *b) {
    Picos left = ((const Change *)a)->time, right = ((const Change *)b)->time;
    return (left > right) - (left < right);
}

static bool *drawn_nodes(const TimelineView *view) {
    const Topology *topology = &view->run->topology;
    bool *nodes = g_new0(bool, topology_nodes(topology));
    for (uint32_t gpu = 0; gpu < topology->gpus; gpu++)
        nodes[topology_node(topology, gpu)] |= view->drawn[gpu];
    return nodes;
}

// Fills `groups`, by link or by kind, and returns how many changes they have.
static uint64_t gather_changes(const TimelineView *view, bool by_kind, Group *groups) {
    const Topology *topology = &view->run->topology;
    g_autofree bool *nodes = drawn_nodes(view), *counted = g_new0(bool, topology_link_count(topology));
    uint64_t count = 0;
    for (uint32_t i = 0; i < view->timeline->loads->len; i++) {
        const LinkLoad *load = &g_array_index(view->timeline->loads, LinkLoad, i);
        uint32_t node = link_node(topology, load->link);
        if ((node < topology_nodes(topology) && !nodes[node]) || load->end <= load->start || !(load->bytes > 0))
            continue;
        Group *group = &groups[by_kind ? link_kind(topology, load->link) : load->link];
        if (!group->changes)
            *group = (Group){.link = load->link, .changes = g_array_new(false, false, sizeof(Change))};
        if (!counted[load->link])
            group->capacity += link_bytes_per_s(topology, load->link);
        counted[load->link] = true;
        double rate = load->bytes / picos_to_us(load->end - load->start) * 1e6;
        g_array_append_vals(group->changes, (Change[]){{load->start, rate}, {load->end, -rate}}, 2);
        count += 2;
    }
    return count;
}

// A step ends once it is `grain` long, and also before a steady stretch of that length, which so stays exact.
static GArray *integrate(GArray *sorted, Picos grain) {
    GArray *steps = g_array_new(false, false, sizeof(LoadStep));
    const Change *changes = (const Change *)sorted->data;
    Picos began = changes[0].time;
    double rate = 0, area = 0;
    int64_t transfers = 0;
    for (uint32_t i = 0; i + 1 < sorted->len; i++) {
        transfers += changes[i].bytes_per_s > 0 ? 1 : -1;
        rate = transfers ? rate + changes[i].bytes_per_s : 0; // so that rounding leaves nothing behind
        Picos until = changes[i + 1].time;
        area += rate * (double)(until - changes[i].time);
        if (until > began && (i + 2 == sorted->len || until - began >= grain || changes[i + 2].time - until >= grain)) {
            g_array_append_vals(steps, &(LoadStep){began, MAX(area, 0) / (double)(until - began)}, 1);
            began = until;
            area = 0;
        }
    }
    g_array_append_vals(steps, &(LoadStep){began, 0}, 1);
    return steps;
}

static void curve_clear(void *curve) {
    g_array_unref(((LoadCurve *)curve)->steps);
}

GArray *load_curves(const TimelineView *view, bool by_kind, uint32_t most_steps) {
    uint32_t count = by_kind ? LINK_KINDS : topology_link_count(&view->run->topology), used = 0;
    g_autofree Group *groups = g_new0(Group, count);
    uint64_t changes = gather_changes(view, by_kind, groups);
    for (uint32_t i = 0; i < count; i++)
        used += groups[i].changes != NULL;
    Picos grain = changes > most_steps ? picos_round(2.0 * (double)view->end * used / most_steps) : 0;
    GArray *curves = g_array_new(false, false, sizeof(LoadCurve));
    g_array_set_clear_func(curves, curve_clear);
    for (Group *group = groups; group < groups + count; group++) {
        if (!group->changes)
            continue;
        g_array_sort(group->changes, compare_changes);
        g_array_append_vals(curves, &(LoadCurve){group->link, group->capacity, integrate(group->changes, grain)}, 1);
        g_array_unref(group->changes);
    }
    return curves;
}
