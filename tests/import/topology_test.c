// `skew system import`.
#include "models/system/system.h"
#include "tests/support/support.h"

// Through the file that the command writes.
static SkewSystem *imported(const char *path, const char *base) {
    g_autofree char *out = test_file("imported.json", "", 0);
    g_auto(Ran) ran = test_skew("system import '%s' --system %s -o '%s'", path, base, out);
    g_assert_cmpint(ran.status, ==, 0);
    return test_system(out, NULL);
}

static uint32_t pcie_hops(const SkewSystem *system, uint32_t gpu, UnitKind kind, uint32_t number) {
    return board_path(system->board, (Unit){UNIT_GPU, gpu}, (Unit){kind, number}, false).count;
}

static double nvlink_rate(const SkewSystem *system, uint32_t from, uint32_t to) {
    return board_nvlink_share(system->board, from, to) * system->links[LINK_NVLINK].gb_per_s;
}

static void test_matrix(void) {
    g_autoptr(SkewSystem) system = imported(SOURCE_DIR "/tests/data/topology/pairs.txt", "a100-sxm");
    g_assert_cmpfloat(system->node.gpus, ==, 4);
    g_assert_cmpfloat(nvlink_rate(system, 2, 3), ==, 100);
    g_assert_cmpfloat(nvlink_rate(system, 1, 2), ==, 0);
    g_assert_cmpuint(system->board->counts[UNIT_CPU], ==, 2);
    g_assert_cmpuint(pcie_hops(system, 0, UNIT_GPU, 1), ==, 2);
    g_assert_cmpuint(pcie_hops(system, 3, UNIT_NIC, 1), ==, 3);
    const uint32_t nics[] = {0, 0, 1, 1};
    g_assert_cmpmem(system->board->nic_of, sizeof nics, nics, sizeof nics);
    g_assert_nonnull(system_why_extrapolated(system, 2, 1, 1e6));
}

static void test_xml(void) {
    g_autoptr(SkewSystem) system = imported(SOURCE_DIR "/tests/data/topology/dump.xml", "h100-sxm");
    g_assert_cmpfloat(system->node.gpus, ==, 2);
    g_assert_cmpfloat(nvlink_rate(system, 0, 1), ==, 200);
    g_assert_true(board_on_nvswitch(system->board, 1));
    g_assert_cmpfloat(system->links[LINK_PCIE].gb_per_s, ==, 31.5);
    g_assert_cmpfloat(system->links[LINK_NET].gb_per_s, ==, 12.5);
    Path up = board_path(system->board, (Unit){UNIT_GPU, 0}, (Unit){UNIT_CPU, 0}, false);
    g_assert_cmpfloat(board_link(system->board, up.links[1])->share, ==, 0.5);
}

static void test_bad_files(void) {
    const char *const cases[][2] = {
        {"", "bad:1: this is no topology"},
        {"GPU0 GPU1|GPU0 X NV2", "bad:1: the header has GPU1, and no row does"},
        {"GPU0 GPU1|GPU0 X|GPU1 NV2 X", "bad:2: the row of GPU0 has 1 cells"},
        {"GPU0 GPU1|GPU0 X NV2|GPU1 OK X", "bad:3: `OK` cannot stand in column GPU0"},
        {"GPU0 GPU1|GPU0 X NV2|GPU1 NV1 X", "bad:3: GPU1 and GPU0 disagree"},
        {"<system>|<cpu>|</system>", "bad:3: "},
        {"<system>|<pci/></system>", "bad:2: a <pci> is outside every <cpu>"},
        {"<graphs><graph><gpu dev='0'/></graph></graphs>", "bad:1: the XML has no GPU"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = test_text(cases[i][0]), *path = test_file("bad", text, -1);
        g_auto(Ran) ran = test_skew("system import '%s'", path);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, cases[i][1]);
    }
}

static void test_real_files(void) {
    const struct {
        const char *file, *base;
        uint32_t gpus, cpus, nics;
        double first_pair, last_pair; // GB/s of NVLink from GPU 0
    } cases[] = {
        {"aws_g5.48xl-topo.xml", "l40s-pcie", 8, 2, 1, 0, 0},
        {"aws_p4de-24xl-topo.xml", "a100-sxm", 8, 2, 4, 300, 300},
        {"azure_ncv4-topo.xml", "a100-sxm", 4, 4, 1, 300, 0},
        {"azure_ndv4-topo.xml", "a100-sxm", 8, 4, 8, 300, 300},
        {"azure_ndv5-topo.xml", "h100-sxm", 8, 2, 8, 450, 450},
        {"smi_2gpu_nv2.txt", "v100-dgx1", 2, 1, 1, 50, 50},
        {"smi_a100_nv12.txt", "h100-sxm", 8, 2, 8, 300, 300},
        {"smi_h100_nv18.txt", "h100-sxm", 8, 2, 8, 450, 450},
        {"smi_v100_cube_mesh.txt", "v100-dgx1", 8, 2, 4, 25, 0},
    };
    if (!g_file_test(SOURCE_DIR "/../shared/data/topology", G_FILE_TEST_IS_DIR)) {
        g_test_skip("../shared/data/topology is absent");
        return;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_build_filename(SOURCE_DIR "/../shared/data/topology", cases[i].file, NULL);
        g_autoptr(SkewSystem) system = imported(path, cases[i].base);
        g_assert_cmpfloat(system->node.gpus, ==, cases[i].gpus);
        g_assert_cmpuint(system->board->counts[UNIT_CPU], ==, cases[i].cpus);
        g_assert_cmpuint(system->board->counts[UNIT_NIC], ==, cases[i].nics);
        g_assert_cmpfloat_with_epsilon(nvlink_rate(system, 0, 1), cases[i].first_pair, 1e-6);
        g_assert_cmpfloat_with_epsilon(nvlink_rate(system, 0, cases[i].gpus - 1), cases[i].last_pair, 1e-6);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/topology/matrix", test_matrix);
    g_test_add_func("/topology/xml", test_xml);
    g_test_add_func("/topology/bad-files", test_bad_files);
    g_test_add_func("/topology/real-files", test_real_files);
    return g_test_run();
}
