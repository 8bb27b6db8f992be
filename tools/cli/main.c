// The `skew` program: picks the command, and turns its failure into a message and an exit status.
#include "tools/cli/cli.h"
#include "tools/cli/memory.h"
#include "tools/cli/terminal/terminal.h"

#include <string.h>

#define COMMAND(name) extern const Command name;
#include "commands.inc"
#undef COMMAND

static const Command *const COMMANDS[] = {
#define COMMAND(name) &(name),
#include "commands.inc"
};

#define SUMMARY "skew checks and simulates multi-GPU programs, with no GPU."
#define STATUSES "0 nothing is wrong, 1 the traced program is faulty, 2 bad usage or input, 3 cannot tell."

static void print_usage(FILE *out) {
    fputs(SUMMARY "\n\nUsage: skew COMMAND [OPTION...]\n\n", out);
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++)
        fprintf(out, "  %-11s %s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    fputs("\n`skew COMMAND --help` has its options and examples.\nExit status: " STATUSES "\n", out);
}

// The same as JSON, for tools/install.
static Status describe(void) {
    fputs("{\"summary\":\"" SUMMARY "\",\"statuses\":\"" STATUSES "\",\"commands\":[", stdout);
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++)
        printf("%s\"%s\"", i ? "," : "", COMMANDS[i]->name);
    puts("]}");
    return STATUS_FINE;
}

static Status dispatch(int argc, char **argv, GError **error) {
    const char *const help[] = {"help", "--help", "-h", NULL};
    if (argc > 2 && g_strv_contains(help, argv[1]) && !g_strv_contains(help, argv[2]))
        return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL}, error);
    if (argc < 2 || g_strv_contains(help, argv[1])) {
        print_usage(argc < 2 ? stderr : stdout);
        return argc < 2 ? STATUS_BAD_INPUT : STATUS_FINE;
    }
    if (strcmp(argv[1], "--describe") == 0)
        return describe();
    if (strcmp(argv[1], "--version") == 0) {
        puts("skew " SKEW_VERSION);
        return STATUS_FINE;
    }
    const char *names[G_N_ELEMENTS(COMMANDS)];
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++) {
        names[i] = COMMANDS[i]->name;
        if (strcmp(argv[1], names[i]) == 0)
            return COMMANDS[i]->run(COMMANDS[i], argc - 1, argv + 1, error);
    }
    const char *const flags[] = {"--help", "--version"};
    bool is_flag = text_nearest(argv[1], flags, G_N_ELEMENTS(flags)) >= 0;
    g_autofree char *cure =
        is_flag ? text_suggest(argv[1], flags, G_N_ELEMENTS(flags)) : text_suggest(argv[1], names, G_N_ELEMENTS(names));
    fail(error, "there is no command `%s`; %s", argv[1], cure);
    return STATUS_BAD_INPUT;
}

int main(int argc, char **argv) {
    terminal_open();
    const char *const starts_programs[] = {"record", "hw", NULL};
    memory_guard(argv, argc > 1 && !g_strv_contains(starts_programs, argv[1]));
    g_autoptr(GError) error = NULL;
    Status status = dispatch(argc, argv, &error);
    return status_conclude(status, error);
}
