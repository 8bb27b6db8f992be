// Cursors over rolled loops, against the program written out in full.
#include "sim/trace/cursor.h"
#include "sim/trace/trace.h"
#include "tests/support/support.h"

enum { RANKS = 12 };

typedef struct {
    uint32_t line, ranks; // a bit each
} Line;

// Writes random lines, and appends what they unroll to.
static void write_block(GRand *random, int depth, GString *text, uint32_t *line, GArray *unrolled) {
    for (int items = g_rand_int_range(random, 0, 5); items--;) {
        if (depth < 3 && g_rand_int_range(random, 0, 3) == 0) {
            int count = g_rand_int_range(random, 0, 4);
            g_autoptr(GArray) body = g_array_new(false, false, sizeof(Line));
            g_string_append_printf(text, "|{'op':'repeat','count':%d}", count);
            ++*line;
            write_block(random, depth + 1, text, line, body);
            g_string_append(text, "|{'op':'end'}");
            ++*line;
            while (count--)
                g_array_append_vals(unrolled, body->data, body->len);
            continue;
        }
        const uint32_t sets[] = {0xFFF, 0x001, 0x800, 0x00F, 0xFFC, 0x7FE};
        Line op = {++*line, sets[g_rand_int_range(random, 0, G_N_ELEMENTS(sets))]};
        g_string_append(text, op.ranks == 0xFFF ? "|{'op':'host'" : "|{'op':'host','rank':[");
        for (uint32_t rank = 0; op.ranks != 0xFFF && rank < RANKS; rank++)
            if (op.ranks >> rank & 1)
                g_string_append_printf(text, "%u%c", rank, op.ranks >> rank == 1 ? ']' : ',');
        g_string_append_c(text, '}');
        g_array_append_val(unrolled, op);
    }
}

static void walk(const Plan *plan, const GArray *unrolled, uint32_t lines) {
    Cursors cursors;
    cursors_init(&cursors, plan);
    g_autofree uint64_t *seen = g_new0(uint64_t, lines + 1);
    uint64_t ops = 0;
    for (uint32_t position = 0; position < unrolled->len; position++) {
        Line line = g_array_index(unrolled, Line, position);
        const Op *op = op_at(plan->program, position);
        g_assert_cmpuint(op->line, ==, line.line);
        g_assert_cmpuint(iteration_at(plan->program, op, position), ==, seen[line.line]++);
        g_assert_cmpint(last_position(plan->program, op) == position, ==,
                        seen[line.line] == program_loop(plan->program, op->loop)->runs);
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            Cursor *cursor = &cursors.all[cursors_index(&cursors, rank)];
            if (line.ranks >> rank & 1) {
                g_assert_true(cursor->op == op && cursor->position == position && cursor->rank == rank);
                cursor_advance(&cursors, cursor);
                ops++;
            }
        }
    }
    for (uint32_t i = 0; i < cursors.count; i++)
        g_assert_null(cursors.all[i].op);
    g_assert_cmpuint(plan->op_count, ==, ops);
    cursors_clear(&cursors);
}

static void cursors_unroll_in_line_order(void) {
    for (guint32 seed = 0; seed < 1000; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GString) text = g_string_new("{'skew':1,'ranks':12}");
        g_autoptr(GArray) unrolled = g_array_new(false, false, sizeof(Line));
        uint32_t lines = 1;
        write_block(random, 0, text, &lines, unrolled);
        g_autoptr(SkewTrace) trace = test_trace(text->str);
        g_autoptr(Plan) plan = plan_new(trace->program, 0, NULL);
        g_assert_false(plan->one_cursor);
        walk(plan, unrolled, lines);
        plan->one_cursor = true;
        walk(plan, unrolled, lines);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cursor/unroll", cursors_unroll_in_line_order);
    return g_test_run();
}
