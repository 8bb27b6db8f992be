// Lets schema_test.py ask skew's own parsers many questions in one process.
//
// usage: schema_probe names          the ops and fields of traces, and the keys of systems, as JSON
//        schema_probe trace|system   for each text on standard input, which a NUL ends: an empty line, or its error
#include "models/system/keys.h"
#include "sim/trace/format.h"
#include "tests/support/support.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void write_names(void) {
    g_autoptr(cJSON) names = cJSON_CreateObject();
    cJSON_AddItemToObject(names, "ops", cJSON_CreateStringArray(OP_NAMES, OP_KIND_COUNT));
    cJSON *fields = cJSON_AddArrayToObject(names, "fields");
    const ObjectFormat *const formats[] = {&HEADER_FORMAT, &PROFILE_FORMAT, &OP_FORMAT,
                                           &REGION_FORMAT, &SHAPE_FORMAT,   &HOST_CALLS_FORMAT};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        for (size_t k = 0; k < formats[i]->field_count; k++)
            cJSON_AddItemToArray(fields, cJSON_CreateString(formats[i]->fields[k].name));
    cJSON *keys = cJSON_AddArrayToObject(names, "keys");
    for (size_t i = 0; key_at(i); i++)
        cJSON_AddItemToArray(keys, cJSON_CreateString(key_at(i)->name));
    json_write(names, false, stdout);
}

static void read_system(const char *text, GError **error) {
    int file = memfd_create("system", 0);
    g_assert_cmpint(write(file, text, strlen(text)), ==, strlen(text));
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);
    skew_system_free(skew_system_open(path, error));
    close(file);
}

int main(int argc, char **argv) {
    g_assert_cmpint(argc, ==, 2);
    if (strcmp(argv[1], "names") == 0) {
        write_names();
        return 0;
    }
    g_autofree char *text = NULL;
    for (size_t room = 0; getdelim(&text, &room, '\0', stdin) > 0;) {
        g_autoptr(GError) error = NULL;
        if (strcmp(argv[1], "trace") == 0)
            skew_trace_free(skew_trace_parse("trace", text, &error));
        else
            read_system(text, &error);
        puts(error ? g_strdelimit(error->message, "\n", ' ') : "");
    }
    return 0;
}
