// Replaying one file: the host is elastic, and waits are recorded or inferred. A matching span proves little, so each
// test changes a duration and asks what follows it.
#include "tests/import/profile_sketch.h"

#include <string.h>

#define assert_span(path, options, us) g_assert_cmpfloat_with_epsilon(sketch_span(path, options), us, 1e-3)
#define DOUBLED "--set kernel.scale=2"

static void assert_imports(const char *path, const char *part) {
    g_auto(Ran) ran = test_skew("import %s", path);
    (*part == '\'' ? test_has_record : test_contains)(ran.out, part, G_STRLOC);
}

static void sync_record(Sketch *sketch, int stream, int on_stream, int record) {
    g_autofree char *more =
        g_strdup_printf(",'wait_on_stream':%d,'wait_on_cuda_event_record_corr_id':%d", on_stream, record);
    sketch_op(sketch, "cuda_sync", "Sync", stream, 0, 0, more);
}

// A kernel of 1,000 us, a call that returns as it ends, 500 us of the host, and a kernel of 100.
static void host_blocks(void) {
    const struct {
        const char *call;
        int stream, on_stream; // of a record, if either is not 0
        const char *line;
    } cases[] = {{"cudaDeviceSynchronize", 0, 0, "'op':'stream_sync','inferred':false"},
                 {"hipStreamSynchronize", 0, 0, "'inferred':true"},
                 {"cudaStreamSynchronize", 7, -1, "'op':'stream_sync','inferred':false"},
                 {"cudaEventSynchronize", 0, 0, "'inferred':true"},
                 {"cudaEventSynchronize", -1, 7, "'inferred':true"},
                 {"cudaFree", 0, 0, "'name':'cudaFree'"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Sketch sketch = sketch_begin(1e6);
        sketch_kernel(&sketch, "first", 7, 0, 0, 1000, "");
        sketch_call(&sketch, cases[i].call, 10, 993);
        if (cases[i].stream)
            sync_record(&sketch, cases[i].stream, cases[i].on_stream, -1);
        sketch.thread = 2;
        sketch_kernel(&sketch, "second", 8, 1500, 1500, 100, "");
        g_autofree char *path = sketch_save(&sketch, "blocks.json", 0, 0);
        assert_span(path, DOUBLED, 2700);
        assert_span(path, "--set kernel.scale=0.5", 1050);
        assert_span(path, "--set host.scale=2", 2100);
        assert_imports(path, cases[i].line);
    }
}

static void copies_block_only_if_pageable(void) {
    const struct {
        const char *call, *copy;
        double length, span_us;
    } cases[] = {{"cudaMemcpyAsync", "Memcpy DtoH (Device -> Pageable)", 1092, 2700},
                 {"cudaMemcpyAsync", "Memcpy HtoD (Pageable -> Device)", 1050, 2700},
                 {"hipMemcpyWithStream", "Memcpy HtoD (Host -> Device)", 1092, 2700},
                 {"cudaMemcpyAsync", "Memcpy HtoD (Pinned -> Device)", 5, 2100}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Sketch sketch = sketch_begin(1e6);
        sketch_kernel(&sketch, "first", 7, 0, 0, 1000, "");
        sketch_call(&sketch, cases[i].call, 10, cases[i].length);
        sketch_op(&sketch, "gpu_memcpy", cases[i].copy, 7, 1000, 100, ",'bytes':1000000");
        sketch_kernel(&sketch, "second", 8, 1500, 1500, 100, "");
        g_autofree char *path = sketch_save(&sketch, "copies.json", 0, 0);
        assert_span(path, DOUBLED, cases[i].span_us);
    }
}

static void copies_follow_their_link(void) {
    Sketch sketch = sketch_begin(1e6);
    for (int stream = 0; stream < 4; stream++) {
        sketch_call(&sketch, "cudaMemcpyAsync", -5, 5);
        sketch_op(&sketch, "gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", stream, 0, 50000, ",'bytes':1e9");
    }
    g_autofree char *path = sketch_save(&sketch, "link.json", 0, 0);
    assert_near(sketch_span(path, "--set pcie.gb_per_s=15.75"), 100000, 0.001);
    assert_span(path, DOUBLED, 50000);
}

// The wait cost no time, so only a record can tell of it.
static void recorded_waits(void) {
    for (int known = 0; known < 3; known++) {
        Sketch sketch = sketch_begin(1e6);
        sketch_kernel(&sketch, "producer", 7, 0, 0, 100, "");
        uint32_t record = sketch_call(&sketch, "cudaEventRecord", 5, 1);
        sketch_kernel(&sketch, "later", 7, 20, 100, 200, "");
        sketch_call(&sketch, "cudaStreamWaitEvent", 190, 1);
        sync_record(&sketch, 8, known ? 7 : -1, known == 2 ? (int)record : -1);
        sketch_kernel(&sketch, "consumer", 8, 200, 200, 1000, "");
        g_autofree char *path = sketch_save(&sketch, "recorded.json", 0, 0);
        assert_span(path, "--set kernel.scale=5", known ? 5500 : 5200);
        assert_imports(path, known == 2 ? "'op':'wait','event':'e0','inferred':false"
                             : known    ? "'event':'e0','inferred':true"
                                        : "'op':'kernel'");
    }
}

static void inferred_waits_and_residuals(void) {
    Sketch sketch = sketch_begin(1e6);
    sketch_kernel(&sketch, "producer", 7, 0, 0, 1000, "");
    sketch_kernel(&sketch, "consumer", 8, 10, 1000, 100, "");
    sketch_kernel(&sketch, "late", 8, 20, 1900, 100, "");
    g_autofree char *path = sketch_save(&sketch, "inferred.json", 0, 0);
    assert_span(path, DOUBLED, 3200);
    assert_span(path, "--no-residuals", 1200);
    g_auto(Ran) ran = test_skew("run %s " DOUBLED, path);
    assert_contains(ran.out, "40.0% of the span has no visible cause");
    assert_contains(ran.out, "(+60.0%)");
    g_assert_true(strstr(ran.out, "replayed") < strstr(ran.out, "predicted"));
    g_assert_null(strstr(ran.out, "bound by the host"));
}

static void host_bound(void) {
    Sketch sketch = sketch_begin(1e6);
    for (int i = 0; i < 10; i++)
        sketch_kernel(&sketch, "tiny", 7, 100 * i, 100 * i + 2, 10, "");
    g_autofree char *path = sketch_save(&sketch, "host.json", 0, 0);
    assert_span(path, DOUBLED, 920);
    g_auto(Ran) ran = test_skew("run %s", path);
    assert_contains(ran.out, "bound by the host");
}

// Ops from before the window, and a graph of more ops than a launch queue holds, on two streams.
static void graphs_and_ops_with_no_launch(void) {
    Sketch sketch = sketch_begin(1e6);
    sketch_op(&sketch, "kernel", "early", 7, 0, 100, "");
    sketch_op(&sketch, "gpu_memset", "Memset", 7, 100, 100, ",'bytes':8");
    sketch_call(&sketch, "cudaGraphLaunch", 5, 5);
    for (int i = 0; i < 2000; i++)
        sketch_op(&sketch, "kernel", "node", 7 + i / 1000, 200 + 10 * i, 10, "");
    sketch.correlation++;
    sketch_op(&sketch, "kernel", "launch lost", 8, 20200, 100, "");
    sketch_kernel(&sketch, "beside", 9, 30, 30, 20000, "");
    g_autofree char *path = sketch_save(&sketch, "graph.json", 0, 0);
    assert_span(path, "--set kernel.scale=0.5", 10150);
    assert_imports(path, "not in the file (3)");
}

// From the 1,024th, each launch returns only as a kernel ends.
static void full_launch_queue(void) {
    Sketch sketch = sketch_begin(1e6);
    for (int i = 0; i < 3000; i++) {
        double returned = MAX(4 * i, 100 * (i - 1023) + 1), before = MAX(4 * (i - 1), 100 * (i - 1024) + 1);
        sketch_call(&sketch, "cudaLaunchKernel", before, returned - before);
        sketch_op(&sketch, "kernel", "k", 7, 1 + 100 * i, 100, "");
    }
    g_autofree char *path = sketch_save(&sketch, "queue.json", 0, 0);
    assert_near(sketch_span(path, "--set kernel.scale=0.25"), 75000, 0.001);
}

static void one_process_with_two_gpus(void) {
    Sketch sketch = sketch_begin(1e6);
    for (int i = 0; i < 2; i++) {
        sketch.device = 3 + 2 * i;
        sketch_kernel(&sketch, "k", 7, 10 * i, 10 * i, 100 + 100 * i, "");
        sketch_kernel(&sketch, "ncclBroadcastRingLLKernel_copy_i8", 7, 10 * i + 5, 100 + 110 * i, 150 - 110 * i, "");
    }
    sketch_call(&sketch, "cudaMemcpyPeerAsync", 20, 5);
    sketch_op(&sketch, "gpu_memcpy", "Memcpy PtoP", 7, 250, 10, ",'bytes':4096");
    g_autofree char *path = sketch_save(&sketch, "devices.json", 0, 0);
    g_autoptr(cJSON) result = sketch_run(path, "");
    g_assert_cmpfloat(test_number(cJSON_GetArrayItem(cJSON_GetObjectItem(result, "ranks"), 1), "compute_us"), ==, 200);
    g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(result, "warnings")), ==, 1);
}

static void recorded_fields_are_checked(void) {
    const char *const cases[][2] = {
        {"}|{'op':'memcpy','bytes':8}", "needs the field `direction`"},
        {"}|{'op':'memset','dst':'x','bytes':8}", "is for a memset with no buffers"},
        {"}|{'op':'all_reduce','bytes':8,'wait_us':1}", "add `us`"},
        {"}|{'op':'kernel','call_us':-1}", "a number from 0"},
        {"}|{'op':'comm','comm':'c','ranks':[0],'spans':[1]}", "the members among them"},
        {"}|{'op':'comm','comm':'c','ranks':[0],'spans':[0,2]}", "no GPU 2 among 2"},
        {",'recorded':1}", "an object"},
        {",'recorded':{'ranks':[1,0],'gpu_span_us':1}}", "a rising list"},
        {",'recorded':{'ranks':[0],'gpu_span_us':1,'system':'/etc/passwd'}}", "no built-in system"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *quoted = g_strconcat("{'skew':1,'ranks':2", cases[i][0], NULL),
                        *path = test_quoted_file("fields.jsonl", quoted);
        g_auto(Ran) ran = test_skew("run %s", path);
        g_assert_cmpint(ran.status, ==, 2);
        assert_contains(ran.err, cases[i][1]);
    }
}

static bool is_host_bound(const char *path) {
    g_autoptr(cJSON) json = sketch_run(path, "");
    return cJSON_IsTrue(cJSON_GetObjectItem(cJSON_GetObjectItem(json, "replay"), "host_bound"));
}

// The host is silent from a launch until `resumes`, while the GPU runs 5,000 us of earlier work and then that kernel.
static void spinning_host(void) {
    static const char notify[] = "void deep_ep::internode::notify_dispatch<false, 8>(int const*)";
    const struct {
        const char *kernel;
        double resumes;
        bool spun;
    } cases[] = {{notify, 5080, true}, {"signal", 5110, true}, {"signal", 5080, false}, {"signal", 5400, false}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Sketch sketch = sketch_begin(1e6);
        sketch_kernel(&sketch, "experts", 7, 0, 0, 5000, "");
        sketch_kernel(&sketch, cases[i].kernel, 7, 20, 5000, 100, "");
        sketch_call(&sketch, "cudaEventQuery", cases[i].resumes, 1);
        sketch_kernel(&sketch, "next", 7, 5500, 5500, 100, "");
        g_autofree char *path = sketch_save(&sketch, "spin.json", 0, 16);
        g_assert_cmpint(is_host_bound(path), ==, !cases[i].spun);
        g_assert_cmpint(sketch_span(path, "--set kernel.scale=0.5") < 3100, ==, cases[i].spun);
    }
}

static void polling_host(void) {
    Sketch sketch = sketch_begin(1e6);
    sketch_kernel(&sketch, "first", 7, 0, 0, 5000, "");
    for (int at = 10; at <= 5010; at += 50)
        sketch_call(&sketch, "cudaEventQuery", at, 2);
    sketch_kernel(&sketch, "second", 7, 5100, 5100, 100, "");
    g_autofree char *path = sketch_save(&sketch, "poll.json", 0, 0);
    g_assert_false(is_host_bound(path));
    assert_span(path, DOUBLED, 10300);
}

static void deep_ep_communicates(void) {
    Sketch sketch = sketch_begin(1e6);
    sketch_kernel(&sketch, "void deep_ep::layout::get_dispatch_layout<256>(long const*)", 7, 0, 0, 100, "");
    sketch_kernel(&sketch, "void deep_ep::internode::dispatch<false, 8>(int4*)", 7, 10, 100, 1000, "");
    sketch_kernel(&sketch, "void dpsk::ep::internode::combine<false, 8>(int4*)", 7, 20, 1100, 2000, "");
    g_autofree char *path = sketch_save(&sketch, "deep_ep.json", 0, 16);
    assert_span(path, "--set comm.scale=2", 6100);
    assert_span(path, DOUBLED, 3200);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/profile-replay/host-blocks", host_blocks);
    g_test_add_func("/profile-replay/pageable-copies", copies_block_only_if_pageable);
    g_test_add_func("/profile-replay/copy-links", copies_follow_their_link);
    g_test_add_func("/profile-replay/recorded-waits", recorded_waits);
    g_test_add_func("/profile-replay/inferred-waits", inferred_waits_and_residuals);
    g_test_add_func("/profile-replay/host-bound", host_bound);
    g_test_add_func("/profile-replay/spinning-host", spinning_host);
    g_test_add_func("/profile-replay/polling-host", polling_host);
    g_test_add_func("/profile-replay/deep-ep", deep_ep_communicates);
    g_test_add_func("/profile-replay/graphs", graphs_and_ops_with_no_launch);
    g_test_add_func("/profile-replay/full-queue", full_launch_queue);
    g_test_add_func("/profile-replay/two-gpus", one_process_with_two_gpus);
    g_test_add_func("/profile-replay/fields", recorded_fields_are_checked);
    return g_test_run();
}
