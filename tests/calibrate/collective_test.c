// `skew collective`: its output, and its agreement with the engine at both fidelities.
#include "sim/calibrate/collective.h"
#include "tests/support/support.h"

#include <string.h>

static SkewCollective *timed(const char *name, const char *settings, const char *op, const char *sizes,
                             SkewRunOptions options) {
    g_autoptr(SkewSystem) system = test_system(name, settings);
    g_autoptr(GError) error = NULL;
    SkewCollective *result = skew_collective(op, sizes, system, &options, &error);
    g_assert_no_error(error);
    return result;
}

static double run_us(Collective collective, const char *bytes, SkewRunOptions options, int calls) {
    g_autofree char *call = collective == NCCL_SEND_RECV
                                ? g_strdup_printf("{'op':'group_start'}|{'op':'send','peer':'+1','bytes':%s}|"
                                                  "{'op':'recv','peer':'-1','bytes':%s}|{'op':'group_end'}",
                                                  bytes, bytes)
                                : g_strdup_printf("{'op':'%s','bytes':%s%s}", COLLECTIVE_NAMES[collective], bytes,
                                                  collective >= NCCL_BROADCAST ? ",'root':0" : "");
    g_autofree char *text =
        g_strdup_printf("{'skew':1,'ranks':2}|{'op':'repeat','count':%d}|%s|{'op':'end'}", calls, call);
    g_autoptr(SkewTrace) trace = test_trace(text);
    g_autoptr(SkewSystem) system = test_system(NULL, NULL);
    g_autoptr(SkewRun) run = skew_run(trace, system, &options, NULL);
    return skew_run_time_us(run);
}

static void test_agrees_with_run(void) {
    const char *const sizes[] = {"1024", "1048576", "268435456"};
    const SkewRunOptions setups[] = {{.gpus = 8}, {.gpus = 4, .one_thread = true}, {.gpus = 12, .nodes = 3}};
    for (size_t i = 0; i < (size_t)9 * NCCL_COLLECTIVES; i++) {
        Collective collective = (Collective)(i / 9);
        const char *bytes = sizes[i % 3];
        SkewRunOptions options = setups[i / 3 % 3];
        g_autoptr(SkewCollective) alone = timed(NULL, NULL, COLLECTIVE_NAMES[collective], bytes, options);
        g_test_message("%s of %s on %u GPUs", COLLECTIVE_NAMES[collective], bytes, options.gpus);
        assert_near((run_us(collective, bytes, options, 120) - run_us(collective, bytes, options, 60)) / 60,
                    skew_collective_time_us(alone, 0), 0.01);
    }
}

static void test_fidelities_agree(void) {
    const struct {
        const char *system, *settings, *op;
        SkewRunOptions options;
    } cases[] = {
        {"h100-sxm", NULL, "all_reduce", {.gpus = 8}},
        {"h100-sxm", NULL, "all_reduce", {.gpus = 2}},
        {"h100-sxm", "nccl.algo=nvls", "all_reduce", {.gpus = 12, .nodes = 3}},
        {"h100-sxm", "nccl.algo=tree", "all_reduce", {.gpus = 10, .nodes = 5}},
        {"h100-sxm", "nccl.algo=tree", "all_reduce", {.gpus = 4}},
        {"a100-sxm", "nccl.algo=ring", "all_reduce", {.gpus = 16}},
        {"a100-sxm", NULL, "all_gather", {.gpus = 11}},
        {"a100-sxm", NULL, "broadcast", {.gpus = 8, .nodes = 2, .one_thread = true}},
        {"v100-dgx1", NULL, "reduce_scatter", {.gpus = 8}},
        {"l40s-pcie", NULL, "reduce", {.gpus = 8}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const char *sizes = "8,20000,1M,32M";
        SkewRunOptions options = cases[i].options;
        g_autoptr(SkewCollective) flow = timed(cases[i].system, cases[i].settings, cases[i].op, sizes, options);
        options.by_step = true;
        g_autoptr(SkewCollective) step = timed(cases[i].system, cases[i].settings, cases[i].op, sizes, options);
        for (size_t size = 0; size < 4; size++)
            assert_near(skew_collective_time_us(step, size), skew_collective_time_us(flow, size), 0.03);
    }
}

static void test_output(void) {
    g_auto(Ran) csv = test_skew("collective all_gather --gpus 16 --bytes 1K..4K,1.5M --csv");
    g_auto(GStrv) lines = g_strsplit(csv.out, "\n", -1);
    g_assert_cmpuint(g_strv_length(lines), ==, 6);
    g_assert_true(g_str_has_prefix(lines[0], "collective,gpus,nodes,bytes,time_us,"));
    g_assert_true(g_str_has_prefix(lines[3], "all_gather,16,2,4096,"));
    g_assert_true(g_str_has_prefix(lines[4], "all_gather,16,2,1572864,"));
    g_auto(Ran) text = test_skew("collective all_gather --bytes 1G --set nccl.algo=tree --set net.gb_per_s=1");
    assert_contains(text.out, "algbw   busbw");
    assert_contains(text.out, "ring  simple");
    assert_contains(text.err, "is only for all_reduce");
    assert_contains(text.err, "`net.gb_per_s` cannot affect");
}

static void test_extrapolation(void) {
    const char *const cases[][2] = {
        {"--bytes 1M", NULL},
        {"--bytes 1M --gpus 32 --system a100-sxm", NULL},
        {"--bytes 4G", "a larger size"},
        {"--bytes 1M --gpus 16", "this network was not measured"},
        {"--bytes 1M --gpus 64 --system a100-sxm", "more nodes"},
        {"--bytes 1M --gpus 16 --set node.gpus=16", "more GPUs"},
        {"--bytes 1M --set nvlink.gb_per_s=100", "other links"},
        {"--bytes 1M --system v100-dgx1", "no measurements"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Ran) ran = test_skew("collective all_reduce %s", cases[i][0]);
        g_assert_cmpint(ran.status, ==, 0);
        g_assert_cmpint(strstr(ran.out, "extrapolated") != NULL, ==, cases[i][1] != NULL);
        assert_contains(ran.out, cases[i][1] ? cases[i][1] : "busbw");
    }
}

static void test_jitter(void) {
    g_autoptr(SkewCollective) plain = timed(NULL, NULL, "all_reduce", "1M", (SkewRunOptions){0}),
                              noisy = timed(NULL, NULL, "all_reduce", "1M", (SkewRunOptions){.jitter = 0.1});
    g_assert_cmpfloat(skew_collective_time_us(noisy, 0), !=, skew_collective_time_us(plain, 0));
    assert_near(skew_collective_time_us(noisy, 0), skew_collective_time_us(plain, 0), 0.1);
}

static void test_bad_usage(void) {
    const char *const cases[][2] = {
        {"", "takes one op"},
        {"all_redcue", "did you mean `all_reduce`?"},
        {"reduce --bytes 1X", "`1X` is no size"},
        {"reduce --bytes 0", "`0` is no size"},
        {"reduce --bytes 1,,2", "is no size"},
        {"reduce --bytes 1G..1K", "put the smaller first"},
        {"reduce --gpus 9 --nodes 2", "do not spread evenly"},
        {"reduce --gpus 4000000000", "more than the limit"},
        {"reduce --launch thread", "give process or one-thread"},
        {"reduce --fidelity exact", "give flow or step"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Ran) ran = test_skew("collective %s", cases[i][0]);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, cases[i][1]);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/collective/agrees-with-run", test_agrees_with_run);
    g_test_add_func("/collective/fidelities-agree", test_fidelities_agree);
    g_test_add_func("/collective/output", test_output);
    g_test_add_func("/collective/extrapolation", test_extrapolation);
    g_test_add_func("/collective/jitter", test_jitter);
    g_test_add_func("/collective/bad-usage", test_bad_usage);
    return g_test_run();
}
