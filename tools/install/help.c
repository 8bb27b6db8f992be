#include "tools/install/help.h"

static const char *text_of(const cJSON *json, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItem(json, key));
}

// The answer lives as long as `help`.
static const cJSON *ask(Help *help, const char *program, const char *command, GError **error) {
    const char *arguments[] = {program, command ? command : "--describe", command ? "--describe" : NULL, NULL};
    g_autofree char *text = NULL;
    int status = 0;
    bool answered =
        g_spawn_sync(NULL, (char **)arguments, NULL, 0, NULL, NULL, &text, NULL, &status, error) &&
        (status == 0 || fail(error, "`skew %s --describe` fails; run it to see why", command ? command : ""));
    cJSON *answer = answered ? json_parse(text, program, 1, error) : NULL;
    cJSON_AddItemToArray(help->answers, answer);
    return answer;
}

static void add_command(Help *help, const char *name, const cJSON *json) {
    CommandHelp command = {name, text_of(json, "summary"), text_of(json, "arguments"),
                           g_array_new(false, false, sizeof(Flag)), g_string_new(text_of(json, "examples"))};
    g_string_replace(g_string_erase(command.examples, 0, 2), "\n  ", "\n", 0);
    for (const cJSON *flag = cJSON_GetObjectItem(json, "flags")->child; flag; flag = flag->next)
        g_array_append_vals(
            command.flags,
            (&(Flag){*text_of(flag, "letter"), text_of(flag, "name"), text_of(flag, "value"), text_of(flag, "help")}),
            1);
    g_array_append_val(help->commands, command);
}

Help *help_read(const char *program, GError **error) {
    g_autoptr(Help) help = g_new(Help, 1);
    *help = (Help){.commands = g_array_new(false, false, sizeof(CommandHelp)), cJSON_CreateArray()};
    const cJSON *whole = ask(help, program, NULL, error);
    if (!whole)
        return NULL;
    help->summary = text_of(whole, "summary");
    help->statuses = text_of(whole, "statuses");
    for (const cJSON *name = cJSON_GetObjectItem(whole, "commands")->child; name; name = name->next) {
        const cJSON *command = ask(help, program, name->valuestring, error);
        if (!command)
            return NULL;
        add_command(help, name->valuestring, command);
    }
    return g_steal_pointer(&help);
}

void help_free(Help *help) {
    for (size_t i = 0; help_command(help, i); i++) {
        g_array_unref(help_command(help, i)->flags);
        g_string_free(help_command(help, i)->examples, true);
    }
    g_array_unref(help->commands);
    cJSON_Delete(help->answers);
    g_free(help);
}
