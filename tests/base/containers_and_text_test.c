// The containers against naive twins, and text for people.
#include "sim/base/agenda.h"
#include "sim/base/child.h"
#include "sim/base/idmap.h"
#include "sim/base/quick_json.h"
#include "sim/base/text.h"
#include "tests/support/support.h"

#include <signal.h>

static void queue_matches_a_search(void) {
    for (guint32 seed = 0; seed < 50; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GArray) twin = g_array_new(false, false, sizeof(QueueEntry));
        Queue queue = {0};
        for (uint64_t step = 0; step < 1500 || twin->len; step++) {
            if (step < 1500 && (!twin->len || g_rand_int_range(random, 0, 5) < 3)) {
                // Mostly rising, as in lock-step, with some out of order.
                QueueEntry entry = {step / 4 + (g_rand_int_range(random, 0, 4) ? 0 : g_rand_int_range(random, 0, 20)),
                                    step, NULL};
                queue_push(&queue, entry);
                g_array_append_val(twin, entry);
                continue;
            }
            const QueueEntry *entries = (const QueueEntry *)twin->data;
            guint least = 0;
            for (guint i = 1; i < twin->len; i++)
                least = entries[i].major < entries[least].major ? i : least;
            g_assert_cmpuint(queue_pop(&queue).minor, ==, entries[least].minor);
            g_array_remove_index(twin, least);
        }
        g_assert_null(queue_peek(&queue));
        queue_clear(&queue);
    }
}

static void idmap_matches_a_hash_table(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GHashTable) twin = g_hash_table_new(NULL, NULL);
    IdMap map = {0};
    for (guint step = 1; step < 20000; step++) {
        uint64_t key = id_pair(g_rand_int_range(random, 0, 60), g_rand_int_range(random, 0, 100));
        g_assert_true(idmap_get(&map, key) == g_hash_table_lookup(twin, GSIZE_TO_POINTER(key)));
        idmap_put(&map, key, GUINT_TO_POINTER(step));
        g_hash_table_insert(twin, GSIZE_TO_POINTER(key), GUINT_TO_POINTER(step));
    }
    guint count = 0;
    for (size_t at = 0; idmap_next(&map, &at);)
        count++;
    g_assert_cmpuint(count, ==, g_hash_table_size(twin));
    idmap_clear(&map, NULL);
}

static void quantities_read_well(void) {
    g_assert_cmpstr(text_bytes(64 << 20).text, ==, "64 MiB");
    g_assert_cmpstr(text_bytes(1000).text, ==, "1000 B");
    g_assert_cmpstr(text_bytes(1536).text, ==, "1.5 KiB");
    g_assert_cmpstr(text_time(1934).text, ==, "1.93 ms");
    g_assert_cmpstr(text_time(999.9).text, ==, "1 ms");
    g_assert_cmpstr(text_time(0.25).text, ==, "250 ns");
    g_assert_cmpstr(text_time(7.2e9).text, ==, "7200 s");
    g_assert_cmpstr(text_count(1234567).text, ==, "1,234,567");
    g_assert_cmpstr(text_flops(3.2985e12).text, ==, "3.3 TFLOP");
    g_autoptr(GString) sets = g_string_new(NULL);
    text_append_set(sets, "rank", (const uint32_t[]){0, 1, 2, 5}, 4, 8);
    text_append_set(g_string_append(sets, "; "), "GPU", (const uint32_t[]){0, 1, 2}, 3, 3);
    g_assert_cmpstr(sets->str, ==, "ranks 0-2, 5; all 3 GPUs");
}

static void names_are_safe_and_suggested(void) {
    g_autofree char *safe = text_printable("é\x1b[2J\n\xc2\x9b");
    g_assert_cmpstr(safe, ==, "é\\x1b[2J\\x0a\\x9b");
    const char *const words[] = {"reads", "writes", "us"};
    g_assert_cmpint(text_nearest("wirtes", words, 3), ==, 1);
    g_assert_cmpint(text_nearest("READS", words, 3), ==, 0);
    g_assert_cmpint(text_nearest("duration", words, 3), ==, -1);
}

static bool child_does(void *what, GByteArray *result, GError **error) {
    if (g_str_equal(what, "die"))
        raise(SIGKILL);
    g_byte_array_set_size(result, 1 << 20);
    for (guint i = 0; i < result->len; i++)
        result->data[i] = (guint8)i;
    return g_str_equal(what, "work") || fail(error, "it says no");
}

static void a_child_reports_back(void) {
    g_autoptr(GError) refused = NULL, died = NULL;
    g_autoptr(GByteArray) result = child_run(child_does, "work", NULL);
    g_assert_cmpuint(result->len, ==, 1 << 20);
    g_assert_cmpuint(result->data[result->len - 1], ==, 255);
    g_assert_null(child_run(child_does, "fail", &refused));
    g_assert_cmpstr(refused->message, ==, "it says no");
    g_assert_null(child_run(child_does, "die", &died));
    assert_contains(died->message, "process died");
}

static void test_agenda_is_a_stable_queue(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Agenda agenda = {0};
    Queue queue = {0};
    Picos now = 0;
    for (int i = 0; i < 200000; i++) {
        if (queue_peek(&queue) && g_rand_int_range(random, 0, 100) < (i / 20000 % 2 ? 70 : 30)) {
            now = agenda_next(&agenda);
            QueueEntry least = queue_pop(&queue);
            g_assert_cmpint(now, ==, (Picos)least.major);
            g_assert_cmpint(agenda_take(&agenda).kind, ==, (int)least.minor);
        } else {
            Picos time = now + g_rand_int_range(random, 0, i % 2 ? 3 : 2000);
            agenda_add(&agenda, time, (AgendaEntry){&agenda, i});
            queue_push(&queue, (QueueEntry){(uint64_t)time, (uint64_t)i, NULL});
        }
    }
    agenda_clear(&agenda);
    queue_clear(&queue);
    g_assert_cmpint(agenda_next(&agenda), ==, PICOS_NEVER);
}

static void assert_same_tree(const cJSON *a, const cJSON *b) {
    for (; a && b; a = a->next, b = b->next) {
        g_assert_cmpint(a->type, ==, b->type);
        g_assert_cmpstr(a->string, ==, b->string);
        g_assert_cmpstr(a->valuestring, ==, b->valuestring);
        g_assert_cmpfloat(a->valuedouble, ==, b->valuedouble);
        assert_same_tree(a->child, b->child);
    }
    g_assert_true(!a && !b);
}

static void test_quick_json_is_cjson(void) {
    const char *lines[] = {
        "{\"op\":\"kernel\",\"us\":12.375,\"reads\":[\"a\",{\"buf\":\"b\",\"count\":3}],\"sync\":true}",
        " { \"rank\" : [ 0 , -17, 0.1 ] , \"x\" : { } , \"y\" : [ ] , \"bytes\" : 99999999999999.3, \"z\": false } "};
    const char marks[] = "{}[]\",:.-+eE0159 \t\\tfn";
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree QuickJson *room = g_new(QuickJson, 1);
    int parsed = 0;
    for (int i = 0; i < 100000; i++) {
        g_autoptr(GString) line = g_string_new(lines[i % 2]);
        for (int edits = i % 3 + 1; edits--;) {
            int at = g_rand_int_range(random, 0, (int)line->len);
            g_string_erase(line, at, g_rand_int_range(random, 0, 2));
            g_string_insert_len(line, at, marks + g_rand_int_range(random, 0, sizeof marks - 1),
                                g_rand_int_range(random, 0, 2));
        }
        const cJSON *quick = quick_json_parse(room, line->str);
        if (!quick)
            continue;
        g_autoptr(cJSON) plain = json_parse(line->str, "line", 1, NULL);
        g_assert_nonnull(plain);
        assert_same_tree(quick, plain);
        parsed++;
    }
    g_assert_cmpint(parsed, >, 10000);
    g_autofree char *deep = g_strnfill(1000, '['), *lengthy = g_strnfill(QUICK_JSON_BYTES, ' ');
    g_assert_null(quick_json_parse(room, deep));
    g_assert_null(quick_json_parse(room, lengthy));
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/base/queue", queue_matches_a_search);
    g_test_add_func("/base/idmap", idmap_matches_a_hash_table);
    g_test_add_func("/base/quantities", quantities_read_well);
    g_test_add_func("/base/names", names_are_safe_and_suggested);
    g_test_add_func("/base/child", a_child_reports_back);
    g_test_add_func("/base/quick-json-is-cjson", test_quick_json_is_cjson);
    g_test_add_func("/base/agenda-is-a-stable-queue", test_agenda_is_a_stable_queue);
    return g_test_run();
}
