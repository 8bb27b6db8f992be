// `describe` writes the files that describe skew to other programs, so that none is kept by hand.
//
// usage: describe man|bash|zsh|fish OUT TEMPLATE PROGRAM
//        describe system-schema OUT
#include "tools/install/system_schema.h"
#include "tools/install/writers.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *kind;
    void (*write)(const Help *help, GString *out);
} WRITERS[] = {{"man", write_man}, {"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};

static bool fill(size_t writer, const char *template, const char *program, GString *out, GError **error) {
    g_autoptr(Help) help = help_read(program, error);
    g_autofree char *frame = NULL;
    if (!help || !g_file_get_contents(template, &frame, NULL, error))
        return false;
    g_autoptr(GString) generated = g_string_new(NULL);
    WRITERS[writer].write(help, generated);
    return g_string_replace(g_string_append(out, frame), "@GENERATED@", g_strchomp(generated->str), 1) ||
           fail_at(error, template, 0, "the template has no @GENERATED@; add it");
}

static bool describe(int argc, char **argv, GString *out, GError **error) {
    if (argc == 3 && strcmp(argv[1], "system-schema") == 0) {
        write_system_schema(out);
        return true;
    }
    for (size_t i = 0; argc == 5 && i < G_N_ELEMENTS(WRITERS); i++)
        if (strcmp(argv[1], WRITERS[i].kind) == 0)
            return fill(i, argv[3], argv[4], out, error);
    return fail(error, "give man, bash, zsh or fish, with OUT TEMPLATE PROGRAM; or system-schema, with OUT");
}

int main(int argc, char **argv) {
    g_autoptr(GString) out = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    if (describe(argc, argv, out, &error) && g_file_set_contents(argv[2], out->str, -1, &error))
        return 0;
    fprintf(stderr, "describe: %s\n", error->message);
    return 2;
}
