#include "sim/calibrate/collective.h"

#include "sim/engine/run.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { NOISY_ITERATIONS = 20, MOST_SIZES = 10000 };

Bench *bench_new(const SkewSystem *system, uint32_t gpus, uint32_t nodes, GError **error) {
    Topology topology;
    if (gpus > MAX_RANKS) {
        fail(error, "%u GPUs are more than the limit of %s; ask for fewer", gpus, text_count(MAX_RANKS).text);
        return NULL;
    }
    if (!topology_init(&topology, system, gpus, nodes, error))
        return NULL;
    g_autofree uint32_t *members = g_new(uint32_t, gpus);
    for (uint32_t gpu = 0; gpu < gpus; gpu++)
        members[gpu] = gpu;
    Bench *bench = g_new(Bench, 1);
    bench->topology = topology;
    bench->comm = nccl_comm_new(&bench->topology, members, gpus);
    return bench;
}

void bench_free(Bench *bench) {
    nccl_comm_free(bench->comm);
    g_free(bench);
}

static double host_us(const Bench *bench, const Setup *setup) {
    const SkewSystem *system = bench->topology.system;
    double ops = setup->collective == NCCL_SEND_RECV ? 2 : 1;
    if (!setup->one_thread)
        return (system->host.launch_us + (ops - 1) * system->host.call_us) * system->host.scale;
    return nccl_shared_launch_us(system, setup->collective == NCCL_ALL_TO_ALL ? 2.0 * setup->gpus : ops) *
           MIN(setup->gpus, bench->topology.gpus_a_node) * system->host.scale;
}

// The host and the GPUs work at once, so the slower sets the pace. So do the hops of a chain whose data is buffered.
double bench_time_us(Bench *bench, const Setup *setup, double bytes, NcclCost *cost) {
    NcclCost found = nccl_collective(bench->comm, setup->collective, 0, bytes);
    if (setup->one_thread)
        nccl_share_thread(bench->comm, &found);
    if (cost)
        *cost = found;
    double gpu_us = found.buffered ? found.own_us : found.latency_us + found.shipment.us;
    return fmax(gpu_us * bench->topology.system->comm.scale, host_us(bench, setup));
}

static char *letters_of(const char *text) {
    GString *letters = g_string_new(NULL);
    for (; *text; text++)
        if (g_ascii_isalnum(*text))
            g_string_append_c(letters, g_ascii_tolower(*text));
    if (g_str_has_suffix(letters->str, "perf"))
        g_string_truncate(letters, letters->len - strlen("perf"));
    return g_string_free(letters, false);
}

bool collective_find(const char *name, Collective *collective, GError **error) {
    g_autofree char *given = letters_of(name);
    for (*collective = 0; *collective < NCCL_COLLECTIVES; ++*collective) {
        g_autofree char *known = letters_of(COLLECTIVE_NAMES[*collective]);
        if (strcmp(given, known) == 0)
            return true;
    }
    g_autofree char *cure = text_suggest(name, COLLECTIVE_NAMES, NCCL_COLLECTIVES);
    return fail(error, "there is no collective `%.80s`; %s", name, cure);
}

double collective_bus_factor(Collective collective, uint32_t gpus) {
    if (collective >= NCCL_BROADCAST)
        return 1;
    return (collective == NCCL_ALL_REDUCE ? 2.0 : 1.0) * (gpus - 1) / gpus;
}

static bool read_size(const char *text, uint64_t *bytes, GError **error) {
    double number = text_read_size(text);
    if (!(number >= 1 && number < (double)MAX_BYTES) || number != floor(number))
        return fail(error, "`%.80s` is no size; give whole bytes from 1 to below 8 PiB, as in 4096, 64M or 1K..1G",
                    text);
    *bytes = (uint64_t)number;
    return true;
}

static bool read_sizes(const char *list, GArray *timings, GError **error) {
    g_auto(GStrv) items = g_strsplit(*list ? list : ",", ",", -1);
    for (char **item = items; *item; item++) {
        g_auto(GStrv) ends = g_strsplit(**item ? *item : " ", "..", 2);
        uint64_t least = 0, most = 0;
        if (!read_size(g_strstrip(ends[0]), &least, error) ||
            !read_size(g_strstrip(ends[ends[1] != NULL]), &most, error))
            return false;
        if (most < least)
            return fail(error, "the sizes `%.80s` fall; put the smaller first", *item);
        for (uint64_t bytes = least; bytes <= most; bytes *= 2)
            g_array_append_vals(timings, &(Timing){.bytes = bytes}, 1);
        if (timings->len > MOST_SIZES)
            return fail(error, "there are more than %s sizes; give fewer", text_count(MOST_SIZES).text);
    }
    return true;
}

static char *trace_of(const Setup *setup, uint64_t bytes, int iterations) {
    g_autofree char *calls =
        setup->collective == NCCL_SEND_RECV
            ? g_strdup_printf("{\"op\":\"group_start\"}\n{\"op\":\"send\",\"peer\":\"+1\",\"bytes\":%" PRIu64 "}\n"
                              "{\"op\":\"recv\",\"peer\":\"-1\",\"bytes\":%" PRIu64 "}\n{\"op\":\"group_end\"}",
                              bytes, bytes)
            : g_strdup_printf("{\"op\":\"%s\",\"bytes\":%" PRIu64 "%s}", COLLECTIVE_NAMES[setup->collective], bytes,
                              setup->collective >= NCCL_BROADCAST ? ",\"root\":0" : "");
    return g_strdup_printf("{\"skew\":1,\"ranks\":%u}\n{\"op\":\"repeat\",\"count\":%d}\n%s\n{\"op\":\"end\"}\n",
                           setup->gpus, iterations, calls);
}

// For steps and noise, which have no closed form. The host's part still has one, so launches are free here.
static bool simulate_timing(const Bench *bench, const Setup *setup, SkewRunOptions options, Timing *timing,
                            GError **error) {
    int iterations = options.jitter != 0 ? NOISY_ITERATIONS : 1;
    g_autofree char *text = trace_of(setup, timing->bytes, iterations);
    g_autoptr(SkewSystem) system = system_copy(bench->topology.system);
    system->host.scale = 0;
    g_autoptr(SkewTrace) trace = skew_trace_parse("collective", text, error);
    g_autoptr(SkewRun) run = trace ? skew_run(trace, system, &options, error) : NULL;
    if (run)
        timing->us = fmax(picos_to_us(run->outcome.summary.gpu_span) / iterations, host_us(bench, setup));
    return run;
}

static void add_warnings(SkewCollective *result, const SkewSystem *system, unsigned parts_used) {
    for (uint32_t i = 0; i < system->changed->len; i++) {
        const char *key = system->changed->pdata[i], *why = system_why_unused(key, parts_used);
        if (why)
            g_ptr_array_add(result->warnings, g_strdup_printf("`%s` cannot affect this run: %s", key, why));
    }
    Algorithm chosen = g_array_index(result->timings, Timing, 0).choice.algorithm;
    if (system->nccl.algo != 0 && chosen != ALGO_P2P && system->nccl.algo != chosen + 1)
        g_ptr_array_add(result->warnings,
                        nccl_unmet_algorithm(result->setup.collective, (Algorithm)(system->nccl.algo - 1)));
}

static bool time_all(SkewCollective *result, const SkewSystem *system, const SkewRunOptions *options, GError **error) {
    Setup *setup = &result->setup;
    g_autoptr(Bench) bench = bench_new(system, setup->gpus, options->nodes, error);
    if (!bench)
        return false;
    setup->nodes = topology_nodes(&bench->topology);
    unsigned parts_used = 1U << PART_COMM | 1U << PART_NCCL;
    for (uint32_t i = 0; i < result->timings->len; i++) {
        Timing *timing = &g_array_index(result->timings, Timing, i);
        NcclCost cost;
        timing->us = bench_time_us(bench, setup, (double)timing->bytes, &cost);
        timing->choice = cost.choice;
        timing->extrapolated = system_why_extrapolated(system, setup->gpus, setup->nodes, (double)timing->bytes);
        for (LinkKind kind = 0; kind < LINK_KINDS; kind++)
            parts_used |= (unsigned)(cost.shipment.pattern->peak[kind] > 0) << kind;
        bool has_steps = options->by_step && !cost.buffered && cost.choice.algorithm != ALGO_P2P;
        if ((has_steps || options->jitter != 0) && !simulate_timing(bench, setup, *options, timing, error))
            return false;
    }
    add_warnings(result, system, parts_used);
    return true;
}

SkewCollective *skew_collective(const char *op, const char *sizes, const SkewSystem *system,
                                const SkewRunOptions *options, GError **error) {
    const SkewRunOptions defaults = {0};
    options = options ? options : &defaults;
    if (options->delays) {
        fail(error, "delays name the lines of a trace, and a collective alone has none; use `skew run`");
        return NULL;
    }
    double full = system->node.gpus * MAX(options->nodes, 1);
    g_autoptr(SkewCollective) result = g_new(SkewCollective, 1);
    *result = (SkewCollective){
        g_strdup(system->name),
        {.gpus = options->gpus ? options->gpus : (uint32_t)fmin(full, UINT32_MAX), .one_thread = options->one_thread},
        g_array_new(false, false, sizeof(Timing)),
        g_ptr_array_new_with_free_func(g_free)};
    bool done = collective_find(op, &result->setup.collective, error) &&
                read_sizes(sizes ? sizes : "8..1G", result->timings, error) && time_all(result, system, options, error);
    return done ? g_steal_pointer(&result) : NULL;
}

void skew_collective_free(SkewCollective *collective) {
    if (!collective)
        return;
    g_array_unref(collective->timings);
    g_ptr_array_unref(collective->warnings);
    g_free(collective->system);
    g_free(collective);
}

double skew_collective_time_us(const SkewCollective *collective, size_t index) {
    return index < collective->timings->len ? g_array_index(collective->timings, Timing, index).us : -1;
}
