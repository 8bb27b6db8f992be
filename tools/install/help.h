// What `skew --help` and each `skew COMMAND --help` say, from their --describe, which gives it as JSON.
#pragma once

#include "sim/base/json.h"

typedef struct {
    char letter;       // or 0
    const char *name;  // without its dashes
    const char *value; // such as FILE; empty for a switch
    const char *help;
} Flag;

typedef struct {
    const char *name, *summary;
    const char *usage; // what follows `skew NAME [OPTION...]`
    GArray *flags;     // Flag, but for --help
    GString *examples; // lines, each with its newline
} CommandHelp;

typedef struct {
    const char *summary;
    const char *statuses; // what the exit statuses mean
    GArray *commands;     // CommandHelp
    cJSON *answers;       // owns the strings
} Help;

// Runs `program`.
Help *help_read(const char *program, GError **error);
void help_free(Help *help);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Help, help_free)

static inline const CommandHelp *help_command(const Help *help, size_t index) {
    return index < help->commands->len ? &g_array_index(help->commands, CommandHelp, index) : NULL;
}

static inline const Flag *help_flag(const CommandHelp *command, size_t index) {
    return index < command->flags->len ? &g_array_index(command->flags, Flag, index) : NULL;
}
