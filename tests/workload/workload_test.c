// The built-in workloads: clean in every layout, faulty with a bug or without a wait, and true to closed forms.
#include "sim/base/text.h"
#include "tests/support/support.h"

#include <math.h>
#include <string.h>

#define TINY "model=gpt2 layers=4 seq=128"

static const char *const WORKLOADS[] = {"collective-matmul", "llama-tp", "ddp", "fsdp", "pipeline", "moe", "llama-3d"};

// `spec` is a workload's name and its keys, without their prefixes, with spaces between. With `out` it is written too.
static SkewTrace *try_open(const char *spec, uint32_t gpus, FILE *out, GError **error) {
    g_auto(GStrv) words = g_strsplit(spec, " ", -1);
    for (char **word = words; *word; word++) {
        g_autofree char *bare = *word;
        *word = g_strconcat(word == words ? "gen:" : "work.", bare, NULL);
    }
    SkewInputOptions options = {.gpus = gpus, .settings = (const char *const *)words + 1};
    if (out)
        g_assert_true(skew_import(words[0], &options, out, NULL));
    return skew_trace_open(words[0], &options, error);
}

static SkewTrace *open_workload(const char *spec, uint32_t gpus, FILE *out) {
    g_autoptr(GError) error = NULL;
    SkewTrace *trace = try_open(spec, gpus, out, &error);
    g_assert_no_error(error);
    return trace;
}

static char **lines_of(const char *spec, uint32_t gpus) {
    g_autofree char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    skew_trace_free(open_workload(spec, gpus, out));
    g_assert_cmpint(fclose(out), ==, 0);
    return g_strsplit_set(g_strchomp(text), "\n", -1); // under ASan, g_strsplit takes quadratic time
}

static double header_number(const char *spec, uint32_t gpus, const char *field) {
    g_auto(GStrv) lines = lines_of(spec, gpus);
    g_autoptr(cJSON) header = cJSON_Parse(lines[0]);
    return test_number(header, field);
}

static double buffer_bytes(const char *spec, uint32_t gpus, const char *buffer) {
    g_auto(GStrv) lines = lines_of(spec, gpus);
    g_autofree char *start = g_strdup_printf("{\"op\":\"alloc\",\"buf\":\"%s\",\"bytes\":", buffer);
    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, start))
            return g_ascii_strtod(*line + strlen(start), NULL);
    return 0;
}

// Each hazard once, in order, with its buffer if `buffers`; "" for a clean trace.
static char *hazards_of(const SkewTrace *trace, bool buffers) {
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    g_assert_null(skew_check_warning(check, 0));
    for (size_t i = 0; skew_check_finding(check, i); i++) {
        const SkewFinding *finding = skew_check_finding(check, i);
        g_assert_cmpstr(finding->kind, ==, "race");
        g_autofree char *text = g_strjoin(" ", finding->hazard, buffers ? finding->buffer : NULL, NULL);
        if (!g_ptr_array_find_with_equal_func(found, text, g_str_equal, NULL))
            g_ptr_array_add(found, g_steal_pointer(&text));
    }
    g_assert_cmpint(skew_check_verdict(check), ==, found->len ? SKEW_FAULTY : SKEW_CLEAN);
    g_ptr_array_sort(found, compare_texts);
    g_ptr_array_add(found, NULL);
    return g_strjoinv(", ", (char **)found->pdata);
}

static void assert_hazards(const char *spec, uint32_t gpus, bool buffers, const char *expected) {
    g_test_message("%s on %u", spec, gpus);
    g_autoptr(SkewTrace) trace = open_workload(spec, gpus, NULL);
    g_autofree char *found = hazards_of(trace, buffers);
    g_assert_cmpstr(found, ==, expected);
}

typedef struct {
    double us, flops; // the latter of all GPUs
    SkewGpuTime first;
    SkewYield yield;
} Result;

static Result simulate(const char *spec, uint32_t gpus, const char *settings) {
    g_autoptr(SkewTrace) trace = open_workload(spec, gpus, NULL);
    g_autoptr(SkewSystem) system = test_system(NULL, settings);
    g_autoptr(SkewRun) run = skew_run(trace, system, NULL, NULL);
    g_assert_false(skew_run_wrong(run));
    Result result = {skew_run_time_us(run), 0, *skew_run_gpu(run, 0), skew_run_yield(run)};
    for (uint32_t gpu = 0; skew_run_gpu(run, gpu); gpu++)
        result.flops += skew_run_gpu(run, gpu)->flops;
    return result;
}

static void defaults_run_and_fit(void) {
    for (size_t i = 0; i < G_N_ELEMENTS(WORKLOADS); i++) {
        g_autoptr(cJSON) json = test_skew_json(0, "run gen:%s --json", WORKLOADS[i]);
        g_assert_cmpstr(cJSON_GetStringValue(cJSON_GetObjectItem(json, "verdict")), ==, "clean");
        g_assert_cmpint(cJSON_GetArraySize(cJSON_GetObjectItem(json, "warnings")), ==, 0);
        g_assert_cmpfloat(test_number(json, "gpus"), ==, 8);
        g_assert_cmpfloat(test_number(json, "tokens_per_s"), >, 0);
        g_assert_cmpfloat(test_number(json, "mfu"), <, 0.8);
        g_assert_true(cJSON_IsTrue(cJSON_GetObjectItem(json, "fits")));
    }
}

static void clean_at_any_count(void) {
    const uint32_t counts[] = {1, 2, 3, 6, 7, 12};
    for (size_t i = 0; i < G_N_ELEMENTS(WORKLOADS); i++) {
        g_autofree char *spec = g_strconcat(WORKLOADS[i], " steps=2", NULL);
        for (size_t k = 0; k < G_N_ELEMENTS(counts); k++)
            assert_hazards(spec, counts[k], true, "");
        skew_trace_free(open_workload(WORKLOADS[i], 1024, NULL));
    }
    assert_hazards("llama-3d layers=2 batch=256", 1024, true, "");
}

static uint32_t pick(GRand *random, uint32_t least, uint32_t most) {
    return (uint32_t)g_rand_int_range(random, (int)least, (int)most + 1);
}

static const char *pick_word(GRand *random, const char *const *words, uint32_t count) {
    return words[pick(random, 0, count - 1)];
}

static const char *const FLAGS[] = {"false", "true"}, *const STACKS[] = {"eager", "compiled", "tuned"},
                         *const SHARDS[] = {"none", "optimizer", "weights"};

typedef struct {
    uint32_t gpus, tp, ep, layers, experts, batch;
    char keys[400];
} RandomLayout;

static RandomLayout random_layout(GRand *random) {
    uint32_t tp = pick(random, 1, 3), pp = pick(random, 1, 4), cp = pick(random, 1, 2), dp = pick(random, 1, 2);
    uint32_t chunks = pp > 1 ? pick(random, 1, 3) : 1, ep = tp * cp * dp % 2 ? 1 : pick(random, 1, 2);
    RandomLayout layout = {tp * pp * cp * dp,
                           tp,
                           ep,
                           pp * chunks + pick(random, 0, 3),
                           ep > 1 ? 4 : pick(random, 1, 2),
                           dp * (chunks > 1 ? pp * pick(random, 1, 2) : pick(random, 1, 5)),
                           ""};
    g_snprintf(layout.keys, sizeof layout.keys,
               "seq=192 vocab=600 top_k=1 experts=%u layers=%u tp=%u pp=%u cp=%u ep=%u interleave=%u batch=%u "
               "shard_gpus=%u stack=%s shard=%s",
               layout.experts, layout.layers, tp, pp, cp, ep, chunks, layout.batch, pick(random, 2, 4),
               STACKS[layout.batch % 3], pick_word(random, SHARDS, 3));
    const char *const toggles[] = {"sequence_parallel", "overlap", "tp_overlap", "ep_overlap"};
    for (size_t i = 0; i < G_N_ELEMENTS(toggles); i++)
        g_strlcat(layout.keys, text_format(" %s=%s", toggles[i], pick_word(random, FLAGS, 2)).text, sizeof layout.keys);
    return layout;
}

// However the work is split, the kernels do the model's FLOPs, and a fused attention's scores once more.
static void random_layouts_do_the_work(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int trial = 0; trial < 30; trial++) {
        RandomLayout layout = random_layout(random);
        g_autofree char *spec = g_strconcat("llama-3d model=gpt2 ", layout.keys, NULL);
        assert_hazards(spec, layout.gpus, true, "");
        double tokens = layout.batch * 192.0, scores = 192.0 * 768,
               router = layout.experts > 1 ? 2.0 * 768 * layout.experts : 0;
        double forward = layout.layers * (24.0 * 768 * 768 + 2 * scores + router) + 2.0 * 768 * 600;
        double routers_repeated = layout.ep > 1 ? 0 : 3 * (layout.tp - 1) * router;
        assert_near(header_number(spec, layout.gpus, "model_flops"), 3 * tokens * forward, 1e-12);
        assert_near(simulate(spec, layout.gpus, NULL).flops,
                    tokens * (3 * forward + layout.layers * (scores + routers_repeated)), 1e-3);
    }
}

static void random_methods_are_clean(void) {
    static const char *const models[] = {"llama-3.2-1b hidden=768 kv_heads=12", "deepseek-v3", "gpt-oss-20b kv_heads=6",
                                         "qwen3-30b-a3b kv_heads=1"},
                             *const types[] = {"bf16", "fp8", "fp4", "fp32"},
                             *const recomputes[] = {"none", "selective", "full", "per-op"};
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int trial = 0; trial < 40; trial++) {
        RandomLayout layout = random_layout(random);
        const char *type = pick_word(random, types, 4), *recompute = pick_word(random, recomputes, 4);
        g_autofree char *spec = g_strdup_printf("llama-3d model=%s heads=12 %s dtype=%s recompute=%s imbalance=%d",
                                                models[trial % 4], layout.keys, type, recompute, trial);
        assert_hazards(spec, layout.gpus, true, "");
    }
    assert_hazards("llama-3d model=qwen3-30b-a3b layers=2 batch=32 tp=2 pp=1 ep=16 stack=tuned shard=weights", 32, true,
                   "");
    assert_hazards("llama-3d layers=6 tp=1 pp=2 interleave=4 shard=weights", 4, true, "");
}

// The sum of a field over the shapes of the kernels with this name.
static double shape_sum(const char *spec, uint32_t gpus, const char *name, const char *field) {
    g_auto(GStrv) lines = lines_of(spec, gpus);
    double sum = 0;
    for (char **line = lines + 1; *line; line++) {
        g_autoptr(cJSON) record = cJSON_Parse(*line);
        const cJSON *size = cJSON_GetObjectItem(cJSON_GetObjectItem(record, "shape"), field);
        if (size && g_strcmp0(cJSON_GetStringValue(cJSON_GetObjectItem(record, "name")), name) == 0)
            sum += size->valuedouble;
    }
    return sum;
}

static void kernels_have_their_shapes(void) {
    const struct {
        const char *spec, *kernel, *field;
        double size;
    } cases[] = {
        {"fsdp layers=1 tp=2", "key", "n", 512},
        {"fsdp layers=1", "attention", "kv_heads", 32},
        {"fsdp layers=1 stack=tuned", "attention", "kv_heads", 8},
        {"fsdp layers=1 tp=2", "mlp down wgrad", "k", 8192},
        {"fsdp layers=1 stack=tuned", "qkv dgrad", "k", 6144},
        {"fsdp layers=1 cp=4", "attention to other keys", "keys", 1024},
        {"fsdp layers=1 cp=4", "merge attention difference", "elements", 2 * 2048 * 4096.0},
        {"ddp layers=1 model=gpt2", "mlp up bias grad", "bytes", 1024 * 3072 * 2.0},
        {"ddp layers=1", "mlp up bias grad", "bytes", 0},
        {"fsdp layers=4 model=deepseek-v3 ep=8", "experts up", "batch", 32},
        {"fsdp layers=4 model=deepseek-v3 ep=8", "experts up", "m", 8192.0 * 8 / 32},
        {"fsdp layers=4 model=deepseek-v3 ep=8 imbalance=25", "experts up", "m", 8192.0 * 10 / 32},
        {"fsdp layers=1 model=deepseek-v3", "attention", "value_head", 128},
        {"fsdp layers=1 model=deepseek-v3", "mlp up", "n", 18432},
        {"fsdp layers=2 model=gpt-oss-20b", "attention backward", "window", 128},
        {"llama-tp layers=1 graphs=false seq=777", "attention", "keys", 777},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("%s: %s", cases[i].spec, cases[i].kernel);
        g_assert_cmpfloat(shape_sum(cases[i].spec, 8, cases[i].kernel, cases[i].field), ==, cases[i].size);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(WORKLOADS); i++) {
        g_auto(GStrv) lines = lines_of(WORKLOADS[i], 8);
        for (char **line = lines; *line; line++)
            g_assert_null(strstr(*line, "\"flops\""));
    }
}

static void presets_are_one_generator(void) {
    const char *const keys = " model=gpt2 layers=4 tp=2 pp=2 cp=2 batch=8 stack=compiled shard=weights";
    g_autofree char *whole = g_strconcat("llama-3d", keys, NULL);
    Result expected = simulate(whole, 16, NULL);
    for (size_t i = 2; i < G_N_ELEMENTS(WORKLOADS) - 1; i++) {
        g_autofree char *spec = g_strconcat(WORKLOADS[i], keys, NULL);
        Result result = simulate(spec, 16, NULL);
        g_assert_cmpfloat(result.us, ==, expected.us);
        g_assert_cmpfloat(result.yield.hbm_bytes, ==, expected.yield.hbm_bytes);
    }
}

static void faster_software_is_faster(void) {
    double us[G_N_ELEMENTS(STACKS)];
    for (size_t i = 0; i < G_N_ELEMENTS(STACKS); i++)
        us[i] = simulate(text_format("fsdp layers=8 vocab=8 stack=%s", STACKS[i]).text, 2, NULL).us;
    g_assert_cmpfloat(us[1], <, us[0]);
    g_assert_cmpfloat(us[2], <, us[1]);
    double gain = us[1] / simulate("fsdp layers=8 vocab=8 stack=compiled dtype=fp8", 2, NULL).us;
    g_assert_cmpfloat(gain, >, 1.1);
    g_assert_cmpfloat(gain, <, 1.7);
}

static void sharding_saves_memory(void) {
    const double parameters = 8.03e9, waste = 1.06;
    double none = header_number("fsdp shard=none", 16, "hbm_bytes"),
           optimizer = header_number("fsdp shard=optimizer", 16, "hbm_bytes");
    assert_near(none - optimizer, waste * parameters * 12 * 15 / 16, 0.01);
    assert_near(header_number("fsdp shard_gpus=4", 16, "hbm_bytes") - header_number("fsdp", 16, "hbm_bytes"),
                waste * parameters * 16 * 3 / 16, 0.08);
    assert_near(buffer_bytes("fsdp shard=none", 16, "grads"), parameters * 4, 0.005);
    assert_near(buffer_bytes("fsdp shard=none grads=as-weights", 16, "grads"), parameters * 2, 0.005);
}

static void recomputation_trades_flops_for_memory(void) {
    const double tokens = 128, hidden = 768, layers = 4, scores = 4 * tokens * hidden;
    Result none = simulate("ddp " TINY " attention=plain", 1, NULL);
    Result selective = simulate("ddp " TINY " attention=plain recompute=selective", 1, NULL);
    Result full = simulate("ddp " TINY " attention=plain recompute=full", 1, NULL);
    assert_near(selective.flops - none.flops, layers * tokens * scores, 1e-9);
    assert_near(full.flops - none.flops, layers * tokens * (24 * hidden * hidden + scores), 1e-9);
    assert_near(full.yield.mfu * full.us, none.yield.mfu * none.us, 1e-9);
    const struct {
        const char *spec;
        double bytes;
    } saved[] = {
        {"ddp " TINY " attention=plain", layers * tokens * (32 * hidden + 4 * 12 * tokens)},
        {"ddp " TINY " attention=plain recompute=selective", layers * tokens * 32 * hidden},
        {"ddp " TINY " recompute=full", layers * tokens * 2 * hidden},
        // The input, the results of the query, value, gate and down matmuls, and that of attention.
        {"fsdp recompute=per-op", 32 * 8192 * 2.0 * (4 * 4096 + 1024 + 14336)},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(saved); i++)
        assert_near(buffer_bytes(saved[i].spec, 1, "saved activations"), saved[i].bytes, 1e-12);
    assert_near(simulate("fsdp layers=1 recompute=per-op", 1, NULL).flops - simulate("fsdp layers=1", 1, NULL).flops,
                2.0 * 8192 * 4096 * (1024 + 4096 + 14336), 1e-9);
}

// With free links, the bubble is (pp - 1) / (microbatches x interleave) of the work.
static void pipelines_have_their_bubble(void) {
    for (uint32_t chunks = 1; chunks <= 4; chunks *= 2) {
        g_autofree char *spec = g_strdup_printf("pipeline layers=16 vocab=1 batch=16 interleave=%u", chunks);
        Result result = simulate(spec, 4, "comm.scale=0 nccl.sms=1 gpu.power_w=1e6 host.scale=0");
        assert_near(result.us / result.first.compute_us - 1, 3.0 / 16 / chunks, 0.08);
    }
    double layer = buffer_bytes("pipeline layers=1 batch=1", 1, "saved activations");
    assert_near(buffer_bytes("pipeline layers=16 batch=64", 4, "saved activations"), 16 * layer, 1e-12);
    assert_near(buffer_bytes("pipeline layers=16 batch=2", 4, "saved activations"), 8 * layer, 1e-12);
    assert_near(buffer_bytes("pipeline layers=16 batch=64 interleave=2", 4, "saved activations"), 22 * layer, 1e-12);
}

static void communication_overlaps(void) {
    const char *const specs[] = {"collective-matmul", "ddp", "fsdp layers=16 vocab=8",
                                 "moe layers=2 vocab=8 micro_batch=8"};
    for (size_t i = 0; i < G_N_ELEMENTS(specs); i++) {
        Result result = simulate(specs[i], 4, NULL);
        g_assert_cmpfloat(result.first.exposed_comm_us, <, 0.6 * result.first.comm_us);
    }
    g_assert_cmpfloat(simulate("pipeline layers=2 tp=4", 4, NULL).us, <,
                      simulate("pipeline layers=2 tp=4 tp_overlap=false", 4, NULL).us);
    Result serial = simulate("ddp overlap=false", 4, NULL);
    assert_near(serial.first.exposed_comm_us, serial.first.comm_us, 1e-6);
    g_assert_cmpfloat(simulate("llama-tp steps=16", 8, NULL).us, <,
                      simulate("llama-tp steps=16 graphs=false", 8, NULL).us);
}

// Takes out all waits on one event at a time. `implied` names the events whose order NCCL gives too.
static void assert_waits_matter(const char *spec, uint32_t gpus, const char *implied) {
    g_auto(GStrv) lines = lines_of(spec, gpus);
    g_autoptr(GHashTable) tried = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) needless = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        if (!g_str_has_prefix(*line, "{\"op\":\"wait\""))
            continue;
        g_autoptr(cJSON) record = cJSON_Parse(*line);
        const char *event = g_intern_string(cJSON_GetStringValue(cJSON_GetObjectItem(record, "event")));
        if (!g_hash_table_add(tried, (char *)event))
            continue;
        g_autofree char *quoted = g_strdup_printf("\"event\":\"%s\"", event);
        g_autoptr(GString) text = g_string_new(NULL);
        for (char **kept = lines; *kept; kept++)
            if (!g_str_has_prefix(*kept, "{\"op\":\"wait\"") || !strstr(*kept, quoted))
                g_string_append_printf(text, "%s\n", *kept);
        g_autoptr(SkewTrace) trace = skew_trace_parse("cut", text->str, NULL);
        g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
        if (skew_check_verdict(check) != SKEW_FAULTY)
            g_string_append_printf(needless, "%s;", event);
    }
    g_assert_cmpuint(g_hash_table_size(tried), >=, 2);
    g_assert_cmpstr(needless->str, ==, implied);
}

static void every_wait_matters(void) {
    assert_waits_matter("collective-matmul", 4, "");
    assert_waits_matter("collective-matmul form=all-gather steps=2", 4, "");
    assert_waits_matter("llama-tp steps=2", 2, "");
    assert_waits_matter("ddp " TINY, 2, "");
    assert_waits_matter("fsdp batch=4 " TINY, 2, "");
    assert_waits_matter("pipeline layers=4", 4, "");
    assert_waits_matter("pipeline interleave=2 " TINY, 2, "");
    assert_waits_matter("moe layers=2", 4, "");
    assert_waits_matter("llama-3d layers=4 stack=tuned", 8, "input wanted;");
    assert_waits_matter("fsdp layers=2 cp=2 shard=none", 2, "");
}

static void real_bugs_come_back(void) {
    const struct {
        const char *protocol, *hazards;
    } cases[] = {{"nccl", ""}, {"memcpy", "RAW, WAR"}, {"memcpy-ready", "RAW"}, {"memcpy-ready-done", ""}};
    const char *const forms[] = {"all-gather", "unrolled", "loop"};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t form = 0; form < G_N_ELEMENTS(forms); form++) {
            g_autofree char *spec =
                g_strdup_printf("collective-matmul form=%s protocol=%s", forms[form], cases[i].protocol);
            assert_hazards(spec, 1, false, "");
            for (uint32_t gpus = 4; gpus <= 9; gpus++)
                assert_hazards(spec, gpus, false, form ? cases[i].hazards : "");
        }
    }
    for (uint32_t gpus = 1; gpus <= 7; gpus++)
        assert_near(simulate("collective-matmul m=8 k=16 n=32 dtype=fp8", gpus, NULL).flops, 8192.0 * gpus * gpus,
                    1e-12);
    assert_hazards("llama-tp steps=2 bug=pytorch-113895", 1, true, "RAW kv, RAW logits");
    assert_hazards("llama-tp steps=1 bug=pytorch-113895", 4, true, "RAW all logits, RAW kv");
    assert_hazards("llama-tp steps=2 bug=pytorch-113895 graphs=false", 4, true, "");
}

static void models_have_their_sizes(void) {
    const struct {
        const char *model;
        double billions;
    } cases[] = {{"gpt2", 0.124},         {"gpt3-175b", 175},        {"llama-2-7b", 6.74},     {"llama-3.1-8b", 8.03},
                 {"llama-3.1-70b", 70.6}, {"llama-3.1-405b", 405.9}, {"llama-3.2-1b", 1.236},  {"mixtral-8x7b", 46.7},
                 {"olmoe-1b-7b", 6.92},   {"qwen3-30b-a3b", 30.5},   {"qwen3-235b-a22b", 235}, {"deepseek-v3", 671},
                 {"gpt-oss-120b", 116.8}, {"gpt-oss-20b", 20.9}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *serving = g_strconcat("llama-tp dtype=fp8 model=", cases[i].model, NULL);
        g_autofree char *sharded = g_strconcat("fsdp model=", cases[i].model, NULL);
        assert_near(buffer_bytes(serving, 1, "weights"), cases[i].billions * 1e9, 0.005);
        assert_near(buffer_bytes(sharded, 6, "optimizer state"), cases[i].billions * 2e9, 0.005);
    }
    assert_near(buffer_bytes("llama-tp seq=1000 batch=3", 4, "kv"), 3 * 1000 * 32 * 2 * 2 * 128 * 2.0, 1e-12);
    assert_near(buffer_bytes("llama-tp seq=1000 tp=16", 16, "kv"), 1000 * 32 * 2 * 128 * 2.0, 1e-12);
    assert_near(buffer_bytes("llama-tp seq=1000 model=deepseek-v3", 8, "kv"), 1000 * 61 * 576 * 2.0, 1e-12);
    assert_near(buffer_bytes("llama-tp seq=1000 model=gpt-oss-20b", 8, "kv"), (1000 + 128) * 12 * 128 * 2.0, 1e-12);
    assert_near(buffer_bytes("moe dtype=fp32", 16, "expert optimizer state"), 16 * 8 * 3 * 2048 * 1024 * 8.0 / 2,
                1e-12);
}

static void largest_trace_stays_small(void) {
    g_auto(GStrv) lines = lines_of("llama-3d model=llama-3.1-405b", 1024);
    assert_contains(lines[0], "TP 8, PP 16, DP 8, 16 microbatches");
    g_assert_cmpuint(g_strv_length(lines), <, 25000);
    g_auto(GStrv) few = lines_of("pipeline interleave=2 batch=64", 4),
                  many = lines_of("pipeline interleave=2 batch=6400", 4);
    g_assert_cmpuint(g_strv_length(many), ==, g_strv_length(few));
}

static void config_files(void) {
    g_autofree char *text = test_text(
        "{'model_type':'new\\u001b','text_config':{'model_type':'qwen3_moe','head_dim':32,"
        "'hidden_size':100,'num_hidden_layers':2,'num_attention_heads':6,'num_key_value_heads':null,'vocab_size':10,"
        "'intermediate_size':999,'moe_intermediate_size':7,'num_experts':4,'tie_word_embeddings':true}}");
    g_autofree char *path = test_file("config.json", text, -1), *folder = g_path_get_dirname(path);
    g_autofree char *spec = g_strconcat("ddp model=", folder, NULL);
    assert_near(buffer_bytes(spec, 1, "weights"), 2 * 100.0 * (10 + 2 * (4 * 6 * 32 + 4 + 4 * 3 * 7)), 1e-12);
    g_auto(Ran) over = test_skew("gen ddp --set work.model=%s -o %s", folder, path);
    assert_contains(over.err, "this is the input");
    const struct {
        const char *text, *err;
        int status;
    } cases[] = {
        {"{'model_type':'x\\u001b','n_layer':1,'n_embd':8,'n_head':2,'n_inner':8,'vocab_size':9}", "\"x\\x1b\"", 0},
        {"{'model_type':'llama','n_layer':1,'n_embd':8,'n_head':2}", "or `intermediate_size` or", 2},
        {"{'n_layer':1,'n_embd':8,'n_head':2,'n_inner':8,'vocab_size':9,'mamba_d_state':4}",
         "leaves out the `mamba_d_state`", 0},
        {"{'n_layer':1,'n_embd':8,'n_head':2,'n_inner':8,'vocab_size':9,'layer_types':['linear']}",
         "\"linear\" in `layer_types`", 0},
        {"{'n_layer':1,'n_embd':8,'n_head':2,'n_inner':8,'vocab_size':9,'kv_lora_rank':4}", "no `qk_nope_head_dim`", 2},
        {"{'n_layer':1.5}", "bad.json: `n_layer` is no size", 2},
        {"{'n_layer':1,'n_embd':8,'n_head':0}", "`n_head` is no size", 2},
        {"[1]", "there is no `num_hidden_layers`", 2},
        {"{|'n_layer':", "bad.json:", 2},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *contents = test_text(cases[i].text), *file = test_file("bad.json", contents, -1);
        g_auto(Ran) ran = test_skew("check gen:ddp --set work.model=%s", file);
        g_assert_cmpint(ran.status, ==, cases[i].status);
        assert_contains(ran.err, cases[i].err);
    }
}

static void bad_requests(void) {
    const struct {
        const char *spec;
        uint32_t gpus;
        const char *message;
    } cases[] = {
        {"lama-3d", 8, "did you mean `llama-3d`?"},
        {"ddp bach=8", 8, "did you mean `work.batch`?"},
        {"ddp zzzzzzzz=8", 8, "`skew gen --list` shows"},
        {"ddp batch", 8, "has no value"},
        {"ddp batch=1.5", 8, "a whole number from 1"},
        {"ddp batch=nan", 8, "a whole number from 1"},
        {"ddp dtype=bf17", 8, "did you mean `bf16`?"},
        {"ddp model=llama-3.1-8", 8, "did you mean `llama-3.1-8b`?"},
        {"ddp batch=12", 8, "make it a multiple of 8"},
        {"fsdp batch=4", 8, "make it a multiple of 8"},
        {"ddp batch=1e9", 8, "past the limit"},
        {"ddp", 300000, "limit of 262,144"},
        {"ddp heads=24", 8, "do not divide the hidden size"},
        {"ddp kv_heads=5", 8, "change `work.kv_heads`"},
        {"ddp top_k=2", 8, "cannot go to 2 of 1 experts"},
        {"llama-3d tp=4 pp=4", 8, "is 16, which does not divide 8 GPUs"},
        {"llama-3d tp=3", 6, "does not divide the 32 heads"},
        {"llama-tp tp=3", 8, "does not divide 8 GPUs"},
        {"pipeline pp=8 interleave=8", 8, "has only 32 layers"},
        {"pipeline interleave=2 batch=12", 8, "a multiple of 8"},
        {"moe ep=16", 8, "try 8"},
        {"fsdp cp=3", 8, "x `work.cp` is 3"},
        {"fsdp cp=2 seq=99", 8, "does not divide the 99 tokens"},
        {"fsdp cp=2 attention=plain", 8, "needs a fused attention"},
        {"collective-matmul m=16777216 n=16777216", 1024, "`c` would take"},
        {"llama-3d layers=128 interleave=64", 262144, "limit of 10,000,000 ops"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_test_message("%s", cases[i].spec);
        g_assert_null(try_open(cases[i].spec, cases[i].gpus, NULL, &error));
        assert_contains(error->message, cases[i].message);
    }
}

static void yields(void) {
    g_autoptr(SkewTrace) trace = test_trace("{'skew':1,'ranks':2,'tokens':10,'model_flops':1e9,'dtype':'bf16',"
                                            "'hbm_bytes':2147483649}|{'op':'host','us':1000}");
    g_autoptr(SkewSystem) system =
        test_system(NULL, "gpu.hbm_gib=2 gpu.sms=10 gpu.clock_ghz=1 gpu.flops_per_cycle.bf16=100");
    g_autoptr(SkewRun) run = skew_run(trace, system, &(SkewRunOptions){.gpus = 4}, NULL);
    SkewYield yield = skew_run_yield(run);
    assert_near(yield.tokens_per_s, 20000, 1e-9);
    assert_near(yield.mfu, 0.5, 1e-9);
    g_assert_false(yield.fits);
    g_autoptr(SkewTrace) stuck =
        test_trace("{'skew':1,'ranks':1,'tokens':10}|{'op':'host','us':5}|{'op':'await','flag':'f'}");
    g_autoptr(SkewRun) hung = skew_run(stuck, system, NULL, NULL);
    g_assert_cmpfloat(skew_run_yield(hung).tokens_per_s, ==, 0);
    g_assert_true(skew_run_yield(hung).fits);
}

static void command_line(void) {
    const struct {
        const char *arguments;
        int status;
        const char *out, *err;
    } cases[] = {
        {"gen", 2, "", "takes one workload's name"},
        {"gen ddp fsdp", 2, "", "takes one workload's name"},
        {"gen --list", 0, "\nllama-3d ", ""},
        {"gen --list gen:llama-tp", 0, "none, pytorch-113895", ""},
        {"gen --list moe --json", 0, "\"work.ep\"", ""},
        {"gen --list dpp", 2, "", "did you mean `ddp`?"},
        {"gen ddp --json", 2, "", "goes with --list"},
        {"gen ddp --gpus 0", 2, "", "a whole number"},
        {"gen ddp --set net.gb_per_s=1", 2, "", "no work.* key"},
        {"gen ddp --set work.steps=2", 0, "\"ranks\":8", "warning: `work.steps` changes nothing: ddp has no such key"},
        {"gen fsdp --set work.tp=2", 0, "(TP 2, FSDP 4,", ""},
        {"check gen:pipeline --gpus 1 --set work.interleave=2", 0, "clean", "there is one stage"},
        {"check gen:ddp --xla-permute memcpy", 2, "", "work.protocol"},
        {"run traces/latent-race.jsonl --set work.tp=2", 0, "right", "only a gen:NAME input"},
        {"run gen:ddp --gpus 1 --set work.model=llama-3.1-8b", 0, "does not fit in HBM", ""},
        {"run gen:llama-tp --gpus 1 --set work.steps=2", 0, " tokens a second\n", ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Ran) ran = test_skew("%s", cases[i].arguments);
        g_assert_cmpint(ran.status, ==, cases[i].status);
        assert_contains(ran.out, cases[i].out);
        assert_contains(ran.err, cases[i].err);
    }
}

// Only plain data parallelism is right at another GPU count.
static void written_traces_match(void) {
    g_autofree char *path = test_file("step.jsonl", "", 0);
    const char *const names[] = {"ddp", "moe", "llama-3d"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_auto(Ran) wrote = test_skew("gen %s --gpus 4 --set work.layers=2 -o %s", names[i], path);
        g_auto(Ran) direct = test_skew("run gen:%s --gpus %d --set work.layers=2 --json", names[i], i ? 4 : 6);
        g_auto(Ran) same = test_skew("run %s --json", path), grown = test_skew("run %s --gpus 6 --json", path);
        g_assert_cmpint(wrote.status, ==, 0);
        g_assert_cmpint(grown.status, ==, i ? 2 : 0);
        g_assert_cmpstr(i ? same.out : grown.out, ==, direct.out);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/workload/defaults", defaults_run_and_fit);
    g_test_add_func("/workload/any-count", clean_at_any_count);
    g_test_add_func("/workload/random-layouts", random_layouts_do_the_work);
    g_test_add_func("/workload/random-methods", random_methods_are_clean);
    g_test_add_func("/workload/shapes", kernels_have_their_shapes);
    g_test_add_func("/workload/presets", presets_are_one_generator);
    g_test_add_func("/workload/stacks", faster_software_is_faster);
    g_test_add_func("/workload/sharding", sharding_saves_memory);
    g_test_add_func("/workload/recomputation", recomputation_trades_flops_for_memory);
    g_test_add_func("/workload/bubble", pipelines_have_their_bubble);
    g_test_add_func("/workload/overlap", communication_overlaps);
    g_test_add_func("/workload/waits", every_wait_matters);
    g_test_add_func("/workload/bugs", real_bugs_come_back);
    g_test_add_func("/workload/models", models_have_their_sizes);
    g_test_add_func("/workload/rolled", largest_trace_stays_small);
    g_test_add_func("/workload/config-files", config_files);
    g_test_add_func("/workload/bad-requests", bad_requests);
    g_test_add_func("/workload/yield", yields);
    g_test_add_func("/workload/command-line", command_line);
    g_test_add_func("/workload/written", written_traces_match);
    return g_test_run();
}
