// Text from an input reaches the page only inside its JSON, where no `<` stands, and the scripts show it only as text.
// Besides, the page's policy lets it run its own script alone, and fetch nothing.
#include "sim/report/html/page.h"

#include <string.h>

enum { PAGE_VERSION = 1, SHA256_BYTES = 32 };

static const struct {
    const char *name, *text;
} FILES[] = {
#include "page_files.inc"
};

// All the files with this ending, by name.
static char *join_files(const char *ending) {
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(FILES); i++)
        if (g_str_has_suffix(FILES[i].name, ending))
            g_string_append(text, FILES[i].text);
    return g_string_free(text, false);
}

static char *hash_for_policy(const char *script) {
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(sum, (const guchar *)script, -1);
    guint8 bytes[SHA256_BYTES];
    gsize length = sizeof bytes;
    g_checksum_get_digest(sum, bytes, &length);
    return g_base64_encode(bytes, length);
}

static char *safe_json(const cJSON *data) {
    g_autofree char *printed = json_print(data, false);
    g_auto(GStrv) parts = g_strsplit(printed, "<", -1);
    return g_strjoinv("\\u003c", parts);
}

void page_write(const char *kind, cJSON *data, FILE *out) {
    json_add_integer(data, "skew_page", PAGE_VERSION);
    cJSON_AddStringToObject(data, "kind", kind);
    cJSON_AddStringToObject(data, "version", SKEW_VERSION);
    g_autofree char *frame = join_files(".html"), *style = join_files(".css"), *script = join_files(".js"),
                    *hash = hash_for_policy(script), *json = safe_json(data);
    cJSON_Delete(data);
    const char *const slots[][2] = {{"@HASH@", hash}, {"@STYLE@", style}, {"@DATA@", json}, {"@SCRIPT@", script}};
    const char *rest = frame;
    for (size_t i = 0; i < G_N_ELEMENTS(slots); i++) {
        const char *slot = strstr(rest, slots[i][0]);
        fprintf(out, "%.*s%s", (int)(slot - rest), rest, slots[i][1]);
        rest = slot + strlen(slots[i][0]);
    }
    fputs(rest, out);
}

void page_add_numbers(cJSON *object, const char *key, GString *text) {
    g_autofree char *array = g_strdup_printf("[%.*s]", (int)MAX(text->len, 1) - 1, text->str);
    cJSON_AddRawToObject(object, key, array);
    g_string_truncate(text, 0);
}
