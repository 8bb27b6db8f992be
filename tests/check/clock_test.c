// Clocks of many chains, which are tries, against plain arrays of ticks.
#include "sim/order/clock.h"
#include "tests/support/support.h"

#include <string.h>

enum { HOMES = 5, CHAINS = 300, CLOCKS = 6, STEPS = 600 };

typedef struct {
    Clock *clock;
    uint64_t ticks[CHAINS];
} Pair;

static void assert_same(const Chains *chains, const Pair *pair) {
    for (uint32_t i = 0; i < CHAINS; i++)
        g_assert_cmpuint(clock_tick(pair->clock, ((Chain *)chains->chains->pdata[i])->key), ==, pair->ticks[i]);
}

// `to` takes what a clock of `home` keeps of `from`, where no homes are neighbours. The rest must be noted as dropped.
static void take_kept(const Chains *chains, Pair *to, const Pair *from, uint32_t home) {
    for (uint32_t i = 0; i < CHAINS; i++) {
        const Chain *chain = chains->chains->pdata[i];
        if (chain_home(chain) == home || chains->exact[chain_home(chain)])
            to->ticks[i] = MAX(to->ticks[i], from->ticks[i]);
        else
            g_assert_cmpuint(chain->leaked, >=, from->ticks[i]);
    }
}

static void meet(const Chains *chains, Pair *to, const Pair *a, const Pair *b) {
    Clock *join_node = NULL;
    const Pair *members[] = {a, b};
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
        if (members[i]->clock)
            clock_join_node_gather(chains, &join_node, members[i]->clock);
    clock_join_node_seal(&join_node);
    if (join_node)
        clock_join_node_share(chains, &to->clock, join_node, 0);
    clock_unref(join_node);
    take_kept(chains, to, a, HOMES);
    take_kept(chains, to, b, HOMES);
}

static void take_a_step(const Chains *chains, GRand *random, Pair *to, const Pair *from, const Pair *third) {
    int kind = g_rand_int_range(random, 0, 20);
    uint32_t home = g_rand_int_range(random, 0, HOMES);
    if (kind == 0) {
        clock_unref(g_steal_pointer(&to->clock));
        memset(to->ticks, 0, sizeof to->ticks);
    } else if (kind < 4) {
        clock_join(&to->clock, from->clock);
        for (uint32_t i = 0; i < CHAINS; i++)
            to->ticks[i] = MAX(to->ticks[i], from->ticks[i]);
    } else if (kind < 6) {
        clock_import(chains, &to->clock, from->clock, home);
        take_kept(chains, to, from, home);
    } else if (kind == 6) {
        meet(chains, to, from, third);
    } else {
        uint32_t chain = g_rand_int_range(random, 0, CHAINS);
        Epoch epoch = chain_next(chains->chains->pdata[chain]);
        clock_advance(&to->clock, epoch);
        to->ticks[chain] = epoch.tick;
    }
}

static void tries_match_arrays(void) {
    int tries = 0;
    for (guint32 seed = 0; seed < 30; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        GArray *neighbours[HOMES] = {0};
        const Plan plan = {.ranks = HOMES, .neighbours = neighbours};
        const uint8_t exact[HOMES] = {seed & 1, 0, seed >> 1 & 1};
        Chains chains;
        chains_init(&chains, &plan, exact);
        for (uint32_t i = 0; i < CHAINS; i++)
            chain_new(&chains, g_rand_int_range(random, 0, 1 + (int)(seed % HOMES)));
        g_autofree Pair *pairs = g_new0(Pair, CLOCKS);
        for (int step = 0; step < STEPS; step++) {
            int first = g_rand_int_range(random, 0, CLOCKS);
            Pair *to = &pairs[first], *from = &pairs[(first + g_rand_int_range(random, 1, CLOCKS)) % CLOCKS];
            take_a_step(&chains, random, to, from, &pairs[(first + 1) % CLOCKS]);
            assert_same(&chains, to);
            assert_same(&chains, from);
            bool includes = true;
            for (uint32_t i = 0; i < CHAINS; i++)
                includes &= to->ticks[i] >= from->ticks[i];
            g_assert_cmpint(clock_includes(to->clock, from->clock), ==, includes);
            tries += to->clock && !to->clock->count;
        }
        for (int i = 0; i < CLOCKS; i++)
            clock_unref(pairs[i].clock);
        chains_clear(&chains);
    }
    g_assert_cmpint(tries, >, 5000);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/clock/tries", tries_match_arrays);
    return g_test_run();
}
