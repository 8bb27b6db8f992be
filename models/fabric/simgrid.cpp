// skew keeps the time, and steps SimGrid from outside, with no actors. A flow may cross any links, as a ring does, so
// each route is a bypass route between a pair of hosts that stand for nothing else.
#include "models/fabric/simgrid.h"

#include <simgrid/kernel/resource/Model.hpp>
#include <simgrid/s4u.hpp>
#include <simgrid/version.h>

#include <cmath>
#include <deque>
#include <unordered_map>

namespace s4u = simgrid::s4u;

struct SimGrid {
    s4u::Engine engine{"skew"};
    s4u::NetZone *zone = nullptr;
    std::vector<s4u::Link *> links;
    std::vector<s4u::Host *> hosts;
    std::vector<s4u::Link *> first_links; // by route
    std::unordered_map<const void *, std::pair<s4u::CommPtr, void *>> flows;
    std::deque<const void *> ended;
};

namespace {

// Enough hosts for a route between every two GPUs, and many more.
constexpr size_t LINKS_PER_HOST = 4, SPARE_HOSTS = 256;

// SimGrid's sizes are whole, and a slice of a small collective may be less than a byte.
constexpr double UNITS_PER_BYTE = 256;

// SimGrid's defaults model TCP: a slow start, a window, and acknowledgements that load the way back.
const char *const SETTINGS[] = {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:1e30"};

constexpr double PICOSECOND = 1e-12, LEAST_WORK = 1e-9;
#if SIMGRID_VERSION >= 33400
const char *const TIME_PRECISION = "precision/timing", *const WORK_PRECISION = "precision/work-amount";
#else
const char *const TIME_PRECISION = "surf/precision", *const WORK_PRECISION = "maxmin/precision";
#endif

#if SIMGRID_VERSION >= 40000
s4u::NetZone *new_zone(s4u::Engine &engine) {
    return engine.get_netzone_root()->add_netzone_empty("machine");
}

s4u::Host *new_host(s4u::NetZone *zone, const std::string &name) {
    return zone->add_host(name, 1.0);
}

s4u::Link *new_link(s4u::NetZone *zone, const std::string &name, double rate) {
    return zone->add_link(name, rate);
}
#else
s4u::NetZone *new_zone(s4u::Engine & /*engine*/) {
    return s4u::create_empty_zone("machine");
}

s4u::Host *new_host(s4u::NetZone *zone, const std::string &name) {
    return zone->create_host(name, 1.0);
}

s4u::Link *new_link(s4u::NetZone *zone, const std::string &name, double rate) {
    return zone->create_link(name, rate);
}
#endif

std::pair<s4u::Host *, s4u::Host *> ends_of(const SimGrid *simgrid, int64_t route) {
    size_t half = simgrid->hosts.size() / 2, number = static_cast<size_t>(route);
    return {simgrid->hosts.at(half + number / half), simgrid->hosts.at(number % half)};
}

void seal(SimGrid *simgrid) {
    for (size_t i = 0; i < 2 * (simgrid->links.size() / LINKS_PER_HOST + SPARE_HOSTS); i++)
        simgrid->hosts.push_back(new_host(simgrid->zone, "end" + std::to_string(i)));
    simgrid->zone->seal();
    simgrid->engine.seal_platform();
}

SimGrid *simgrid_new() {
    xbt_log_control_set("root.thres:error");
    auto *simgrid = new SimGrid;
    for (const char *setting : SETTINGS)
        s4u::Engine::set_config(setting);
    s4u::Engine::set_config(TIME_PRECISION, PICOSECOND);
    s4u::Engine::set_config(WORK_PRECISION, LEAST_WORK);
    simgrid->zone = new_zone(simgrid->engine);
    s4u::Comm::on_completion_cb(
        [simgrid](const auto &flow) { simgrid->ended.push_back(static_cast<const s4u::Activity *>(&flow)); });
    return simgrid;
}

// A link has no latency here, since SimGrid would weigh each flow's share by it.
void simgrid_add_link(SimGrid *simgrid, const char *name, double bytes_per_s) {
    simgrid->links.push_back(new_link(simgrid->zone, name, bytes_per_s * UNITS_PER_BYTE)->seal());
}

int64_t simgrid_add_route(SimGrid *simgrid, const uint32_t *links, size_t count) {
    if (simgrid->hosts.empty())
        seal(simgrid);
    auto number = static_cast<int64_t>(simgrid->first_links.size());
    simgrid->first_links.push_back(simgrid->links[links[0]]);
    std::vector<s4u::LinkInRoute> route;
    for (size_t i = 0; i < count; i++)
        route.emplace_back(simgrid->links[links[i]]);
    auto [from, to] = ends_of(simgrid, number);
    simgrid->zone->add_bypass_route(from->get_netpoint(), to->get_netpoint(), nullptr, nullptr, route);
    return number;
}

// SimGrid ignores the rate of a Comm between two hosts, and bounds a flow by the narrowest link that it has when it
// starts. So one link of the route is as narrow as the bound for that instant, in which no time passes.
void simgrid_start(SimGrid *simgrid, int64_t route, double bytes, double most_bytes_per_s, void *owner) {
    auto [from, to] = ends_of(simgrid, route);
    s4u::CommPtr flow = s4u::Comm::sendto_init();
    double units = std::fmin(std::fmax(std::round(bytes * UNITS_PER_BYTE), 1), 0x1p63);
    flow->set_payload_size(static_cast<uint64_t>(units));
    simgrid->flows[static_cast<const s4u::Activity *>(flow.get())] = {flow, owner};
    s4u::Link *link = simgrid->first_links[route];
    double bandwidth = link->get_bandwidth(), bound = most_bytes_per_s * UNITS_PER_BYTE;
    if (bound < bandwidth)
        link->set_bandwidth(bound);
    flow->set_source(from)->set_destination(to); // which starts it
    if (bound < bandwidth)
        link->set_bandwidth(bandwidth);
}

double simgrid_next(SimGrid *simgrid) {
    double least = INFINITY;
    for (auto *model : simgrid->engine.get_all_models()) {
        double seconds = model->next_occurring_event(s4u::Engine::get_clock());
        if (seconds >= 0)
            least = std::fmin(least, seconds);
    }
    return least;
}

void simgrid_advance(SimGrid *simgrid, double seconds, double early_seconds) {
    if (early_seconds > PICOSECOND)
        s4u::Engine::set_config(TIME_PRECISION, early_seconds);
    simgrid->engine.run_until(s4u::Engine::get_clock() + seconds);
    if (early_seconds > PICOSECOND)
        s4u::Engine::set_config(TIME_PRECISION, PICOSECOND);
}

void *simgrid_ended(SimGrid *simgrid) {
    for (; !simgrid->ended.empty(); simgrid->ended.pop_front())
        if (auto flow = simgrid->flows.extract(simgrid->ended.front()))
            return flow.mapped().second;
    return nullptr;
}

} // namespace

const SimGridCalls *simgrid_calls(GError ** /*error*/) {
    static const SimGridCalls calls = {simgrid_new,  simgrid_add_link, simgrid_add_route, simgrid_start,
                                       simgrid_next, simgrid_advance,  simgrid_ended,     sg_version_get};
    return &calls;
}
