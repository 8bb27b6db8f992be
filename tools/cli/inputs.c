// The files that a command reads, which it must not write. They are told by inode, so links and other spellings count.
#include "tools/cli/cli.h"

#include <string.h>
#include <unistd.h>

static bool is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool descriptor_is(int descriptor, const struct stat *file) {
    struct stat other;
    return fstat(descriptor, &other) == 0 && is_same(&other, file);
}

static bool path_is(const char *path, const struct stat *file) {
    struct stat other;
    if (g_strcmp0(path, "-") == 0)
        return descriptor_is(STDIN_FILENO, file);
    return path && stat(path, &other) == 0 && is_same(&other, file);
}

// `list` is one path, or a sweep's several. A model may be named by its folder.
static bool list_has(const char *list, const struct stat *file) {
    g_auto(GStrv) items = g_strsplit(list ? list : "", ",", -1);
    bool found = path_is(list, file);
    for (char **item = items; *item && !found; item++) {
        g_autofree char *config = g_build_filename(g_strstrip(*item), "config.json", NULL);
        found = path_is(*item, file) || path_is(config, file);
    }
    return found;
}

static bool is_model(char **settings, const struct stat *file) {
    static const char key[] = "work.model=";
    for (; settings && *settings; settings++)
        if (g_str_has_prefix(*settings, key) && list_has(*settings + strlen(key), file))
            return true;
    return false;
}

static bool is_named(const Options *options, const struct stat *file) {
    for (char **argument = options->arguments; *argument && !(options->takes & TAKES_NAME); argument++)
        if (path_is(*argument, file))
            return true;
    return list_has(options->system, file) || path_is(options->delays, file) || path_is(options->side_input, file) ||
           is_model(options->settings, file) || is_model(options->varied, file);
}

static bool is_part(const char *input, const struct stat *file) {
    g_auto(GStrv) parts = skew_input_files(input);
    for (char **part = parts; *part; part++)
        if (path_is(*part, file))
            return true;
    return false;
}

bool inputs_spare_stdout(const Options *options, GError **error) {
    struct stat file;
    return fstat(STDOUT_FILENO, &file) != 0 || !S_ISREG(file.st_mode) || !is_named(options, &file) ||
           fail(error, "standard output goes to the input; redirect it to another file");
}

bool inputs_spare(const Options *options, const char *name, const struct stat *file, GError **error) {
    if (is_named(options, file))
        return fail_at(error, name, 0, "this is the input; write to another file");
    for (char **input = options->arguments; *input && options->takes & (TAKES_TRACE | TAKES_TRACES); input++)
        if (is_part(*input, file))
            return fail_at(error, name, 0, "this is among the files of the input %s; write to another file", *input);
    return true;
}
