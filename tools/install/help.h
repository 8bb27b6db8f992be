// What `skew --help` and each `skew COMMAND --help` say, as data.
#pragma once

#include "sim/base/error.h"

typedef struct {
    char letter; // or 0
    char *name;  // without its dashes
    char *value; // such as FILE; empty for a switch
    char *help;
} Flag;

typedef struct {
    char *name, *summary;
    char *usage;       // what follows `skew NAME`
    GArray *flags;     // Flag, but for --help
    GString *examples; // lines, each with its newline
} CommandHelp;

typedef struct {
    char *summary;
    char *statuses;   // what the exit statuses mean
    GArray *commands; // CommandHelp
} Help;

// Runs `program`. Help of a form that it does not know is an error, and never a thinner manual.
Help *help_read(const char *program, GError **error);
void help_free(Help *help);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Help, help_free)

static inline const CommandHelp *help_command(const Help *help, size_t index) {
    return index < help->commands->len ? &g_array_index(help->commands, CommandHelp, index) : NULL;
}

static inline const Flag *help_flag(const CommandHelp *command, size_t index) {
    return index < command->flags->len ? &g_array_index(command->flags, Flag, index) : NULL;
}
