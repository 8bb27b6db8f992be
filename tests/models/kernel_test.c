// The models of kernels with shapes, the power limit and the host, against closed forms and measurements of an H200.
#include "models/gpu/kernel.h"
#include "models/host/host.h"
#include "tests/support/support.h"

#include <math.h>

#define MATMUL(rows, columns, depth) (&(KernelShape){SHAPE_MATMUL, .m = (rows), (columns), (depth)})
#define ATTENTION(...) (&(KernelShape){SHAPE_ATTENTION, 2, .heads = 32, .head = 128, __VA_ARGS__})

static Demand demand_on(const char *name, const KernelShape *shape, Dtype dtype) {
    g_autoptr(SkewSystem) system = test_system(name, NULL);
    return kernel_demand(system, &(KernelWork){.shape = shape, .dtype = dtype});
}

static double us_of(const KernelShape *shape) {
    return demand_on("h200-sxm", shape, DTYPE_BF16).us;
}

static double flops_of(const KernelShape *shape) {
    return kernel_flops(&(KernelWork){.shape = shape});
}

static void test_matmuls(void) {
    // These fill 132 SMs with tiles of 128 by 256 exactly, and then a few columns do not fit.
    g_assert_cmpfloat(us_of(MATMUL(1536, 2824, 4096)), >, 1.05 * us_of(MATMUL(1536, 2816, 4096)));
    g_assert_cmpuint(demand_on("h200-sxm", MATMUL(128, 128, 65536), DTYPE_BF16).launches, ==, 2);
    g_assert_cmpfloat(us_of(MATMUL(8192, 50257, 768)), >, 3 * us_of(MATMUL(8192, 50304, 768)));
    assert_near(demand_on("h200-sxm", MATMUL(8192, 8192, 8192), DTYPE_FP8).us, 0x1p40 / 1450e6,
                0.05); // large ones reached 1,450 TFLOP/s
    // Few rows stream the weights, at the card's bandwidth.
    assert_near(us_of(MATMUL(16, 28672, 8192)), 110.6, 0.1);
    assert_near(demand_on("h100-sxm", MATMUL(16, 28672, 8192), DTYPE_BF16).us, 110.6 * 4800 / 3352, 0.1);
}

static void test_attention_flops(void) {
    for (int queries = 1; queries <= 12; queries++) {
        for (int keys = queries; keys <= 12; keys++) {
            for (int window = 1; window <= 13; window++) {
                int scores = 0;
                for (int last = keys - queries; last < keys; last++)
                    scores += MIN(last + 1, window);
                g_assert_cmpfloat(
                    flops_of(ATTENTION(.queries = queries, .keys = keys, .window = window, .causal = true)), ==,
                    2.0 * 32 * scores * 4 * 128);
            }
        }
    }
    g_assert_cmpfloat(flops_of(ATTENTION(.queries = 64, .keys = 64, .kv_heads = 8, .backward = true)), ==,
                      2.5 * flops_of(ATTENTION(.queries = 64, .keys = 64)));
}

static void test_attention_times(void) {
    for (int backward = 0; backward < 2; backward++) {
        double full = us_of(ATTENTION(.queries = 16384, .keys = 16384, .backward = backward));
        assert_near(us_of(ATTENTION(.queries = 16384, .keys = 16384, .backward = backward, .causal = true)), full / 2,
                    0.1);
        assert_near(
            us_of(ATTENTION(.queries = 16384, .keys = 16384, .backward = backward, .causal = true, .window = 4096)),
            full * 7 / 32, 0.25);
        g_assert_cmpfloat(
            us_of(ATTENTION(.queries = 16384, .keys = 16384, .backward = backward, .backend = BACKEND_FLASH)), >,
            1.3 * full);
    }
    // Decoding reads each key once, however many heads share it.
    assert_near(us_of(ATTENTION(.queries = 1, .keys = 262144, .kv_heads = 8)),
                us_of(ATTENTION(.queries = 1, .keys = 262144)) / 4, 0.1);
}

// No kind of shape may give a time that is not a number, or that beats the card's peak.
static void test_all_sizes(void) {
    for (size_t i = 0; system_builtin(i); i++) {
        g_autoptr(SkewSystem) system = test_system(system_builtin(i), NULL);
        for (ShapeKind kind = SHAPE_MATMUL; kind < SHAPE_KIND_COUNT; kind++) {
            for (int variant = 0; variant < 24; variant++) {
                double size = (double[]){1, 7, 4096, 0x1p40}[variant % 4];
                Dtype dtype = (Dtype[]){DTYPE_BF16, DTYPE_FP32, DTYPE_FP8}[variant / 4 % 3];
                KernelShape shape = {kind,
                                     1,
                                     size,
                                     size,
                                     size,
                                     .heads = 8,
                                     .queries = size,
                                     size,
                                     128,
                                     .backward = variant >= 12,
                                     .window = kind == SHAPE_ATTENTION ? 0 : 9,
                                     .channels = size,
                                     size,
                                     .pixels = size,
                                     .elements = size,
                                     size,
                                     size,
                                     1};
                double us = kernel_demand(system, &(KernelWork){.shape = &shape, .dtype = dtype}).us;
                g_assert_true(isfinite(us) && us > 0);
                if (kind == SHAPE_MATMUL && dtype == DTYPE_BF16)
                    g_assert_cmpfloat(flops_of(&shape) / us, <,
                                      system->gpu.flops_per_cycle[dtype] * system->gpu.sms * system->gpu.clock_ghz *
                                          1e3);
            }
        }
    }
}

static double run_for(const SkewSystem *system, Demand demand, double us) {
    Power power = {0};
    double now = 0, last = 0;
    while (now < us) {
        last = demand_slowed(demand, power_run(&power, system, picos_from_us(now), demand.us, demand.watts)).us;
        power_prolong(&power, last - demand.us);
        now += last;
    }
    return last;
}

static void test_power(void) {
    g_autoptr(SkewSystem) system = test_system("h200-sxm", NULL), capped = test_system("h200-sxm", "gpu.power_w=400");
    Demand square = demand_on("h200-sxm", MATMUL(8192, 8192, 8192), DTYPE_BF16),
           thin = demand_on("h200-sxm", MATMUL(16, 28672, 8192), DTYPE_BF16);
    g_assert_cmpfloat(run_for(system, square, 1), ==, square.us);
    assert_near(run_for(system, square, 2e5), 1715.4, 0.05); // as measured after 1.5 s of load
    assert_near(run_for(system, thin, 2e5), thin.us, 0.01);
    g_assert_cmpfloat(run_for(capped, square, 2e5), >, 1.2 * run_for(system, square, 2e5));
    // A long kernel meets the limit by its own draw, and a pause lets the next start afresh.
    Power power = {0};
    assert_near(power_run(&power, system, 0, 1e7, square.watts), power_slowdown(system, square.watts), 1e-3);
    g_assert_cmpfloat(power_run(&power, system, picos_from_us(2e7), 100, square.watts), ==, 1);
}

// The rows of a matmul of 8192 cubed beside waiting blocks, less the 60 us that the GPU took to wake.
static void test_beside_channels(void) {
    static const double rows[][2] = {{2, 1502.7}, {8, 1567.5}, {16, 1719.9}, {24, 1719.2}, {32, 1855}};
    Demand demand = demand_on("h200-sxm", MATMUL(8192, 8192, 8192), DTYPE_BF16);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        Gpu gpu = {.sms = 132};
        gpu_reserve(&gpu, 0, rows[i][0]);
        gpu_start(&gpu, 0, demand, 0, NULL);
        assert_near(picos_to_us(gpu_next(&gpu)) / demand.us, rows[i][1] / 1405.7, 0.07);
        gpu_clear(&gpu);
    }
}

// The expected largest of 1, 2, 8 and 1,000 normal draws, from tables.
static void test_slowest_chip(void) {
    g_autoptr(SkewSystem) system = test_system(NULL, "gpu.spread=1");
    g_assert_cmpfloat(slowest_chip(system, 1), ==, 1);
    assert_near(slowest_chip(system, 2), 1.564, 0.02);
    assert_near(slowest_chip(system, 8), 2.424, 0.01);
    assert_near(slowest_chip(system, 1000), 4.241, 0.01);
}

static void test_pageable_uploads(void) {
    g_autoptr(SkewSystem) system = test_system("h200-sxm", NULL);
    assert_near(host_staging_us(system, 16 << 20), 1335.7, 0.1);
    assert_near(host_staging_us(system, 256 << 20), 44308, 0.1);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/kernel/matmuls", test_matmuls);
    g_test_add_func("/kernel/attention-flops", test_attention_flops);
    g_test_add_func("/kernel/attention-times", test_attention_times);
    g_test_add_func("/kernel/all-sizes", test_all_sizes);
    g_test_add_func("/kernel/power", test_power);
    g_test_add_func("/kernel/beside-channels", test_beside_channels);
    g_test_add_func("/kernel/slowest-chip", test_slowest_chip);
    g_test_add_func("/kernel/pageable-uploads", test_pageable_uploads);
    return g_test_run();
}
