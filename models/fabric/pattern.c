#include "models/fabric/pattern.h"

#include <math.h>
#include <string.h>

// Loads that differ only by rounding are one flow.
static const double SAME_LOAD = 1 + 1e-9;

Pattern *pattern_new(uint32_t crowd) {
    Pattern *pattern = g_new(Pattern, 1);
    *pattern = (Pattern){.loads = g_array_new(false, false, sizeof(Load)), .crowd = crowd, .images = 1};
    return pattern;
}

void pattern_free(Pattern *pattern) {
    g_array_unref(pattern->loads);
    g_free(pattern->flows);
    g_free(pattern);
}

void pattern_add(Pattern *pattern, const Route *route, double share) {
    Load loads[LONGEST_ROUTE];
    for (uint32_t i = 0; i < route->count; i++)
        loads[i] = (Load){route->links[i], share};
    g_array_append_vals(pattern->loads, loads, share > 0 ? route->count : 0);
}

// The share of a link's rate that is payload. A bridge loses more, the more GPUs stream through the host at once.
static double efficiency(const Pattern *pattern, const SkewSystem *system, LinkKind kind) {
    if (kind == LINK_BRIDGE)
        return pattern->crowd > 2 ? pow(2.0 / pattern->crowd, system->bridge.crowding) : 1;
    if (kind == LINK_SOCKET)
        return 1;
    return pattern->crowd ? system->links[kind].nccl_efficiency : system->links[kind].copy_efficiency;
}

double pattern_seconds_on(const Pattern *pattern, const Topology *topology, LinkKind kind) {
    const SkewSystem *system = topology->system;
    return pattern->peak[kind] > 0
               ? pattern->peak[kind] / (system->links[kind].gb_per_s * 1e9 * efficiency(pattern, system, kind))
               : 0;
}

double pattern_seconds_per_byte(const Pattern *pattern, const Topology *topology) {
    double seconds = 0;
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++)
        seconds = fmax(seconds, pattern_seconds_on(pattern, topology, kind));
    return seconds;
}

static int by_link(const void *a, const void *b) {
    const Load *left = a, *right = b;
    return (left->link > right->link) - (left->link < right->link);
}

static int by_payload(const void *a, const void *b) {
    const Load *left = a, *right = b;
    return (left->payload > right->payload) - (left->payload < right->payload);
}

// Sums the loads of each link into its first, and returns how many are left. A schedule names a link many times.
static uint32_t sum_by_link(Load *loads, uint32_t count) {
    size_t mask = ((size_t)2 << g_bit_storage(count)) - 1;
    g_autofree uint32_t *slots = g_new0(uint32_t, mask + 1); // an index in `loads`, plus 1
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        size_t at = idmap_home(loads[i].link) & mask;
        while (slots[at] && loads[slots[at] - 1].link != loads[i].link)
            at = (at + 1) & mask;
        if (slots[at]) {
            loads[slots[at] - 1].payload += loads[i].payload;
        } else {
            loads[kept++] = loads[i];
            slots[at] = kept;
        }
    }
    return kept;
}

Pattern *pattern_seal(Pattern *pattern, const Topology *topology) {
    uint32_t count = sum_by_link((Load *)pattern->loads->data, pattern->loads->len);
    if (count < pattern->loads->len) { // which gives the room back
        g_autoptr(GArray) all = pattern->loads;
        pattern->loads = g_array_append_vals(g_array_sized_new(false, false, sizeof(Load), count), all->data, count);
    }
    g_array_sort(pattern->loads, by_link);
    for (uint32_t i = 0; i < count; i++) {
        const Load *load = pattern_at(pattern, i);
        double *peak = &pattern->peak[link_kind(topology, load->link)];
        *peak = fmax(*peak, load->payload / link_share(topology, load->link));
    }
    return pattern;
}

Pattern *pattern_of_copy(IdMap *copies, const Topology *topology, Location from, Location to) {
    uint64_t key = id_pair(from.gpu << 1 | from.on_host, to.gpu << 1 | to.on_host);
    Pattern *pattern = idmap_get(copies, key);
    if (!pattern) {
        Route route = topology_route(topology, from, to);
        pattern = pattern_new(0);
        pattern_add(pattern, &route, 1);
        idmap_put(copies, key, pattern_seal(pattern, topology));
    }
    return pattern;
}

Pattern *pattern_new_folded(const Pattern *image) {
    Pattern *folded = pattern_new(image->crowd);
    memcpy(folded->peak, image->peak, sizeof folded->peak);
    folded->images = 0;
    return folded;
}

void pattern_add_image(Pattern *folded, Pattern *image, const uint32_t *kept_link) {
    image->folded = folded;
    folded->images++;
    for (uint32_t i = 0; i < image->loads->len; i++)
        if (kept_link[pattern_at(image, i)->link] == pattern_at(image, i)->link)
            g_array_append_vals(folded->loads, pattern_at(image, i), 1);
}

void pattern_make_flows(Pattern *pattern, const Topology *topology) {
    uint32_t count = pattern->loads->len, flows = 1;
    g_autofree Load *wires = g_memdup2(pattern->loads->data, count * sizeof(Load));
    for (uint32_t i = 0; i < count; i++)
        wires[i].payload /= efficiency(pattern, topology->system, link_kind(topology, wires[i].link));
    qsort(wires, count, sizeof *wires, by_payload);
    for (uint32_t i = 1; i < count; i++)
        flows += wires[i].payload > wires[i - 1].payload * SAME_LOAD;
    pattern->flows = g_malloc(flows * sizeof(PatternFlow) + count * sizeof(uint32_t));
    uint32_t *links = (uint32_t *)(pattern->flows + flows);
    for (uint32_t i = 0; i < count; i++) {
        if (!i || wires[i].payload > wires[i - 1].payload * SAME_LOAD)
            pattern->flows[pattern->flow_count++] = (PatternFlow){wires[i].payload, 0, links + i};
        pattern->flows[pattern->flow_count - 1].count++;
        links[i] = wires[i].link;
    }
}

LinkKind pattern_slowest(const Pattern *pattern, const Topology *topology) {
    LinkKind slowest = LINK_KINDS;
    double most = 0;
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++) {
        double seconds = pattern_seconds_on(pattern, topology, kind);
        slowest = seconds > most ? kind : slowest;
        most = MAX(most, seconds);
    }
    return slowest;
}

double pattern_copy_us(const Topology *topology, Location from, Location to, double bytes) {
    Route route = topology_route(topology, from, to);
    Pattern *pattern = pattern_new(0);
    pattern_add(pattern, &route, 1);
    double us = bytes * pattern_seconds_per_byte(pattern_seal(pattern, topology), topology) * 1e6;
    pattern_free(pattern);
    return route.count ? us + topology->system->comm.copy_setup_us + route_latency_us(topology, &route) : 0;
}
