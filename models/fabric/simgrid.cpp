// This uses S4U, SimGrid's public interface, with no actors. To share links, it sets their bandwidths, lets the flows
// run for a second, and sees how far each has come.
//
// A flow may cross any links, as a ring does, so each route is a bypass route between a pair of hosts that stand for
// nothing else. SimGrid ignores the rate of a Comm between two hosts, so each flow has a link of its own as its bound.
#include "models/fabric/simgrid.h"

#include <simgrid/s4u.hpp>
#include <simgrid/version.h>

#include <cmath>
#include <map>

namespace s4u = simgrid::s4u;

struct SimGrid {
    s4u::Engine engine{"skew"};
    s4u::NetZone *zone = nullptr;
    std::vector<s4u::Link *> links; // those that are shared, and then one for each flow
    std::vector<s4u::Host *> senders, receivers;
    std::map<std::vector<uint32_t>, size_t> routes;
};

namespace {

// On each side. Their square is the most routes.
constexpr size_t HOSTS = 128;

// SimGrid's defaults model TCP: a slow start, a window, and acknowledgements that load the way back.
const char *const SETTINGS[] = {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:1e30"};

constexpr double LEAST_WORK = 1e-9;
#if SIMGRID_VERSION >= 33400
const char *const WORK_PRECISION = "precision/work-amount";
#else
const char *const WORK_PRECISION = "maxmin/precision";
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

// A link has no latency here, since SimGrid would weigh each flow's share by it.
SimGrid *simgrid_new() {
    xbt_log_control_set("root.thres:error");
    auto *simgrid = new SimGrid;
    for (const char *setting : SETTINGS)
        s4u::Engine::set_config(setting);
    s4u::Engine::set_config(WORK_PRECISION, LEAST_WORK);
    simgrid->zone = new_zone(simgrid->engine);
    for (size_t i = 0; i < size_t{SIMGRID_LINKS} + SIMGRID_FLOWS; i++)
        simgrid->links.push_back(new_link(simgrid->zone, "link" + std::to_string(i), 1)->seal());
    for (size_t i = 0; i < HOSTS; i++) {
        simgrid->senders.push_back(new_host(simgrid->zone, "sender" + std::to_string(i)));
        simgrid->receivers.push_back(new_host(simgrid->zone, "receiver" + std::to_string(i)));
    }
    simgrid->zone->seal();
    simgrid->engine.seal_platform();
    return simgrid;
}

// Finds the number of a flow's route, or adds it. Returns false if there is no room.
bool find_route(SimGrid *simgrid, const ShareProblem *problem, uint32_t flow, size_t *number) {
    std::vector<uint32_t> links(problem->crossed + problem->first[flow], problem->crossed + problem->first[flow + 1]);
    links.push_back(SIMGRID_LINKS + flow);
    auto known = simgrid->routes.find(links);
    *number = known != simgrid->routes.end() ? known->second : simgrid->routes.size();
    if (known != simgrid->routes.end() || *number == HOSTS * HOSTS)
        return known != simgrid->routes.end();
    std::vector<s4u::LinkInRoute> route;
    route.reserve(links.size());
    for (uint32_t link : links)
        route.emplace_back(simgrid->links[link]);
    simgrid->zone->add_bypass_route(simgrid->senders[*number / HOSTS]->get_netpoint(),
                                    simgrid->receivers[*number % HOSTS]->get_netpoint(), nullptr, nullptr, route);
    simgrid->routes.emplace(std::move(links), *number);
    return true;
}

// More than a flow can move in a second.
uint64_t payload_for(double bound) {
    return static_cast<uint64_t>(std::fmin(std::ceil(2 * bound) + 1, 0x1p63));
}

bool simgrid_share(SimGrid *simgrid, const ShareProblem *problem, double *rates) {
    std::vector<size_t> routes(problem->flows);
    for (uint32_t flow = 0; flow < problem->flows; flow++)
        if (!find_route(simgrid, problem, flow, &routes[flow]))
            return false;
    for (uint32_t link = 0; link < problem->links; link++)
        simgrid->links[link]->set_bandwidth(problem->capacities[link]);
    std::vector<s4u::CommPtr> comms;
    for (uint32_t flow = 0; flow < problem->flows; flow++) {
        simgrid->links[SIMGRID_LINKS + flow]->set_bandwidth(problem->bounds[flow]);
        comms.push_back(s4u::Comm::sendto_async(simgrid->senders[routes[flow] / HOSTS],
                                                simgrid->receivers[routes[flow] % HOSTS],
                                                payload_for(problem->bounds[flow])));
    }
    simgrid->engine.run_until(s4u::Engine::get_clock() + 1);
    for (uint32_t flow = 0; flow < problem->flows; flow++) {
        rates[flow] = static_cast<double>(payload_for(problem->bounds[flow])) - comms[flow]->get_remaining();
        comms[flow]->cancel();
    }
    simgrid->engine.run_until(s4u::Engine::get_clock() + 1); // which takes them off the links
    return true;
}

} // namespace

const SimGridCalls *simgrid_calls(GError ** /*error*/) {
    static const SimGridCalls calls = {simgrid_new, simgrid_share, sg_version_get};
    return &calls;
}
