// A kernel is no member of a class, so its name is namespaces and an identifier, and ends at any template arguments.
#include "tools/record/kernel/name.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

char *name_shorten(const char *mangled) {
    if (!g_str_has_prefix(mangled, "_Z"))
        return g_strdup(mangled);
    g_autoptr(GString) name = g_string_new(NULL);
    bool nested = mangled[2] == 'N';
    const char *at = mangled + 2 + nested;
    do {
        at += *at == 'L';
        char *word;
        guint64 length = g_ascii_strtoull(at, &word, 10);
        if (!g_ascii_isdigit(*at) || length > strlen(word))
            break;
        if (!g_str_has_prefix(word, "_GLOBAL__N") && !g_str_has_prefix(word, "_INTERNAL_"))
            g_string_append_printf(name, "%s%.*s", name->len ? "::" : "", (int)length, word);
        at = word + length;
    } while (nested);
    return g_strdup(name->len ? name->str : mangled);
}
