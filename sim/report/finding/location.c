#include "sim/report/finding/location.h"

#include "sim/base/input.h"
#include "sim/base/text.h"

#include <string.h>
#include <sys/stat.h>

enum { LONGEST_QUOTE = 100, MOST_FRAMES = 64 };

// A trace can name any file, and a report quotes only what is plainly source code.
static bool is_source(const char *path) {
    static const char *const endings[] = {".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", NULL};
    const char *ending = strrchr(path, '.');
    return ending && g_strv_contains(endings, ending) && g_file_test(path, G_FILE_TEST_IS_REGULAR);
}

// A recording names the user's files from its folder, or by their last part if they lie outside it. Those are sought
// beside the files of the command. The current folder comes last, for a recording that was made elsewhere.
static char *find_file(const Program *program, const char *file) {
    const char *folder = program_text(program, program->folder);
    for (uint32_t i = 0; i <= program->command->len; i++) {
        g_autofree char *beside = i ? g_path_get_dirname(program->command->pdata[i - 1]) : g_strdup(".");
        g_autofree char *start = g_canonicalize_filename(beside, g_path_is_absolute(folder) ? folder : NULL);
        g_autofree char *path = g_canonicalize_filename(file, start);
        if (is_source(path))
            return g_steal_pointer(&path);
    }
    return is_source(file) ? g_canonicalize_filename(file, NULL) : NULL;
}

static char *read_line(const SourceLocation *location) {
    g_autoptr(Input) input = input_open(location->path, NULL);
    for (char *text = NULL; input && input_next(input, &text, NULL) && text;) {
        if (input_line(input) == location->line) {
            g_autofree char *safe = text_printable(g_strstrip(g_strdelimit(text, "\t", ' ')));
            return text_shorten(safe, LONGEST_QUOTE);
        }
    }
    return NULL;
}

// Thousands of findings ask for the same few lines, so each is kept for as long as its file stays as it is.
char *location_text(const SourceLocation *location) {
    static GHashTable *lines;
    static GMutex mutex;
    struct stat file;
    if (!location->path || stat(location->path, &file) != 0)
        return NULL;
    g_autofree char *key = g_strdup_printf("%u %ld %ld.%ld %s", location->line, (long)file.st_size,
                                           (long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec, location->path);
    g_mutex_lock(&mutex);
    if (!lines)
        lines = g_hash_table_new(g_str_hash, g_str_equal);
    if (!g_hash_table_contains(lines, key))
        g_hash_table_insert(lines, g_strdup(key), read_line(location));
    char *text = g_strdup(g_hash_table_lookup(lines, key));
    g_mutex_unlock(&mutex);
    return text;
}

bool location_has(const SourceLocation *location, const char *word) {
    g_autofree char *line = location_text(location);
    return line && strstr(line, word);
}

char *first_group(const char *pattern, const char *text) {
    if (!text)
        return NULL;
    g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

char *location_match(const SourceLocation *location, const char *pattern) {
    g_autofree char *line = location_text(location);
    return first_group(pattern, line);
}

// Python gives all the work of a function that torch.compile has compiled to that function's first line.
static bool begins_function(const SourceLocation *location) {
    g_autofree char *line = location_text(location);
    return line && (*line == '@' || g_str_has_prefix(line, "def "));
}

bool location_is_call(const SourceLocation *location) {
    return !location->backward && !begins_function(location);
}

// `frame` is "file:line", with or without " in function".
static SourceLocation read_frame(const Program *program, const char *frame) {
    const char *function = g_strrstr(frame, " in ");
    g_autofree char *place = function ? g_strndup(frame, (size_t)(function - frame)) : g_strdup(frame);
    char *colon = strrchr(place, ':');
    guint64 line = 0;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT32_MAX, &line, NULL))
        return (SourceLocation){0};
    *colon = '\0';
    return (SourceLocation){text_printable(place), function ? text_printable(function + strlen(" in ")) : NULL,
                            (uint32_t)line, find_file(program, place), g_str_has_suffix(frame, " (backward)")};
}

SourceLocation location_innermost(const Program *program, const Op *op) {
    return read_frame(program, program_text(program, op->at));
}

SourceLocation location_where(const Program *program, const Op *op, LocationTest test, const void *context) {
    g_auto(GStrv) frames = g_strsplit(program_text(program, program_stack(program, op)), "\n", MOST_FRAMES);
    for (char **frame = frames; *frame; frame++) {
        SourceLocation location = read_frame(program, *frame);
        if (location.file && test(&location, context))
            return location;
        location_clear(&location);
    }
    return (SourceLocation){0};
}

static bool is_users(const SourceLocation *location, G_GNUC_UNUSED const void *nothing) {
    return location->path && !begins_function(location);
}

SourceLocation location_of_user(const Program *program, const Op *op) {
    SourceLocation location = location_where(program, op, is_users, NULL);
    return location.file ? location : location_innermost(program, op);
}

// A library's files are named from the folder of its package on.
static bool in_same_code(const SourceLocation *a, const SourceLocation *b) {
    if (a->path || b->path)
        return a->path && b->path;
    return strncmp(a->file, b->file, strcspn(a->file, "/") + 1) == 0;
}

static bool calls_from(const SourceLocation *location, const void *home) {
    return (!home || in_same_code(location, home)) && location_is_call(location);
}

SourceLocation location_of_call(const Program *program, const Op *op, const SourceLocation *home) {
    SourceLocation location = location_where(program, op, calls_from, home && home->file ? home : NULL);
    if (location.file)
        return location;
    return home ? location_of_call(program, op, NULL) : location_innermost(program, op);
}

bool location_same(const SourceLocation *a, const SourceLocation *b) {
    return a->line == b->line && g_strcmp0(a->file, b->file) == 0;
}

void location_clear(SourceLocation *location) {
    g_free(location->file);
    g_free(location->function);
    g_free(location->path);
}

void location_append(GString *out, const Program *program, const Op *op, const SourceLocation *location) {
    g_string_append_printf(out, "%s:%u", location->file ? location->file : program->shown_file,
                           location->file ? location->line : op->line);
}
