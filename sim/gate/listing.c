// A listing maps a file's name to the paths that have it. Shallow folders go first, so the limit costs only deep ones.
#include "sim/gate/listing.h"

#include <dirent.h>
#include <stdbool.h>
#include <string.h>

enum { MOST_ENTRIES = 200000 };

static void add_file(GHashTable *listing, const char *name, char *path) {
    if (!g_hash_table_contains(listing, name))
        g_hash_table_insert(listing, g_strdup(name), g_ptr_array_new_with_free_func(g_free));
    g_ptr_array_add(g_hash_table_lookup(listing, name), path);
}

static bool is_folder(const char *parent, const struct dirent *entry) {
    g_autofree char *path = entry->d_type == DT_UNKNOWN ? g_build_filename(parent, entry->d_name, NULL) : NULL;
    return path ? g_file_test(path, G_FILE_TEST_IS_DIR) && !g_file_test(path, G_FILE_TEST_IS_SYMLINK)
                : entry->d_type == DT_DIR;
}

GHashTable *listing_new(const char *root) {
    static const char *const installed[] = {"site-packages", "dist-packages", "node_modules", NULL};
    GHashTable *listing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(folders, g_strdup(""));
    for (size_t next = 0, entries = 0; next < folders->len && entries < MOST_ENTRIES; next++) {
        g_autofree char *whole = g_build_filename(root, folders->pdata[next], NULL);
        DIR *folder = opendir(whole);
        for (const struct dirent *entry = NULL; folder && entries++ < MOST_ENTRIES && (entry = readdir(folder));) {
            if (*entry->d_name == '.' || g_strv_contains(installed, entry->d_name))
                continue;
            char *path = g_build_filename(folders->pdata[next], entry->d_name, NULL);
            if (is_folder(whole, entry))
                g_ptr_array_add(folders, path);
            else
                add_file(listing, entry->d_name, path);
        }
        if (folder)
            closedir(folder);
    }
    return listing;
}

const char *listing_find(GHashTable *listing, const char *tail) {
    g_autofree char *ending = g_strconcat("/", tail, NULL);
    const GPtrArray *paths = g_hash_table_lookup(listing, strrchr(ending, '/') + 1);
    const char *found = NULL;
    size_t count = 0;
    for (guint i = 0; paths && i < paths->len; i++) {
        if (g_str_has_suffix(paths->pdata[i], ending)) {
            found = paths->pdata[i];
            count++;
        }
    }
    return count == 1 ? found : NULL;
}
