// The XLA importer: real dumps against their verdicts and thunk sequences, and small written modules for the
// constructs and the damage that those dumps lack.
#include "skew.h"

#include <glib/gstdio.h>
#include <stdlib.h>
#include <string.h>

#define DATA "tests/data/xla/"
#define CONSTRUCTS DATA "constructs"
#define TODAY DATA "jax-0.11.2/"
#define STEM "module_0001.jit_f.sm_9.0_gpu_after_optimizations"
#define HEAD "HloModule jit_f, is_scheduled=true, num_partitions=4"
#define ENTRY "\nENTRY main {\n  x = f32[4]{0} parameter(0)\n"

#define CLEAN "^clean$"
#define BOTH_WAYS "^(?=.*RAW)(?=.*WAR)"
// A copy that nobody waits for also races with the next value that XLA puts in the same bytes.
#define LATE_COPY "^(?=.*RAW)(RAW |WAW )+$"

static const struct {
    const char *path;
    const char *under_memcpy, *under_ready; // patterns of the verdicts
    bool matmul;
} DUMPS[] = {
    {DATA "jax-0.5.0/ag_matmul", CLEAN, CLEAN, true},
    // Each of its permutes lands in bytes that nothing used before, so no copy can come too early.
    {DATA "jax-0.5.0/cm_unrolled", LATE_COPY, LATE_COPY, true},
    {DATA "jax-0.10.2/ag_matmul", CLEAN, CLEAN, true},
    {DATA "jax-0.10.2/cm_unrolled", BOTH_WAYS, LATE_COPY, true},
    {DATA "jax-0.10.2/cm_loop", BOTH_WAYS, LATE_COPY, true},
    {DATA "jax-0.10.2/fsdp_step", CLEAN, CLEAN, false},
    {CONSTRUCTS, BOTH_WAYS, LATE_COPY, false},
};

// The trace as text with its double quotes made single, or else the error's message.
static char *import(const char *path, const char *permute, const char *module) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    g_autoptr(GError) error = NULL;
    bool imported = skew_import(path, &(SkewInputOptions){permute, module}, out, &error);
    fclose(out);
    char *result = imported ? g_strdelimit(g_strdup(text), "\"", '\'') : g_strconcat("error: ", error->message, NULL);
    free(text);
    return result;
}

static guint count_of(const char *text, const char *pattern) {
    g_auto(GStrv) pieces = g_regex_split_simple(pattern, text, 0, 0);
    return *text ? g_strv_length(pieces) - 1 : 0;
}

static void assert_matches(const char *text, const char *pattern) {
    if (!g_regex_match_simple(pattern, text, 0, 0))
        g_error("no match for %s in\n%s", pattern, text);
}

// "clean", or the kinds and hazards of the findings.
static char *verdict(const char *path, const char *permute, const char *module) {
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewTrace) trace = skew_trace_open(path, &(SkewInputOptions){permute, module}, &error);
    g_assert_no_error(error);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, &error);
    g_assert_no_error(error);
    GString *text = g_string_new(skew_check_verdict(check) == SKEW_CLEAN ? "clean" : "");
    const SkewFinding *finding = NULL;
    for (size_t i = 0; (finding = skew_check_finding(check, i)); i++)
        g_string_append_printf(text, "%s ", finding->hazard ? finding->hazard : finding->kind);
    for (size_t i = 0; (finding = skew_check_warning(check, i)); i++)
        g_string_append_printf(text, " warning: %s", finding->message);
    return g_string_free(text, false);
}

static void assert_verdict(const char *path, const char *permute, const char *pattern) {
    g_autofree char *found = verdict(path, permute, NULL);
    g_test_message("%s %s: %s", path, permute, found);
    assert_matches(found, pattern);
}

static void test_verdicts(void) {
    for (size_t i = 0; i < G_N_ELEMENTS(DUMPS); i++) {
        assert_verdict(DUMPS[i].path, "nccl", CLEAN);
        assert_verdict(DUMPS[i].path, "memcpy", DUMPS[i].under_memcpy);
        assert_verdict(DUMPS[i].path, "memcpy-ready", DUMPS[i].under_ready);
        assert_verdict(DUMPS[i].path, "memcpy-ready-done", CLEAN);
    }
}

static void test_flops(void) {
    g_autoptr(SkewSystem) system = skew_system_open(NULL, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(DUMPS); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(SkewTrace) trace = skew_trace_open(DUMPS[i].path, NULL, &error);
        g_autoptr(SkewRun) run = skew_run(trace, system, NULL, &error);
        g_assert_no_error(error);
        g_assert_false(skew_run_wrong(run));
        if (DUMPS[i].matmul)
            g_assert_cmpfloat_with_epsilon(skew_run_gpu(run, 3)->flops, 2.0 * 16384 * 12288 * 8192, 1e6);
    }
}

// One letter for each launch: K for work on the GPU alone, and a collective's own, in lower case if it is forked.
static char *launches_of_thunks(const char *text) {
    static const char *const kinds[][2] = {{"AllReduce", "R"},         {"AllGather", "G"}, {"ReduceScatter", "S"},
                                           {"CollectivePermute", "P"}, {"AllToAll", "A"},  {"Broadcast", "B"}};
    GString *letters = g_string_new("");
    g_autoptr(GRegex) thunk = g_regex_new("^ *(?:\\d+: )?k(\\w+)", G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    bool forked = false;
    for (g_regex_match(thunk, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *kind = g_match_info_fetch(match, 1);
        char letter = 'K';
        for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
            if (strstr(kind, kinds[i][0]))
                letter = kinds[i][1][0];
        if (!g_regex_match_simple("Async|Done|While|DynamicSlice", kind, 0, 0))
            g_string_append_c(letters, forked || g_str_has_suffix(kind, "Start") ? g_ascii_tolower(letter) : letter);
        forked = !strcmp(kind, "AsyncStart");
    }
    return g_string_free(letters, false);
}

// An instruction that takes several lines counts once, and so does a loop's condition.
static char *launches_of_trace(const char *text) {
    static const char *const kinds[][2] = {{"kernel", "K"},         {"memcpy", "K"},   {"all_reduce", "R"},
                                           {"all_gather", "G"},     {"send", "P"},     {"all_to_all", "A"},
                                           {"reduce_scatter", "S"}, {"broadcast", "B"}};
    GString *letters = g_string_new("");
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GRegex) op = g_regex_new("'op':'(\\w+)','name':'([^']+)'(?:,'rank':[^']+')?(,?'?stream')?", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(op, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *kind = g_match_info_fetch(match, 1);
        bool forked = g_match_info_get_match_count(match) > 3;
        for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
            if (!strcmp(kind, kinds[i][0]) && g_hash_table_add(seen, g_match_info_fetch(match, 2)))
                g_string_append_c(letters, forked ? g_ascii_tolower(kinds[i][1][0]) : kinds[i][1][0]);
    }
    return g_string_free(letters, false);
}

static char *read_file_ending(const char *path, const char *ending) {
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    char *text = NULL;
    for (const char *name = NULL; !text && (name = g_dir_read_name(folder));) {
        g_autofree char *file = g_build_filename(path, name, NULL);
        if (g_str_has_suffix(name, ending))
            g_file_get_contents(file, &text, NULL, NULL);
    }
    g_assert_nonnull(text);
    return text;
}

static void compare_with_thunks(const char *path, const char *module) {
    g_autofree char *ending = g_strconcat(module ? module : "", ".thunk_sequence.txt", NULL);
    g_autofree char *thunks = read_file_ending(path, ending), *trace = import(path, NULL, module);
    g_autofree char *expected = launches_of_thunks(thunks), *found = launches_of_trace(trace);
    g_assert_cmpstr(expected, !=, "");
    // The thunks of 0.5.0 do not say which collectives are synchronous.
    if (!strstr(path, "0.5.0") || g_ascii_strcasecmp(found, expected) != 0)
        g_assert_cmpstr(found, ==, expected);
}

static void test_thunks(void) {
    static const char *const modules[] = {"triton", "a2a",   "partial", "mesh2", "offload",
                                          "multi",  "bcast", "ragged",  "conv",  "attng"};
    for (size_t i = 0; i < G_N_ELEMENTS(DUMPS); i++)
        if (strcmp(DUMPS[i].path, CONSTRUCTS) != 0)
            compare_with_thunks(DUMPS[i].path, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(modules); i++)
        compare_with_thunks(CONSTRUCTS, modules[i]);
}

static void test_real_records(void) {
    static const char *const cases[][3] = {
        {DATA "jax-0.5.0/ag_matmul", NULL,
         "'all-gather-start'.*'src':'parameter 0 \\(a\\)'.*'dtype':'bf16','at':\\['dump.py:29'\\]"},
        {DATA "jax-0.5.0/ag_matmul", NULL, "'%custom-call.1.0\\{1\\}','of':'temp','offset':402653440,'bytes':33554432"},
        {DATA "jax-0.10.2/cm_loop", NULL,
         "'at':\\['dump.py:28 in [^']+','dump.py:38 in [^']+','dump.py:39 in [^']+','dump.py:58 in <module>'\\]"},
        {TODAY "prefill", NULL, "'name':'fusion-start.3'.*'reads':\\['parameter 0 [^']*','%[^']*'\\],"},
        {TODAY "prefill", NULL, "'name':'custom-call.2'.*'kind':'matmul','m':8192,'n':12288,'k':4096,'layout':'nn'"},
        {TODAY "prefill", NULL,
         "'kind':'attention','batch':2,'heads':32,'kv_heads':32,'queries':4096,'keys':4096,'head':128,'causal':true,'"
         "backend':'cudnn'"},
        {TODAY "mlp_train", NULL, "'layout':'tn'"},
        {TODAY "branching", NULL,
         "'gemm_fusion_dot_general.1'.*'m':4096,'n':4096,'k':4096.*'model.py:42 in branching.<locals>"},
        {CONSTRUCTS, "conv", "(?s)'kind':'convolution'.*'gradients':'(input|weight)'"},
        {CONSTRUCTS, "attng", "'kind':'attention'.*'backward':true"},
        {DATA "jax-0.10.2/cm_loop", NULL, "'loop_dynamic_update_slice_fusion.1'.*'mem_bytes':134217732,"},
        {DATA "jax-0.10.2/cm_loop", NULL,
         "'assumes':\\['--xla-permute nccl(.*\n)*.*'repeat','name':'while.14','count':1"},
        {DATA "jax-0.10.2/cm_loop", NULL, "^(?![^$]*'rank')[^$]*'peer':'\\+1'"},
        {CONSTRUCTS, "triton", "'flops':67108864,.*'dtype':'bf16'"},
        {CONSTRUCTS, "conv", "(?s)('flops':4718592,.*){3}"},
        {CONSTRUCTS, "attng", "(?s)'flops':16777216,.*'flops':41943040,"},
        {CONSTRUCTS, "cond", "(?s)all its branches.*'sync':true.*'op':'all_reduce'.*'op':'send'"},
        {CONSTRUCTS, "whileu", "(?s)runs twice.*'count':2.*'sync':true"},
        {CONSTRUCTS, "partial", "'op':'memset'.*'rank':0,"},
        {CONSTRUCTS, "bcast", "'op':'broadcast'.*'root':1"},
        {CONSTRUCTS, "remat", "'op':'memcpy','name':'dynamic-slice-start.1','stream'.*'bytes':524288"},
        {CONSTRUCTS, "offload", "'buf':'output \\{0\\}','bytes':524288,'space':'pinned'"},
        {CONSTRUCTS, "streams", "(?s)'ranks':1.*'stream':'compute 2'.*'stream':'compute 1'"},
        {CONSTRUCTS, "pipe", "'op':'recv'.*'rank':\\[1,2,3\\].*'stream':'p2p 0'.*'peer':'-1'"},
        {CONSTRUCTS, "hostcomp", "custom calls touch only .*HostExecute"},
        {CONSTRUCTS, NULL, "'ranks':4,'name':'17 XLA modules'"},
        {CONSTRUCTS, "module_0004", "'name':'jit_a2a'"},
        {CONSTRUCTS, "jit_mesh", "^error: .*no GPU module `jit_mesh`; did you mean `jit_mesh2`"},
        {CONSTRUCTS, "something-else", "^error: .*use one of: jit_triton, jit_cond"},
        {CONSTRUCTS "/module_0004.jit_a2a.sm_9.0a_gpu_after_optimizations.txt.gz", NULL, "'op':'all_to_all'"},
        {CONSTRUCTS "/module_0018.called_computation.cpu_after_optimizations.txt", NULL, "^error: .*no GPU module"},
        {DATA "jax-0.5.0/ag_matmul/module_0001.jit_ag_matmul.before_optimizations.txt", NULL,
         "^error: .*:1: .*not scheduled"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *trace = import(cases[i][0], NULL, cases[i][1]);
        assert_matches(trace, cases[i][2]);
    }
    g_autofree char *refusal = import(CONSTRUCTS, "memcopy", NULL);
    assert_matches(refusal, "^error: unknown --xla-permute protocol `memcopy`; did you mean `memcpy`");
}

// Imports a dump of these texts. All but the first may be NULL.
static char *import_files(const char *hlo, const char *assignment, const char *thunks,
                          char *(*how)(const char *, const char *, const char *)) {
    g_autofree char *folder = g_dir_make_tmp("skew-xla-XXXXXX", NULL);
    g_autofree char *first = g_build_filename(folder, STEM ".txt", NULL);
    g_autofree char *second = g_build_filename(folder, STEM "-buffer-assignment.txt", NULL);
    g_assert_true(g_file_set_contents_full(first, hlo, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    g_assert_true(!assignment ||
                  g_file_set_contents_full(second, assignment, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    g_autofree char *third = g_build_filename(folder, "module_0001.jit_f.thunk_sequence.txt", NULL);
    g_assert_true(!thunks || g_file_set_contents_full(third, thunks, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    char *result = how(folder, NULL, NULL);
    g_remove(third);
    g_remove(first);
    g_remove(second);
    g_rmdir(folder);
    return result;
}

static char *import_texts(const char *hlo, const char *assignment,
                          char *(*how)(const char *, const char *, const char *)) {
    return import_files(hlo, assignment, NULL, how);
}

// Gives 16 bytes to each value of a list such as "x;y|z {0}", where | joins the positions of one value.
static char *assignment_of(const char *list) {
    g_auto(GStrv) values = g_strsplit(list, ";", -1);
    GString *text = g_string_new("BufferAssignment:\nallocation 0: size 4096, preallocated-temp:\n");
    for (int i = 0; values[i]; i++)
        g_string_append_printf(text, " value: <%d v%d @0> (size=16,offset=%d): f32[4]{0}\n", i, i, 16 * i);
    for (int i = 0; values[i]; i++)
        g_string_append_printf(text, "<%d v%d @0>\n positions:\n  %s\n uses:\n", i, i, values[i]);
    g_string_replace(text, "|", "\n  ", 0);
    return g_string_free(text, false);
}

static char *import_module(const char *hlo, const char *values) {
    g_autofree char *assignment = assignment_of(values);
    return import_texts(hlo, assignment, import);
}

static void test_against_thunks(void) {
#define FUSED "\nfused {\n  p = f32[4]{0} parameter(0)\n  ROOT n = f32[4]{0} negate(p)\n}"
#define FIRST "  a = f32[4]{0} fusion(x), calls=fused\n"
#define DEPENDENT HEAD FUSED ENTRY FIRST "  ROOT b = f32[4]{0} fusion(a), calls=fused\n}\n"
#define INDEPENDENT HEAD FUSED ENTRY FIRST "  ROOT b = f32[4]{0} fusion(x), calls=fused\n}\n"
#define CHAINED "001: kCustomKernel [source | next=002 (1)] a grid\n002: kCustomKernel [prev=001 (1) | sink] b grid\n"
#define APART "001: kCustomKernel [source | sink] a grid\n002: kCustomKernel [source | sink] b grid\n"
    static const char *const cases[][3] = {
        {DEPENDENT, CHAINED, "^(?!.*pair up).*'name':'jit_f'"},
        {INDEPENDENT, APART, "^(?!.*pair up).*'name':'jit_f'"},
        {INDEPENDENT, CHAINED, "^error: .*txt:9: skew finds no conflict .*`a` and `b`, and .*sequence.txt:2 says"},
        {DEPENDENT, APART, "^error: .*txt:9: skew finds a conflict"},
        {DEPENDENT, APART "003: kGemm [source | sink]\n", "^error: .*sequence.txt:1: this lists 1 calls of cuBLAS"},
        {DEPENDENT, APART "003: kCopy [source | sink]\n", "'assumes':.*do not pair up"},
    };
    g_autofree char *assignment = assignment_of("x;a;b");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *trace = import_files(cases[i][0], assignment, cases[i][1], import);
        assert_matches(trace, cases[i][2]);
    }
}

// These ran on an H200. The trip count of `branching` is not in its dump, so its time cannot be told.
static void test_measured_dumps(void) {
    static const struct {
        const char *path;
        double measured_us;
    } dumps[] = {
        {TODAY "mlp_train", 4712}, {TODAY "prefill", 36836}, {TODAY "remat_train", 31003}, {TODAY "branching", 0}};
    g_autoptr(SkewSystem) system = skew_system_open("h200-sxm", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(dumps); i++) {
        assert_verdict(dumps[i].path, "nccl", CLEAN);
        g_autofree char *text = import(dumps[i].path, NULL, NULL);
        g_assert_null(strstr(text, "do not pair up"));
        g_autoptr(SkewTrace) trace = skew_trace_open(dumps[i].path, NULL, NULL);
        g_autoptr(SkewRun) run = skew_run(trace, system, NULL, NULL);
        if (dumps[i].measured_us > 0)
            g_assert_cmpfloat_with_epsilon(skew_run_time_us(run) / dumps[i].measured_us, 1, 0.12);
    }
}

static void test_groups(void) {
    static const char *const cases[][4] = {
        {", num_partitions=8", "all-reduce",
         "channel_id=1, use_global_device_ids=true, replica_groups=[2,4]<=[2,2,2]T(1,0,2)", "0,1,4,5 2,3,6,7"},
        {", num_partitions=4", "all-to-all", "channel_id=1, replica_groups=mesh['a'=2,'b'=2] {'a'}", "0,2 1,3"},
        {", num_partitions=4", "all-to-all", "channel_id=1, replica_groups=mesh['a'=2,'b'=2] {'b','a'}", "0,2,1,3"},
        {", num_partitions=4", "all-to-all", "channel_id=1, replica_groups=mesh['a'=4] {'a':(1)2}", "0,2 1,3"},
        {", num_partitions=4", "all-to-all",
         "channel_id=1, replica_groups=mesh['a'=4], device_ids=([2,2]T(1,0)) {'a':(2)2}", "0,2 1,3"},
        {", num_partitions=4", "all-to-all",
         "channel_id=1, replica_groups=mesh['a'=2,'b'=2], device_ids=(3,0,1,2) {'b'}", "3,0 1,2"},
        {", replica_count=2, num_partitions=2", "all-reduce", "replica_groups={}", "0,2 1,3"},
        {", replica_count=2, num_partitions=2", "all-reduce", "channel_id=1, replica_groups={{0},{1}}", "0,1 2,3"},
        {", replica_count=2, num_partitions=2", "all-to-all", "channel_id=1, replica_groups={{1,0}}", "1,0 3,2"},
        {"", "all-reduce", "replica_groups={{0,3},{1,2}}", "0,3 1,2"},
    };
    g_autoptr(GRegex) others = g_regex_new("^.*'op':'comm'.*\\[(.*)\\]\\}\n|^.*\n", G_REGEX_MULTILINE, 0, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *hlo =
            g_strdup_printf("HloModule jit_f, is_scheduled=true%s" ENTRY "  ROOT y = f32[4]{0} %s(x), %s\n}\n",
                            cases[i][0], cases[i][1], cases[i][2]);
        g_autofree char *trace = import_module(hlo, "x;y");
        g_autofree char *groups = g_regex_replace(others, trace, -1, 0, "\\1 ", 0, NULL);
        g_assert_cmpstr(g_strstrip(groups), ==, cases[i][3]);
    }
}

static void test_constructs(void) {
    static const char *const cases[][3] = {
        {HEAD "\ncommand_buffer {\n  p = f32[4]{0} parameter(0)\n  ROOT n = f32[4]{0} negate(f32[4]{0} %p)\n}" ENTRY
              "  ROOT c = f32[4]{0} call(x), to_apply=command_buffer\n}\n",
         "x|p;n|c", "'name':'n'.*'reads':\\['%v0'\\],'writes':\\['%v1'\\]"},
        {HEAD ENTRY "  s = ((f32[4]{0}), f32[4]{0}) reduce-scatter-start(x), channel_id=1, replica_groups={}\n"
                    "  ROOT d = f32[4]{0} reduce-scatter-done(s)\n}\n",
         "x|s {0,0};s {1}|d", "(?s)'reduce_scatter','name':'s','stream':'comm'.*'dst':'%v1'.*'wait','event':'s'"},
        {HEAD "\nfused {\n  p = f32[4]{0} parameter(0)\n  ROOT r = f32[4]{0} reduce-scatter(p), channel_id=1\n}" ENTRY
              "  ROOT f = f32[4]{0} fusion(x), kind=kCustom, calls=fused\n}\n",
         "x;f", "'reduce_scatter','name':'f'.*'bytes':16.*\n.*'us':0,'reads':\\['%v0'\\],'writes':\\['%v1'\\]"},
        {HEAD ENTRY "  t = token[] after-all()\n  o = token[] outfeed(x, t)\n"
                    "  ROOT i = (f32[4]{0}, token[]) infeed(o)\n}\n",
         "x;i {0}", "'name':'o'.*'dst':\\{'buf':'host staging'.*\n.*'name':'i','src':\\{'buf':'host staging'"},
        {HEAD ENTRY
         "  ROOT y = s4[32]{0:E(4)} custom-call(x), custom_call_target=\"mine\", backend_config={\n\"a\":1}\n}\n",
         "x;y", "(?s)\\(mine\\).*'mem_bytes':32,"},
        {HEAD ENTRY "  ROOT y = f32[4] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n}\n", "x;y",
         "'flops':8,.*'dtype':'tf32'"},
        {HEAD ENTRY "  ROOT y = f32[4] dot(x, x), rhs_contracting_dims={0}, operand_precision={highest,highest}\n}\n",
         "x;y", "'flops':8,.*'dtype':'fp32'"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} all-gossip(x), replica_groups={{0,1}}\n}\n", "x;y",
         "^error: .*txt:4: skew does not know the opcode `all-gossip`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x), replica_groups={{0,1}}\n}\n", "x;y",
         "^error: .*txt:4: skew cannot import the `negate`"},
        {HEAD ENTRY
         "  t = (f32[4], (f32[4], f32[4])) custom-call(x)\n  ROOT y = f32[4]{0} add(%t#1#1, f32[4] %t#0)\n}\n",
         "x;t {0};t {1,0};t {1,1};y", "'name':'y'.*'reads':\\['%v3','%v1'\\]"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x#0)\n}\n", "x;y", "^error: .*txt:4: .* element that is not in `x`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(%x@1)\n}\n", "x;y", "^error: .*txt:4: .*know the operand `%x@1`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(move %x)\n}\n", "x;y", "^error: .*txt:4: .*`move"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(f32[8] x)\n}\n", "x;y", "^error: .*txt:4: two different shapes"},
        {HEAD ENTRY "  ROOT y = q32[4]{0} negate(x)\n}\n", "x;y", "^error: .*txt:4: .*element type `q32`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x) on 2\n}\n", "x;y", "^error: .*txt:4: .*syntax `on 2`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x), also=%x\n}\n", "x;y", "^error: .*txt:4: .*attribute `also`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} all-reduce(x), lazy=true\n}\n", "x;y", "^error: .*txt:4: .*attribute `lazy`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x), lazy=true\n}\n", "x;y", "'assumes':.*does not know .*\\(lazy\\)"},
        {HEAD "\nalias x = y" ENTRY "}\n", "x", "^error: .*txt:2: .*line `alias x = y`"},
        {HEAD ENTRY "  ROOT y = f32[2]{0} negate(x)\n}\n", "x;y",
         "^error: .*txt:4: .*`y\\{\\}` takes 8 bytes, .* gives it 16"},
        {HEAD ENTRY
         "  ROOT y = f32[4]{0} all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{0,4}}\n}\n",
         "x;y", "^error: .*txt:4: the `replica_groups` of `y`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} collective-permute(x), channel_id=1, source_target_pairs={{0,1},{2,1}}\n}\n",
         "x;y", "^error: .*txt:4: the `source_target_pairs` of `y`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} call(x), to_apply=main\n}\n", "x;y", "^error: .*txt:4: .*computation `main`"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} while(x)\n}\n", "x;y", "^error: .*txt:4: the while `y` lacks"},
        {HEAD ENTRY "  ROOT y = f32[4]{0} negate(x)\n}\n", "x", "^error: .*txt:4: `y\\{\\}` has no buffer"},
        {"HloModule f, is_scheduled=true, num_partitions=99999999999" ENTRY, "x", "^error: .*txt:1: .*limit"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *trace = import_module(cases[i][0], cases[i][1]);
        assert_matches(trace, cases[i][2]);
    }
}

// The recv that one iteration starts is ended by the next, which reads what arrived.
static void test_pipelined_transfer(void) {
#define STATE "(f32[4]{0}, u32[], token[])"
#define PAIRS "channel_id=1, frontend_attributes={_xla_send_recv_source_target_pairs=\"{{0,1},{1,2},{2,3}}\"}\n"
    static const char hlo[] =
        HEAD "\nbody {\n  p = " STATE " parameter(0)\n  d = (f32[4]{0}, token[]) recv-done(p), channel_id=1\n"
             "  g = f32[4]{0} get-tuple-element(d), index=0\n  n = f32[4]{0} negate(g)\n  t = token[] after-all()\n"
             "  s = " STATE " send(n, t), " PAIRS "  e = token[] send-done(s), channel_id=1\n"
             "  ROOT r = " STATE " recv(t), " PAIRS "}\n"
             "condition {\n  q = " STATE " parameter(0)\n  ROOT k = pred[] constant(true)\n}" ENTRY
             "  u = token[] after-all()\n  r0 = " STATE " recv(u), " PAIRS "  w0 = " STATE " opt-barrier(r0)\n"
             "  w = " STATE " while(w0), condition=condition, body=body, "
             "backend_config={\"known_trip_count\":{\"n\":\"3\"}}\n"
             "  d1 = (f32[4]{0}, token[]) recv-done(w), channel_id=1\n  s1 = " STATE " send(x, u), " PAIRS
             "  ROOT e1 = token[] send-done(s1), channel_id=1\n}\n";
    g_autofree char *assignment = assignment_of("x;r0 {0}|r {0}|g;n");
    g_autofree char *found = import_texts(hlo, assignment, verdict), *trace = import_texts(hlo, assignment, import);
    g_assert_cmpstr(found, ==, "clean");
    g_assert_cmpuint(count_of(trace, "'wait','event':'recv on channel 1'"), ==, 2);
}

static char *import_rings(guint gpus, guint ring) {
    g_autoptr(GString) hlo = g_string_new("");
    g_string_printf(hlo,
                    "HloModule f, is_scheduled=true, num_partitions=%u" ENTRY
                    "  ROOT y = f32[4]{0} collective-permute(x), channel_id=1, source_target_pairs={",
                    gpus);
    for (guint i = 0; i < gpus; i++)
        g_string_append_printf(hlo, "%s{%u,%u}", i ? "," : "", i, i / ring * ring + (i + 1) % ring);
    return import_module(g_string_append(hlo, "}\n}\n")->str, "x;y");
}

static void test_size_at_scale(void) {
    g_autofree char *small = import_rings(4, 4), *large = import_rings(16384, 16384), *mesh = import_rings(16384, 8);
    g_assert_cmpuint(strlen(large), <, strlen(small) + 16);
    g_assert_cmpuint(count_of(mesh, "\n"), ==, count_of(small, "\n") + 2);
}

// Each computation calls the one before `calls` times.
static void assert_calls_refused(int levels, int calls) {
    g_autoptr(GString) hlo = g_string_new(HEAD "\nc0 {\n  ROOT t = token[] after-all()\n}\n");
    for (int level = 1; level <= levels; level++) {
        g_string_append_printf(hlo, "%sc%d {\n", level == levels ? "ENTRY " : "", level);
        for (int i = 0; i < calls; i++)
            g_string_append_printf(hlo, "  %st%d = token[] call(), to_apply=c%d\n", i ? "" : "ROOT ", i, level - 1);
        g_string_append(hlo, "}\n");
    }
    g_autofree char *message = import_module(hlo->str, "x");
    assert_matches(message, "^error: .*txt:\\d+: the calls of .* pass the limit");
}

static void test_limits(void) {
    assert_calls_refused(10000, 1);
    assert_calls_refused(50, 2);
}

static char *as_saved_on_windows(const char *text) {
    GString *saved = g_string_new(text);
    g_string_replace(saved, "\n", "\r\n", 0);
    return g_string_free(g_string_prepend(saved, "\xEF\xBB\xBF"), false);
}

static void test_damage(void) {
    g_autofree char *hlo = read_file_ending(DUMPS[1].path, "after_optimizations.txt");
    g_autofree char *assignment = read_file_ending(DUMPS[1].path, "assignment.txt");
    g_autofree char *whole = import_texts(hlo, assignment, import), *alone = import_texts(hlo, NULL, import);
    assert_matches(alone, "^error: .*txt:1: the module has no \\*-buffer-assignment.txt");
    g_autofree char *saved_hlo = as_saved_on_windows(hlo), *saved_assignment = as_saved_on_windows(assignment);
    g_autofree char *saved = import_texts(saved_hlo, saved_assignment, import);
    g_assert_cmpstr(saved, ==, whole);
    // A file cut anywhere is refused with a place, unless all that it lost was not needed.
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 400; i++) {
        g_autofree char *cut = g_strdup(i % 2 ? hlo : assignment);
        cut[g_rand_int_range(random, 0, (gint32)strlen(cut))] = '\0';
        g_autofree char *result = import_texts(i % 2 ? cut : hlo, i % 2 ? assignment : cut, import);
        if (count_of(result, "\n") != count_of(whole, "\n"))
            assert_matches(result, "^error: .*txt:\\d+: .*; ");
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/xla/thunks", test_thunks);
    g_test_add_func("/xla/real-records", test_real_records);
    g_test_add_func("/xla/against-thunks", test_against_thunks);
    g_test_add_func("/xla/measured-dumps", test_measured_dumps);
    g_test_add_func("/xla/groups", test_groups);
    g_test_add_func("/xla/constructs", test_constructs);
    g_test_add_func("/xla/size-at-scale", test_size_at_scale);
    g_test_add_func("/xla/limits", test_limits);
    g_test_add_func("/xla/damage", test_damage);
    g_test_add_func("/xla/verdicts", test_verdicts);
    g_test_add_func("/xla/pipelined-transfer", test_pipelined_transfer);
    g_test_add_func("/xla/flops", test_flops);
    return g_test_run();
}
