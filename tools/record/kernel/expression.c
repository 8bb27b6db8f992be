// Evaluates as it parses. After the first error every function returns 0 and reads no further.
#include "tools/record/kernel/expression.h"

#include "sim/base/text.h"

#include <string.h>

enum { MAX_NESTING = 64 };

typedef struct {
    const char *at;
    const Bindings *bindings;
    GError *error;
    int depth;
} Parser;

static const char *const DIMENSIONS[] = {"gridDim.x",  "gridDim.y",  "gridDim.z",
                                         "blockDim.x", "blockDim.y", "blockDim.z"};
static const char *const FUNCTIONS[] = {"min", "max", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "ptr", "load"};

static int64_t read_sum(Parser *parser);

G_GNUC_PRINTF(2, 3) static int64_t stop(Parser *parser, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!parser->error)
        fail_at_va(&parser->error, NULL, 0, format, arguments);
    va_end(arguments);
    parser->at = "";
    return 0;
}

// The next mark if it is one of `marks`, and otherwise 0.
static char take(Parser *parser, const char *marks) {
    parser->at += strspn(parser->at, " \t");
    if (!*parser->at || !strchr(marks, *parser->at))
        return 0;
    return *parser->at++;
}

static void expect(Parser *parser, const char *mark) {
    if (!take(parser, mark))
        stop(parser, "a `%s` is missing; add it", mark);
}

static char *read_name(Parser *parser) {
    const char *start = parser->at += strspn(parser->at, " \t");
    parser->at += strspn(start, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.");
    return g_strndup(start, parser->at - start);
}

static int find(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(name, names[i]))
            return (int)i;
    return -1;
}

// `bytes` is 0 for the whole parameter.
static int64_t read_parameter(Parser *parser, const char *name, int64_t offset, uint32_t bytes, bool is_signed) {
    const Bindings *bindings = parser->bindings;
    const char *const *names = (const char *const *)bindings->names;
    size_t count = g_strv_length(bindings->names);
    int index = find(name, names, count);
    if (index < 0) {
        g_autofree char *cure = count ? text_suggest(name, names, count) : g_strdup("name them in `parameters`");
        return stop(parser, "`%s` is not a parameter, nor like gridDim.x or blockDim.x; %s", name, cure);
    }
    if (!bindings->launch)
        return 1;
    KernelParameter parameter = bindings->layout.parameters[index];
    if (!bytes && (parameter.bytes > 8 || __builtin_popcount(parameter.bytes) != 1))
        return stop(parser, "`%s` has %u bytes; name a field of it, such as ptr(%s, 8) or i32(%s, 0)", name,
                    parameter.bytes, name, name);
    bytes = bytes ? bytes : parameter.bytes;
    if (offset < 0 || offset > (int64_t)parameter.bytes - bytes ||
        (size_t)parameter.offset + parameter.bytes > bindings->launch->packed_bytes)
        return stop(parser, "`%s` has only %u bytes; give an offset within it", name, parameter.bytes);
    uint64_t word = 0;
    memcpy(&word, (const char *)bindings->launch->packed + parameter.offset + offset, bytes);
    uint32_t spare = 64 - 8 * bytes;
    return is_signed ? (int64_t)(word << spare) >> spare : (int64_t)word;
}

// A table that is not filled in yet, as where a graph is captured first, must not pass for one of null pointers.
static int64_t read_load(Parser *parser) {
    const KernelLaunch *launch = parser->bindings->launch;
    uint64_t address = (uint64_t)read_sum(parser), word = 0;
    expect(parser, ")");
    if (!launch)
        return 1;
    if (!launch->load || !launch->load(address, &word) || !word)
        return stop(parser, "load() finds no pointer at %#" G_GINT64_MODIFIER "x; copy one there before the launch",
                    address);
    return (int64_t)word;
}

static int64_t read_call(Parser *parser, const char *function) {
    int index = find(function, FUNCTIONS, G_N_ELEMENTS(FUNCTIONS));
    if (index < 0) {
        g_autofree char *cure = text_suggest(function, FUNCTIONS, G_N_ELEMENTS(FUNCTIONS));
        return stop(parser, "`%s` is not a function; %s", function, cure);
    }
    if (strcmp(function, "load") == 0)
        return read_load(parser);
    bool of_field = *function != 'm';
    g_autofree char *name = of_field ? read_name(parser) : NULL;
    int64_t first = of_field ? 0 : read_sum(parser);
    expect(parser, ",");
    int64_t second = read_sum(parser);
    expect(parser, ")");
    if (!of_field)
        return index ? MAX(first, second) : MIN(first, second);
    uint32_t bits = *function == 'p' ? 64 : g_ascii_strtoull(function + 1, NULL, 10);
    return read_parameter(parser, name, second, bits / 8, *function == 'i');
}

static int64_t read_word(Parser *parser) {
    g_autofree char *name = read_name(parser);
    gint64 number;
    if (!*name)
        return stop(parser, "a number or a name is missing; add it");
    if (g_ascii_isdigit(*name))
        return g_ascii_string_to_signed(name, 10, 0, INT64_MAX, &number, NULL)
                   ? number
                   : stop(parser, "`%s` is not a whole number below 2^63; write one in decimal", name);
    if (take(parser, "("))
        return read_call(parser, name);
    if (parser->bindings->index && strcmp(name, "i") == 0)
        return *parser->bindings->index;
    int axis = find(name, DIMENSIONS, G_N_ELEMENTS(DIMENSIONS));
    const KernelLaunch *launch = parser->bindings->launch;
    if (axis < 0)
        return read_parameter(parser, name, 0, 0, true);
    return launch ? (axis < 3 ? launch->grid : launch->block)[axis % 3] : 1;
}

static int64_t apply(Parser *parser, char mark, int64_t a, int64_t b) {
    int64_t result = 0;
    if (!parser->bindings->launch)
        return 1;
    if (mark == '/' || mark == '%') {
        if (b <= 0)
            return stop(parser, "it divides by %" G_GINT64_FORMAT "; keep the divisor positive, as max(n, 1) does", b);
        return mark == '/' ? a / b : a % b;
    }
    bool overflows = mark == '+'   ? __builtin_add_overflow(a, b, &result)
                     : mark == '-' ? __builtin_sub_overflow(a, b, &result)
                                   : __builtin_mul_overflow(a, b, &result);
    return overflows ? stop(parser, "it overflows 64 bits; check the order of `parameters`") : result;
}

static int64_t read_factor(Parser *parser) {
    if (++parser->depth > MAX_NESTING)
        return stop(parser, "it nests too deeply; simplify it");
    char mark = take(parser, "(-");
    int64_t value = !mark         ? read_word(parser)
                    : mark == '-' ? apply(parser, '-', 0, read_factor(parser))
                                  : read_sum(parser);
    if (mark == '(')
        expect(parser, ")");
    parser->depth--;
    return value;
}

static int64_t read_product(Parser *parser) {
    int64_t value = read_factor(parser);
    for (char mark; (mark = take(parser, "*/%"));)
        value = apply(parser, mark, value, read_factor(parser));
    return value;
}

static int64_t read_sum(Parser *parser) {
    int64_t value = read_product(parser);
    for (char mark; (mark = take(parser, "+-"));)
        value = apply(parser, mark, value, read_product(parser));
    return value;
}

bool expression_evaluate(const char *text, const Bindings *bindings, int64_t *value, GError **error) {
    Parser parser = {text, bindings, NULL, 0};
    *value = read_sum(&parser);
    if (*parser.at)
        stop(&parser, "`%.20s` is left over; join terms with + - * / or %%", parser.at);
    if (parser.error)
        g_propagate_error(error, parser.error);
    return !parser.error;
}
