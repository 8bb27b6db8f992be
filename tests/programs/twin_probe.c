// Gives the twin's answers to tests that are not in C. It reads traces that are separated by form feeds, and prints a
// line of JSON for each.
#include "tests/twin/twin.h"

#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>

static void add_set(cJSON *answer, const char *key, GHashTable *set) {
    guint count = 0;
    g_autofree gpointer *texts = g_hash_table_get_keys_as_array(set, &count);
    cJSON_AddItemToObject(answer, key, cJSON_CreateStringArray((const char *const *)texts, (int)count));
}

int main(void) {
    char *trace = NULL;
    size_t room = 0;
    while (getdelim(&trace, &room, '\f', stdin) > 0) {
        g_autoptr(Twin) twin = twin_new(g_strdelimit(trace, "\f", '\n'), RULE_NONE);
        SkewVerdict verdict = twin_verdict(twin);
        cJSON *answer = cJSON_CreateObject();
        cJSON_AddStringToObject(answer, "verdict",
                                verdict == SKEW_CLEAN    ? "clean"
                                : verdict == SKEW_FAULTY ? "faulty"
                                                         : "unknown");
        add_set(answer, "findings", twin->instances);
        add_set(answer, "neighbours", twin->neighbours);
        char *text = cJSON_PrintUnformatted(answer);
        puts(text);
        cJSON_free(text);
        cJSON_Delete(answer);
    }
    free(trace);
    return 0;
}
