// Sharing links: skew's solver against SimGrid's, and crowds against sharing at every start and end.
#include "models/fabric/fabric.h"
#include "models/fabric/simgrid.h"
#include "sim/base/child.h"
#include "tests/support/support.h"
#include "tests/twin/seeds.h"

#include <math.h>
#include <string.h>

enum { LONGEST = 5 };

static bool compare_solvers(G_GNUC_UNUSED void *unused, GByteArray *result, GError **error) {
    const SimGridCalls *calls = simgrid_calls(error);
    SimGrid *simgrid = calls->create();
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 300); seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        uint32_t first[SIMGRID_FLOWS + 1] = {0}, crossed[SIMGRID_FLOWS * LONGEST];
        double bounds[SIMGRID_FLOWS], capacities[SIMGRID_LINKS], ours[SIMGRID_FLOWS], theirs[SIMGRID_FLOWS];
        ShareProblem problem = {(uint32_t)g_rand_int_range(dice, 1, SIMGRID_FLOWS + 1),
                                (uint32_t)g_rand_int_range(dice, 1, 20),
                                first,
                                crossed,
                                bounds,
                                capacities};
        for (uint32_t link = 0; link < problem.links; link++)
            capacities[link] = 25e9 * g_rand_int_range(dice, 1, 19);
        for (uint32_t flow = 0; flow < problem.flows; flow++) {
            bounds[flow] = 1e12 * pow(10, -g_rand_double_range(dice, 0, 3));
            first[flow + 1] = first[flow] + (uint32_t)g_rand_int_range(dice, 0, LONGEST + 1);
            for (uint32_t at = first[flow]; at < first[flow + 1]; at++)
                crossed[at] = (uint32_t)g_rand_int_range(dice, 0, (int)problem.links);
        }
        max_min_solve(&problem, ours);
        if (!calls->share(simgrid, &problem, theirs)) // the platform is full
            break;
        for (uint32_t flow = 0; flow < problem.flows; flow++)
            g_byte_array_append(result, (const guint8 *)&(double){ours[flow] / theirs[flow]}, sizeof(double));
    }
    return true;
}

static void test_solver_against_simgrid(void) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GByteArray) ratios = child_run(compare_solvers, NULL, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(ratios->len, >, 1000 * sizeof(double));
    for (size_t at = 0; at < ratios->len; at += sizeof(double)) {
        double ratio = 0;
        memcpy(&ratio, ratios->data + at, sizeof ratio);
        g_assert_cmpfloat_with_epsilon(ratio, 1, 1e-8);
    }
}

typedef struct {
    uint32_t from, to;
    double bytes;
    Picos start, end;
} Message;

typedef struct {
    const Topology *topology;
    bool exact;
    GArray *messages; // by start
} Exchange;

static bool play(void *data, GByteArray *result, GError **error) {
    const Exchange *exchange = data;
    Fabric *fabric = fabric_new(exchange->topology, exchange->exact);
    Message *first = (Message *)exchange->messages->data, *next = first, *end = first + exchange->messages->len;
    for (Picos now = 0; now != PICOS_NEVER;) {
        for (; next < end && next->start == now; next++) {
            Pattern *pattern = fabric_copy_pattern(fabric, (Location){next->from, false}, (Location){next->to, false});
            double us = next->bytes * pattern_seconds_per_byte(pattern, exchange->topology) * 1e6;
            fabric_start(fabric, now, &(TransferRequest){pattern, next->bytes, us, 1, false}, (TransferOwner){next, 0});
        }
        Picos due = 0;
        while ((due = fabric_next(fabric)) <= now)
            for (TransferOwner receipt; fabric_finish(fabric, now, &receipt);)
                ((Message *)receipt.owner)->end = now;
        now = next < end ? MIN(due, next->start) : due;
    }
    fabric_used_simgrid(fabric, error);
    fabric_free(fabric);
    g_byte_array_append(result, (const guint8 *)first, exchange->messages->len * sizeof *first);
    return true;
}

static int by_start(const void *a, const void *b) {
    const Message *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

// Every GPU sends to every other, once both have come. Sizes vary by a factor of `spread`, and GPU 1 gets more.
static GArray *random_exchange(GRand *dice, uint32_t gpus, double spread, double late_us) {
    GArray *messages = g_array_new(false, false, sizeof(Message));
    g_autofree double *comes = g_new(double, gpus);
    for (uint32_t gpu = 0; gpu < gpus; gpu++)
        comes[gpu] = late_us * g_rand_double(dice);
    for (uint32_t from = 0; from < gpus; from++) {
        for (uint32_t to = 0; to < gpus; to++) {
            Message message = {from, to, (to == 1 ? 3e6 : 2e6) / pow(spread, g_rand_double(dice)),
                               picos_from_us(fmax(comes[from], comes[to]) + 3 * g_rand_double(dice)), PICOS_NEVER};
            if (from != to)
                g_array_append_val(messages, message);
        }
    }
    g_array_sort(messages, by_start);
    return messages;
}

// What a program sees is when each GPU's last message ends.
static void test_crowds_against_exact_sharing(void) {
    uint32_t gpus = g_test_thorough() ? 96 : 32;
    double worst = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 6); seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        g_autoptr(SkewSystem) system =
            test_system("h100-sxm", seed % 6 == 5 ? "net.oversubscription=4 net.nodes_a_leaf=2" : "");
        Topology topology;
        g_assert_true(topology_init(&topology, system, gpus, 0, NULL));
        g_autoptr(GArray) messages =
            random_exchange(dice, gpus, (double[]){4, 1000, 1}[seed % 3], seed % 2 ? 10.0 * gpus : 0);
        g_autoptr(GByteArray) quick = child_run(play, &(Exchange){&topology, false, messages}, NULL),
                              exact = child_run(play, &(Exchange){&topology, true, messages}, NULL);
        g_autofree Picos *last = g_new0(Picos, 2 * (size_t)gpus);
        for (uint32_t i = 0; i < 2 * messages->len; i++) {
            const Message *message = (const Message *)(i % 2 ? exact : quick)->data + i / 2;
            g_assert_cmpint(message->end, <, PICOS_NEVER);
            Picos *ends = last + (size_t)(i % 2) * gpus;
            ends[message->from] = MAX(ends[message->from], message->end);
            ends[message->to] = MAX(ends[message->to], message->end);
        }
        double error = 0;
        for (uint32_t gpu = 0; gpu < gpus; gpu++)
            error = fmax(error, fabs((double)last[gpu] / (double)last[gpus + gpu] - 1));
        g_test_message("seed %" G_GUINT64_FORMAT ": a GPU's last end is off by %.2f%% at most", seed, 100 * error);
        worst = fmax(worst, error);
    }
    g_assert_cmpfloat(worst, >, 0);
    g_assert_cmpfloat(worst, <, 0.01);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/fabric/solver-against-simgrid", test_solver_against_simgrid);
    g_test_add_func("/fabric/crowds-against-exact-sharing", test_crowds_against_exact_sharing);
    return g_test_run();
}
