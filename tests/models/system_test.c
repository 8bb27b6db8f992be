// System files, the built-in systems, and `skew system`.
#include "models/fabric/topology.h"
#include "models/system/keys.h"
#include "tests/support/support.h"

#include <string.h>

static void test_builtins(void) {
    size_t count = 0;
    g_auto(Ran) list = test_skew("system list");
    for (; system_builtin(count); count++) {
        g_autoptr(SkewSystem) system = test_system(system_builtin(count), NULL);
        assert_contains(list.out, system->name);
        int fitted = 0;
        for (size_t i = 0; key_at(i); i++) {
            g_assert_nonnull(system->sources[i]);
            g_assert_null(strstr(system->sources[i], "no source"));
            fitted += key_at(i)->fit & FIT_BOTH && g_str_has_prefix(system->sources[i], "fitted");
        }
        g_assert_cmpint(fitted, <=, 40);
        g_assert_cmpint(fitted, >, 0);
    }
    g_assert_cmpuint(count, ==, 10);
}

static void test_keys_are_documented(void) {
    g_autofree char *page = NULL;
    g_assert_true(g_file_get_contents(SOURCE_DIR "/docs/systems.md", &page, NULL, NULL));
    for (size_t i = 0; key_at(i); i++) {
        g_autofree char *last = g_strconcat(strrchr(key_at(i)->name, '.') + 1, "`", NULL);
        assert_contains(page, g_str_has_prefix(key_at(i)->name, "gpu.flops_per_cycle.") ? "flops_per_cycle" : last);
    }
}

static void test_show(void) {
    g_auto(Ran) ran = test_skew("system show v100-dgx1 --set net.gb_per_s=400Gbit");
    g_assert_true(g_regex_match_simple("GPU0 +X +NV 25 +NV 25 +NV 50 +NV 50 +SYS 10", ran.out, 0, 0));
    assert_contains(ran.out, "50 GB/s (400 Gbit/s)");
}

static void test_round_trip(void) {
    for (size_t i = 0; system_builtin(i); i++) {
        g_auto(Ran) shown = test_skew("system show %s --json", system_builtin(i));
        g_autofree char *path = test_file("shown.json", shown.out, -1);
        g_auto(Ran) again = test_skew("system show '%s' --json", path);
        g_assert_cmpstr(again.out, ==, shown.out);
    }
}

static char *system_file(const char *members) {
    g_autofree char *quoted = g_strdup_printf("{'skew_system':1,|%s}", members), *text = test_text(quoted);
    return test_file("own.json", text, -1);
}

static double ring_us(const char *name, const char *settings, uint32_t gpus) {
    g_autoptr(SkewSystem) system = test_system(name, settings);
    g_autoptr(SkewCollective) result =
        skew_collective("all_gather", "16G", system, &(SkewRunOptions){.gpus = gpus}, NULL);
    return skew_collective_time_us(result, 0);
}

static void test_own_links(void) {
    g_autofree char *path = system_file("'links':[{'from':'gpu0-2','to':'nvswitch0'},{'from':'gpu0-3','to':'cpu0'},"
                                        "{'from':'gpu3','to':'nvswitch0','share':0.25}]");
    assert_near(ring_us(path, NULL, 3), ring_us(NULL, NULL, 3), 1e-9);
    assert_near(ring_us(path, NULL, 4), 4 * ring_us(NULL, NULL, 4), 0.01);
    g_auto(Ran) ran = test_skew("collective all_reduce --gpus 8 --system '%s'", path);
    g_assert_cmpint(ran.status, ==, 2);
    assert_contains(ran.err, "has no NIC");
}

static void test_other_links_are_extrapolated(void) {
    g_autofree char *path = system_file("'base':'a100-sxm','net':{'gb_per_s':5}");
    g_autoptr(SkewSystem) system = test_system(path, NULL);
    g_assert_null(system_why_extrapolated(system, 8, 1, 1e6));
    assert_contains(system_why_extrapolated(system, 16, 2, 1e6), "other links");
}

static void test_larger_node(void) {
    assert_near(ring_us(NULL, "node.gpus=72 net.gb_per_s=1", 72), ring_us(NULL, "node.gpus=72", 72), 1e-9);
    g_assert_cmpfloat(ring_us(NULL, "net.gb_per_s=1", 72), >, 10 * ring_us(NULL, "node.gpus=72", 72));
}

static void test_link_names_differ(void) {
    g_autoptr(SkewSystem) system = test_system("v100-dgx1", "net.oversubscription=2 net.nodes_a_leaf=2");
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Topology topology;
    g_assert_true(topology_init(&topology, system, 32, 0, NULL));
    for (uint32_t link = 0; link < topology_link_count(&topology); link++) {
        LinkName name = link_name(&topology, link);
        g_assert_true(g_hash_table_add(names, g_strdup_printf("%s%u.%s", name.owner, name.number, name.role.text)));
    }
    g_assert_true(g_hash_table_contains(names, "gpu31.nvlink.to3"));
    g_assert_true(g_hash_table_contains(names, "leaf7.spine.in"));
}

static void test_bad_files(void) {
    const char *const cases[][2] = {
        {"'nvlink':{|'gb_per_sec':1}", "own.json:3: a system has no key `nvlink.gb_per_sec`; did you mean"},
        {"'net':{'gb_per_s':-1}", "own.json:2: `net.gb_per_s` cannot be `-1`"},
        {"'base':'h100'", "own.json:2: `base` is no built-in system"},
        {"'node':{'gpus':9999}", "from 1 to 256"},
        {"'links':3", "own.json:2: `links` is no list"},
        {"'links':[]", "gpu0 has no way to cpu0"},
        {"'links':[7]", "a link needs `from`"},
        {"'links':[|{'from':'gpu0','to':'cpu0'},|{'from':'gpu1','to':'swtich0'}]", "own.json:4: `swtich0` is no part"},
        {"'links':[{'from':'gpu','to':'cpu0'}]", "`gpu` has no number"},
        {"'links':[{'from':'gpu3-1','to':'cpu0'}]", "no number or rising range"},
        {"'links':[{'from':'gpu0-2','to':'cpu0-1'}]", "do not spread evenly"},
        {"'links':[{'from':'gpu0','to':'cpu0','share':0}]", "`share` is a factor"},
        {"'links':[{'from':'gpu0','to':'cpu0','shar':1}]", "did you mean `share`?"},
        {"'links':[{'from':'nic0','to':'nvswitch0'}]", "cannot be linked"},
        {"'links':[{'from':'gpu0-1','to':'cpu0-1'}]", "gpu0 has no way to cpu1"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = system_file(cases[i][0]);
        g_autoptr(GError) error = NULL;
        g_assert_null(skew_system_open(path, &error));
        assert_contains(error->message, cases[i][1]);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/system/builtins", test_builtins);
    g_test_add_func("/system/keys-are-documented", test_keys_are_documented);
    g_test_add_func("/system/show", test_show);
    g_test_add_func("/system/round-trip", test_round_trip);
    g_test_add_func("/system/own-links", test_own_links);
    g_test_add_func("/system/other-links-are-extrapolated", test_other_links_are_extrapolated);
    g_test_add_func("/system/larger-node", test_larger_node);
    g_test_add_func("/system/link-names-differ", test_link_names_differ);
    g_test_add_func("/system/bad-files", test_bad_files);
    return g_test_run();
}
