// The files behind an input that is not just one: a folder's, and those that an importer looks for beside a path.
#include "sim/import/chakra/chakra.h"
#include "sim/import/chakra/files.h"
#include "sim/import/xla/xla.h"

#include <string.h>

static void add_matching(GPtrArray *paths, const char *folder, const char *start, const char *pattern) {
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_prefix(name, start) && g_pattern_match_simple(pattern, name + strlen(start)))
            g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
}

static void add_chakra(GPtrArray *paths, const char *path) {
    RankFiles files;
    rank_files_find(&files, path, NULL);
    for (uint32_t i = 0; i < files.ranks->len; i++)
        g_ptr_array_add(paths, g_strdup(g_array_index(files.ranks, RankFile, i).path));
    add_matching(paths, files.folder, files.prefix ? files.prefix : "", ".json");
    add_matching(paths, files.folder, "", "*group*.json");
    add_matching(paths, files.folder, "", "*.yml");
    add_matching(paths, files.folder, "", "*.yaml");
    rank_files_clear(&files);
}

char **skew_input_files(const char *path) {
    GPtrArray *paths = g_ptr_array_new();
    g_autofree char *folder = g_path_get_dirname(path);
    bool is_path = strcmp(path, "-") != 0;
    if (is_path && g_file_test(path, G_FILE_TEST_IS_DIR))
        add_matching(paths, path, "", "*");
    else if (is_path && xla_detect(path))
        add_matching(paths, folder, "", "*-buffer-assignment*");
    else if (is_path && chakra_detect(path))
        add_chakra(paths, path);
    if (is_path && g_file_test(path, G_FILE_TEST_IS_REGULAR))
        g_ptr_array_add(paths, g_strdup(path));
    g_ptr_array_add(paths, NULL);
    return (char **)g_ptr_array_free(paths, false);
}
