// Blocks are told by indentation, on the lines that begin a statement: those outside brackets and strings.
#include "sim/gate/python.h"

#include "sim/base/input.h"

#include <string.h>

enum { MOST_DEPTH = 100 }; // Python's own limit

typedef struct {
    size_t brackets;
    const char *quotes; // those that close the string that is open, or NULL
    bool continued;     // by a backslash
    GString *name;
    struct {
        size_t indent, name_length; // of its `def` or `class`, and of the name outside it
    } blocks[MOST_DEPTH];
    size_t depth;
} Scanner;

static const char *opening_quotes(const char *text) {
    static const char *const all[] = {"\"\"\"", "'''", "\"", "'"};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        if (g_str_has_prefix(text, all[i]))
            return all[i];
    return NULL;
}

static void skim(Scanner *scanner, const char *at) {
    scanner->continued = false;
    for (; *at && (scanner->quotes || *at != '#'); at++) {
        if (*at == '\\') {
            scanner->continued = !at[1];
            at += at[1] != '\0';
        } else if (scanner->quotes) {
            if (strncmp(at, scanner->quotes, strlen(scanner->quotes)) == 0)
                at += strlen(g_steal_pointer(&scanner->quotes)) - 1;
        } else if ((*at == '"' || *at == '\'') && (scanner->quotes = opening_quotes(at))) {
            at += strlen(scanner->quotes) - 1;
        } else if (strchr("([{", *at)) {
            scanner->brackets++;
        } else if (scanner->brackets && strchr(")]}", *at)) {
            scanner->brackets--;
        }
    }
    if (scanner->quotes && !scanner->quotes[1] && !scanner->continued)
        scanner->quotes = NULL;
}

static void begin_statement(Scanner *scanner, const char *line) {
    size_t indent = strspn(line, " \t");
    if (!line[indent] || line[indent] == '#')
        return;
    while (scanner->depth && scanner->blocks[scanner->depth - 1].indent >= indent)
        g_string_truncate(scanner->name, scanner->blocks[--scanner->depth].name_length);
    static const char *const openers[] = {"def ", "async def ", "class "};
    for (size_t i = 0; i < G_N_ELEMENTS(openers) && scanner->depth < MOST_DEPTH; i++) {
        if (!g_str_has_prefix(line + indent, openers[i]))
            continue;
        const char *name = line + indent + strlen(openers[i]);
        name += strspn(name, " ");
        scanner->blocks[scanner->depth].indent = indent;
        scanner->blocks[scanner->depth++].name_length = scanner->name->len;
        g_string_append(scanner->name, scanner->name->len ? "." : "");
        g_string_append_len(scanner->name, name, (gssize)strcspn(name, " ([:"));
    }
}

char *python_function_at(const char *path, uint32_t line) {
    bool is_python = g_str_has_suffix(path, ".py") && g_file_test(path, G_FILE_TEST_IS_REGULAR);
    g_autoptr(Input) input = is_python ? input_open(path, NULL) : NULL;
    g_autoptr(GString) name = g_string_new(NULL);
    Scanner scanner = {.name = name};
    for (char *text = NULL; input && input_next(input, &text, NULL) && text;) {
        if (!scanner.brackets && !scanner.quotes && !scanner.continued)
            begin_statement(&scanner, text);
        if (input_line(input) == line)
            return name->len ? g_strdup(name->str) : NULL;
        skim(&scanner, text);
    }
    return NULL;
}
