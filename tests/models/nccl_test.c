// Rings, trees and the tuner's choices.
#include "models/nccl/comm.h"
#include "models/nccl/schedule.h"
#include "sim/calibrate/collective.h"
#include "tests/support/support.h"

#include <math.h>

static void test_cube_mesh(void) {
    g_autoptr(SkewSystem) system = test_system("v100-dgx1", NULL);
    const uint32_t slots[] = {0, 1, 2, 3, 4, 5, 6, 7};
    g_autoptr(GArray) rings = rings_find(system->board, slots, 8), quad = rings_find(system->board, slots, 4);
    g_assert_cmpuint(rings->len, ==, 48);
    int used[8][8] = {{0}};
    for (size_t ring = 0; ring < 6; ring++) {
        const uint32_t *order = &g_array_index(rings, uint32_t, ring * 8);
        unsigned visited = 0;
        for (int i = 0; i < 8; i++) {
            visited |= 1U << order[i];
            used[order[i]][order[(i + 1) % 8]]++;
        }
        g_assert_cmpuint(visited, ==, 0xFF);
    }
    for (uint32_t pair = 0; pair < 64; pair++)
        g_assert_cmpint(used[pair / 8][pair % 8], ==,
                        lround(6 * board_nvlink_share(system->board, pair / 8, pair % 8)));
    g_assert_cmpuint(quad->len / 4, >=, 4);
}

static void test_relay(void) {
    g_autoptr(SkewSystem) system = test_system("v100-dgx1", NULL);
    Topology topology;
    g_assert_true(topology_init(&topology, system, 8, 0, NULL));
    g_assert_cmpint(topology_route(&topology, (Location){0, false}, (Location){7, false}).kind, ==, LINK_PCIE);
    Route route = topology_nccl_route(&topology, 0, 7);
    g_assert_cmpint(route.kind, ==, LINK_NVLINK);
    g_assert_cmpuint(route.count, ==, 2);
}

static void test_double_tree(void) {
    for (uint32_t count = 2; count <= 100; count++) {
        uint32_t children[2][100] = {{0}}, busy_in_both = 0;
        for (int second = 0; second < 2; second++) {
            uint32_t roots = 0;
            for (uint32_t node = 0; node < count; node++) {
                uint32_t parent = tree_parent(count, node, second), depth = 0;
                g_assert_cmpuint(parent, <, count);
                roots += parent == node;
                children[second][parent] += parent != node;
                for (uint32_t at = node; tree_parent(count, at, second) != at; at = tree_parent(count, at, second))
                    g_assert_cmpfloat(++depth, <=, ceil(log2(count)));
            }
            g_assert_cmpuint(roots, ==, 1);
        }
        for (uint32_t node = 0; node < count; node++) {
            g_assert_cmpuint(MAX(children[0][node], children[1][node]), <=, 2);
            busy_in_both += children[0][node] && children[1][node];
        }
        g_assert_cmpuint(busy_in_both, <=, 1);
    }
}

static NcclCost cost_of(const char *name, const char *settings, Setup setup, double bytes) {
    g_autoptr(SkewSystem) system = test_system(name, settings);
    g_autoptr(Bench) bench = bench_new(system, setup.gpus, setup.nodes, NULL);
    NcclCost cost;
    bench_time_us(bench, &setup, bytes, &cost);
    return cost;
}

static void test_choices(void) {
    const struct {
        const char *system, *settings;
        Collective collective;
        uint32_t gpus;
        double bytes;
        const char *choice;
    } cases[] = {
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 8, 1024, "ring ll 1"},
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 8, 1 << 18, "ring ll 8"},
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 8, 1e9, "nvls simple 16"},
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 2, 1e9, "ring simple 24"},
        {"h100-sxm", NULL, NCCL_ALL_GATHER, 8, 1e7, "ring ll128 24"},
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 128, 1024, "tree ll 1"},
        {"h100-sxm", NULL, NCCL_ALL_REDUCE, 128, 1e10, "ring simple 16"},
        {"a100-sxm", NULL, NCCL_ALL_REDUCE, 8, 1e9, "ring simple 24"},
        {"a100-p4de", NULL, NCCL_ALL_REDUCE, 16, 1e9, "tree simple 8"},
        {"v100-dgx1", NULL, NCCL_ALL_REDUCE, 8, 1e9, "ring simple 12"},
        {"l40s-pcie", NULL, NCCL_ALL_GATHER, 8, 1e7, "ring simple 4"},
        {"h100-sxm", NULL, NCCL_ALL_TO_ALL, 8, 1024, "p2p ll 7"},
        {"h100-sxm", "nccl.algo=tree nccl.proto=ll", NCCL_ALL_REDUCE, 8, 1e9, "tree ll 24"},
        {"h100-sxm", "nccl.proto=ll128", NCCL_ALL_REDUCE, 8, 1e9, "ring ll128 24"},
        {"a100-sxm", "nccl.algo=nvls", NCCL_ALL_REDUCE, 8, 1e9, "ring simple 24"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Setup setup = {.collective = cases[i].collective, .gpus = cases[i].gpus};
        Choice choice = cost_of(cases[i].system, cases[i].settings, setup, cases[i].bytes).choice;
        g_autofree char *text = g_strdup_printf("%s %s %u", ALGORITHM_NAMES[choice.algorithm],
                                                PROTOCOL_NAMES[choice.protocol], choice.channels);
        g_assert_cmpstr(text, ==, cases[i].choice);
    }
}

static double large_us(const char *system, const char *settings, Setup setup) {
    NcclCost cost = cost_of(system, settings, setup, 0x1p34);
    return cost.latency_us + cost.shipment.us;
}

static void test_half_the_rate(void) {
    const char *const algorithms[] = {"auto", "ring", "tree", "nvls"};
    for (size_t i = 0; i < G_N_ELEMENTS(algorithms) * NCCL_COLLECTIVES; i++) {
        Collective collective = (Collective)(i / 4);
        g_autofree char *full = g_strconcat("nccl.algo=", algorithms[i % 4], NULL),
                        *nvlink = g_strconcat(full, " nvlink.gb_per_s=225", NULL),
                        *slow = g_strconcat(full, " net.gb_per_s=20", NULL),
                        *slower = g_strconcat(full, " net.gb_per_s=10", NULL);
        Setup node = {.collective = collective, .gpus = 8}, cluster = {.collective = collective, .gpus = 64};
        assert_near(large_us(NULL, nvlink, node), 2 * large_us(NULL, full, node), 0.02);
        assert_near(large_us(NULL, slower, cluster), 2 * large_us(NULL, slow, cluster), 0.02);
    }
}

// Each GPU brings a rail, and a ring's bus bandwidth is theirs together.
static void test_rails(void) {
    for (uint32_t each = 1; each <= 8; each++) {
        uint32_t gpus = 10 * each;
        double us = large_us(NULL, "net.nccl_efficiency=0.9", (Setup){NCCL_ALL_REDUCE, gpus, 10, false});
        assert_near(0x1p34 * collective_bus_factor(NCCL_ALL_REDUCE, gpus) / us / 1e3, each * 50 * 0.9, 0.02);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/nccl/cube-mesh", test_cube_mesh);
    g_test_add_func("/nccl/relay", test_relay);
    g_test_add_func("/nccl/double-tree", test_double_tree);
    g_test_add_func("/nccl/choices", test_choices);
    g_test_add_func("/nccl/half-the-rate", test_half_the_rate);
    g_test_add_func("/nccl/rails", test_rails);
    return g_test_run();
}
