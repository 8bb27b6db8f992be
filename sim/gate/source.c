// The user's line is the innermost that is no library's and is in the repository. A trace may come from another
// checkout, or the sources may be absent, so weaker evidence is taken in turn where there is no better.
#include "sim/gate/source.h"

#include "sim/base/hash.h"
#include "sim/gate/listing.h"

#include <stdlib.h>
#include <string.h>

// Of a stack, and of one location.
enum { MOST_FRAMES = 256, LONGEST_FRAME = 8192 };

// "file:line", with any column, and with the function after it or before it.
static const char *const FORMS[] = {
    "^\\s*File \"(?<file>.+)\", line (?<line>\\d+)(?:, in (?<function>.+))?$",
    "^(?<function>[^/]+?) (?:\\(|at |@ )(?<file>[^()]+?):(?<line>\\d+)(?::\\d+)?\\)?$",
    "^(?<file>.+?):(?<line>\\d+)(?::\\d+)?(?:[:,]? +(?:in +)?|:|$)(?:\\((?<wrapped>.*)\\)|(?<function>.*))$",
    "^(?<file>.+?)\\((?<line>\\d+)\\): (?<function>.+)$",
};

static const char *const LIBRARY_PATHS[] = {
    "*/site-packages/*", "*/dist-packages/*", "*/lib/python*",     "*/lib64/python*",
    "/usr/include/*",    "/usr/local/cuda*",  "*/torchinductor_*", "<*"};

// A recording names these from their package on. They are libraries unless the repository has them.
static const char *const PACKAGES[] = {"torch/",     "jax/",          "triton/", "megatron/",
                                       "deepspeed/", "transformers/", "vllm/"};

struct Repository {
    char *root; // with no links in it, and a slash at its end
    GRegex *forms[G_N_ELEMENTS(FORMS)];
    GHashTable *located; // folder and stack to Frame
    GHashTable *listing; // NULL until it is needed
};

static void frame_free(void *data) {
    Frame *frame = data;
    if (!frame)
        return;
    g_free(frame->file);
    g_free(frame->function);
    g_free(frame);
}

static char *find_checkout(void) {
    g_autofree char *start = g_get_current_dir(), *folder = g_strdup(start);
    for (char *end = folder + strlen(folder); end; end = strrchr(folder, '/')) {
        *end = '\0';
        g_autofree char *mark = g_strconcat(folder, "/.git", NULL);
        if (g_file_test(mark, G_FILE_TEST_EXISTS))
            return g_strconcat(folder, "/", NULL);
    }
    return g_steal_pointer(&start);
}

Repository *repository_open(const char *root, GError **error) {
    g_autofree char *named = root ? g_strdup(root) : find_checkout(), *real = realpath(named, NULL);
    if (!real || !g_file_test(real, G_FILE_TEST_IS_DIR)) {
        fail_at(error, named, 0, "this is no folder; give --root the top folder of the repository");
        return NULL;
    }
    Repository *repository = g_new0(Repository, 1);
    repository->root = g_build_filename(real, "/", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(FORMS); i++)
        repository->forms[i] = g_regex_new(FORMS[i], 0, 0, NULL);
    repository->located = g_hash_table_new_full(name_hash, g_str_equal, g_free, frame_free);
    return repository;
}

void repository_free(Repository *repository) {
    if (!repository)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(FORMS); i++)
        g_regex_unref(repository->forms[i]);
    g_hash_table_unref(repository->located);
    g_clear_pointer(&repository->listing, g_hash_table_unref);
    g_free(repository->root);
    g_free(repository);
}

char *repository_path(const Repository *repository, const char *path) {
    g_autofree char *real = realpath(path, NULL), *written = g_canonicalize_filename(path, NULL);
    const char *whole = real && g_str_has_prefix(real, repository->root) ? real : written;
    return g_str_has_prefix(whole, repository->root) ? g_strdup(whole + strlen(repository->root)) : NULL;
}

static char *part_of(const GMatchInfo *match, const char *name) {
    g_autofree char *part = g_match_info_fetch_named(match, name);
    return part && *g_strstrip(part) ? g_steal_pointer(&part) : NULL;
}

// Text of no known form is all file.
static Frame *read_frame(const Repository *repository, const char *text) {
    Frame *frame = g_new0(Frame, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(FORMS) && !frame->file && strlen(text) <= LONGEST_FRAME; i++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(repository->forms[i], text, 0, &match) || !(frame->file = part_of(match, "file")))
            continue;
        g_autofree char *line = part_of(match, "line"), *wrapped = part_of(match, "wrapped");
        guint64 number = 0;
        g_ascii_string_to_unsigned(line, 10, 0, INT32_MAX, &number, NULL);
        frame->line = (uint32_t)number;
        frame->function = wrapped ? g_steal_pointer(&wrapped) : part_of(match, "function");
    }
    frame->file = frame->file ? frame->file : g_strdup(text);
    return frame;
}

static bool is_library(const char *file) {
    g_autofree char *path = g_strconcat(*file == '/' || *file == '<' ? "" : "/", file, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(LIBRARY_PATHS); i++)
        if (g_pattern_match_simple(LIBRARY_PATHS[i], path))
            return true;
    return false;
}

// repository_path for `file` as seen from `folder`, if it is there.
static char *existing(const Repository *repository, const char *folder, const char *file) {
    g_autofree char *path = *file == '/' ? g_strdup(file) : g_build_filename(folder, file, NULL);
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) ? repository_path(repository, path) : NULL;
}

// Takes `path`, which may be NULL.
static bool settle(Frame *frame, char *path) {
    if (path) {
        g_free(frame->file);
        frame->file = path;
    }
    return frame->inside = path != NULL;
}

static int find_here(const Repository *repository, const GPtrArray *frames, const char *folder) {
    const char *const starts[] = {".", repository->root, folder};
    for (uint32_t i = 0; i < frames->len; i++) {
        Frame *frame = frames->pdata[i];
        for (size_t start = 0; start < G_N_ELEMENTS(starts); start++)
            if (settle(frame, existing(repository, starts[start], frame->file)))
                return (int)i;
    }
    return -1;
}

// The other checkout is where the longest tail of a path names a file of this one. Among equals the outermost frame
// tells, since that is the user's script.
static char *find_other_root(const Repository *repository, const GPtrArray *frames) {
    char *root = NULL;
    size_t most = 0;
    for (uint32_t i = frames->len; i--;) {
        const char *file = ((const Frame *)frames->pdata[i])->file;
        size_t parts = 0;
        for (size_t at = *file == '/' && strlen(file) <= LONGEST_FRAME ? strlen(file) : 0; at--;) {
            g_autofree char *path =
                file[at] == '/' && ++parts > most ? existing(repository, repository->root, file + at + 1) : NULL;
            if (path) {
                g_free(root);
                root = g_strndup(file, at + 1);
                most = parts;
            }
        }
    }
    return root;
}

static int find_moved(const Repository *repository, const GPtrArray *frames) {
    g_autofree char *other = find_other_root(repository, frames);
    for (uint32_t i = 0; other && i < frames->len; i++) {
        Frame *frame = frames->pdata[i];
        if (g_str_has_prefix(frame->file, other) &&
            settle(frame, existing(repository, repository->root, frame->file + strlen(other))))
            return (int)i;
    }
    return -1;
}

// A recording's paths start from the folder that the program ran in, which may be any of the repository's.
static int find_below(Repository *repository, const GPtrArray *frames) {
    for (uint32_t i = 0; i < frames->len; i++) {
        Frame *frame = frames->pdata[i];
        if (*frame->file == '/')
            continue;
        if (!repository->listing)
            repository->listing = listing_new(repository->root);
        if (settle(frame, g_strdup(listing_find(repository->listing, frame->file))))
            return (int)i;
    }
    return -1;
}

static bool is_in_package(const char *file) {
    for (size_t i = 0; i < G_N_ELEMENTS(PACKAGES); i++)
        if (g_str_has_prefix(file, PACKAGES[i]))
            return true;
    return false;
}

// A path that would lie in the repository is believed, though the file is not there.
static int find_absent(const Repository *repository, const GPtrArray *frames) {
    for (uint32_t i = 0; i < frames->len; i++) {
        Frame *frame = frames->pdata[i];
        g_autofree char *path = g_canonicalize_filename(frame->file, repository->root);
        if (frame->line && !is_in_package(frame->file) && settle(frame, repository_path(repository, path)))
            return (int)i;
    }
    return -1;
}

static Frame *choose(Repository *repository, const char *stack, const char *folder) {
    g_auto(GStrv) lines = g_strsplit(stack, "\n", MOST_FRAMES + 1);
    g_autoptr(GPtrArray) own = g_ptr_array_new_with_free_func(frame_free),
                         others = g_ptr_array_new_with_free_func(frame_free);
    for (size_t i = 0; i < MOST_FRAMES && lines[i]; i++) {
        Frame *frame = *lines[i] ? read_frame(repository, lines[i]) : NULL;
        if (frame)
            g_ptr_array_add(is_library(frame->file) ? others : own, frame);
    }
    if (!own->len)
        return others->len ? g_ptr_array_steal_index(others, 0) : NULL;
    int index = find_here(repository, own, folder);
    index = index < 0 ? find_moved(repository, own) : index;
    index = index < 0 ? find_below(repository, own) : index;
    index = index < 0 ? find_absent(repository, own) : index;
    return g_ptr_array_steal_index(own, (guint)MAX(index, 0));
}

const Frame *repository_locate(Repository *repository, const char *stack, const char *folder) {
    g_autofree char *key = g_strconcat(folder, "\n", stack, NULL);
    Frame *frame = g_hash_table_lookup(repository->located, key);
    if (!frame && (frame = choose(repository, stack, folder)))
        g_hash_table_insert(repository->located, g_steal_pointer(&key), frame);
    return frame;
}
