// Spans, and the structures keyed on them, against twins that go byte by byte.
#include "sim/check/contents.h"
#include "sim/check/history.h"
#include "tests/support/support.h"

#include <string.h>

enum { BYTES = 600, OPS = 120 };

typedef struct {
    Span span;
    bool has[BYTES];
} Bytes;

static Bytes random_bytes(GRand *random, int longest_stride) {
    for (;;) {
        int offset = g_rand_int_range(random, 0, BYTES / 2), stride = g_rand_int_range(random, 0, longest_stride);
        int count = g_rand_boolean(random) ? 1 : g_rand_int_range(random, 1, 25);
        int row = g_rand_int_range(random, 1, count == 1 ? 80 : 5);
        if (offset + (count - 1) * stride + row > BYTES)
            continue;
        Bytes bytes = {span_of_rows(offset, row, count, stride), {0}};
        for (int i = 0; i < count * row; i++)
            bytes.has[offset + i / row * stride + i % row] = true;
        return bytes;
    }
}

static int count_shared(const Bytes *a, const Bytes *b) {
    int count = 0;
    for (int i = 0; i < BYTES; i++)
        count += a->has[i] && b->has[i];
    return count;
}

static void intersection_is_exact(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int interleaved = 0, covered = 0;
    for (int i = 0; i < 100000; i++) {
        Bytes a = random_bytes(random, 40), b = random_bytes(random, 40);
        int shared = count_shared(&a, &b);
        g_assert_cmpint(span_intersects(&a.span, &b.span), ==, shared > 0);
        if (span_covers(&a.span, &b.span) || !a.span.stride)
            g_assert_cmpint(span_covers(&a.span, &b.span), ==, shared == count_shared(&b, &b));
        interleaved +=
            !shared && a.span.stride && b.span.stride && a.span.begin < b.span.end && b.span.begin < a.span.end;
        covered += span_covers(&a.span, &b.span);
    }
    g_assert_cmpint(MIN(interleaved, covered), >, 1000);
}

static void huge_spans_take_no_time(void) {
    const uint64_t rows = UINT64_C(1) << 30;
    Span even = span_of_rows(0, 1, rows, 2000006), odd = span_of_rows(1, 1, rows, 2000010),
         also_even = span_of_rows(2, 1, rows, 2000010);
    g_assert_false(span_intersects(&even, &odd));
    g_assert_true(span_intersects(&even, &also_even));
}

// Most strided spans of a seed have one stride, as those of a tensor do.
static Bytes tensor_bytes(GRand *random, guint32 seed) {
    Bytes bytes = random_bytes(random, 20);
    while (seed % 3 && bytes.span.stride && bytes.span.stride != 6 + seed % 12 && g_rand_int_range(random, 0, 60))
        bytes = random_bytes(random, 20);
    return bytes;
}

// Writes each byte on its own into new contents, so a digest that depends on how data was written cannot pass.
static void assert_reads_as(const Contents *contents, const Bytes *bytes, const uint64_t *data, const int *writers) {
    static const Op op;
    Contents plain = {0};
    bool wrote[OPS + 1] = {0};
    for (int i = 0; i < BYTES; i++) {
        if (bytes->has[i])
            contents_write(&plain, &(Span){.begin = i, .end = i + 1}, data[i], &(Site){.op = &op});
        wrote[writers[i]] |= bytes->has[i];
    }
    Reading reading = contents_read(contents, &bytes->span);
    g_assert_cmpuint(reading.digest, ==, contents_read(&plain, &(Span){.end = BYTES}).digest);
    uint32_t count = 0;
    for (int step = OPS; step >= 0 && count < READING_WRITERS; step--)
        if (wrote[step])
            g_assert_cmpuint(reading.writers[count++].position, ==, step);
    g_assert_cmpuint(reading.count, ==, count);
    contents_clear(&plain);
}

static void contents_match_an_array(void) {
    const Op op = {0};
    for (guint32 seed = 0; seed < 60; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        Contents contents = {0};
        uint64_t twin[BYTES] = {0};
        int writers[BYTES] = {0};
        for (int step = 1; step <= OPS; step++) {
            Bytes bytes = tensor_bytes(random, seed);
            Site writer = {.op = &op, .position = step};
            int mode = g_rand_int_range(random, 0, 4);
            uint64_t data = mode == 3 ? 0 : data_of(&writer),
                     before = contents_read(&contents, &(Span){.end = BYTES}).digest;
            assert_reads_as(&contents, &bytes, twin, writers);
            (mode == 0 ? contents_add : contents_write)(&contents, &bytes.span, data, &writer);
            g_assert_true(!data || contents_read(&contents, &(Span){.end = BYTES}).digest != before);
            for (int i = 0; i < BYTES; i++) {
                twin[i] = bytes.has[i] ? (mode == 0 ? twin[i] : 0) + data : twin[i];
                writers[i] = !bytes.has[i] ? writers[i] : data ? step : 0;
            }
        }
        contents_clear(&contents);
    }
}

// A cache of 2^30 heads, which no walk of its rows would finish.
static void columns_take_no_time(void) {
    const Op op = {0};
    const uint64_t rows = UINT64_C(1) << 30, stride = 4096;
    Contents by_column = {0}, at_once = {0};
    Span all = span_of_rows(0, 1024, rows, stride);
    contents_write(&at_once, &all, 7, &(Site){.op = &op});
    for (uint64_t column = 0; column < 1024; column++) {
        Span span = span_of_rows(column, 1, rows, stride);
        g_assert_cmpuint(contents_read(&by_column, &all).digest, !=, contents_read(&at_once, &all).digest);
        contents_write(&by_column, &span, 7, &(Site){.op = &op, .position = column});
    }
    g_assert_cmpuint(contents_read(&by_column, &all).digest, ==, contents_read(&at_once, &all).digest);
    g_assert_cmpuint(contents_read(&by_column, &all).writers[0].position, ==, 1023);
    contents_clear(&by_column);
    contents_clear(&at_once);
}

static bool note_report(void *reported, Footprint *earlier, G_GNUC_UNUSED bool guessed, G_GNUC_UNUSED Order order) {
    ((bool *)reported)[earlier->site.position] = true;
    return false;
}

typedef struct {
    Bytes bytes;
    Mode mode;
    Epoch end;
} Touch;

// Each report must be a race, and on each byte with a race there must be a report.
static int compare_reports(const Touch *touches, int now, const Clock *clock, const bool *reported) {
    bool raced[BYTES] = {0}, told[BYTES] = {0};
    int races = 0;
    for (int old = 0; old < now; old++) {
        bool race = modes_conflict(touches[old].mode, touches[now].mode) &&
                    clock_order(clock, touches[old].end) != ORDER_CERTAIN &&
                    count_shared(&touches[old].bytes, &touches[now].bytes);
        g_assert_true(race || !reported[old]);
        races += race;
        for (int i = 0; race && i < BYTES; i++) {
            raced[i] |= touches[old].bytes.has[i] && touches[now].bytes.has[i];
            told[i] |= touches[old].bytes.has[i] && touches[now].bytes.has[i] && reported[old];
        }
    }
    g_assert_cmpmem(raced, BYTES, told, BYTES);
    return races;
}

static void history_misses_no_race(void) {
    enum { CHAINS = 3 };
    g_autofree Touch *touches = g_new0(Touch, OPS);
    g_autofree Op *ops = g_new0(Op, OPS);
    int races = 0;
    for (guint32 seed = 0; seed < 100; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GPtrArray) scratch = g_ptr_array_new();
        Chain chains[CHAINS] = {{.key = 0}, {.key = 1}, {.key = 2}};
        Clock *clocks[CHAINS] = {0};
        History history = {0};
        for (int now = 0; now < OPS; now++) {
            int chain = g_rand_int_range(random, 0, CHAINS);
            if (g_rand_int_range(random, 0, 4) == 0)
                clock_join(&clocks[chain], clocks[g_rand_int_range(random, 0, CHAINS)]);
            // Odd seeds read the same bytes again and again, which the history must thin out.
            bool again = seed % 2 && now && g_rand_int_range(random, 0, 30);
            touches[now] = (Touch){again ? touches[0].bytes : tensor_bytes(random, seed),
                                   again ? MODE_READ : g_rand_int_range(random, 0, 3), chain_next(&chains[chain])};
            ops[now].line = seed % 4 == 1 ? now % 7 : now;
            Footprint *footprint = g_memdup2(
                &(Footprint){.references = 1, .site = {.op = &ops[now], .position = now}, .end = touches[now].end},
                sizeof(Footprint));
            bool reported[OPS] = {0};
            history_access(&history, footprint, &(Access){.span = touches[now].bytes.span, .mode = touches[now].mode},
                           &(Visit){clocks[chain], note_report, reported, scratch, 0});
            footprint_unref(footprint);
            races += compare_reports(touches, now, clocks[chain], reported);
            clock_advance(&clocks[chain], touches[now].end);
        }
        history_clear(&history);
        for (int chain = 0; chain < CHAINS; chain++)
            clock_unref(clocks[chain]);
    }
    g_assert_cmpint(races, >, 1000);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/span/intersection", intersection_is_exact);
    g_test_add_func("/span/huge", huge_spans_take_no_time);
    g_test_add_func("/span/contents", contents_match_an_array);
    g_test_add_func("/span/columns", columns_take_no_time);
    g_test_add_func("/span/history", history_misses_no_race);
    return g_test_run();
}
