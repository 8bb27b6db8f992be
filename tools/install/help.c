#include "tools/install/help.h"

#include <string.h>

// Two spaces part a name from its text, which goes on over any lines that are indented further.
#define TEXT_AFTER "(?: {2,}|\\n {7,})(.+(?:\\n {7,}.+)*)"
static const char COMMAND_ROW[] = "^  ([a-z][a-z-]*)(?: +)(.+(?:\\n {7,}.+)*)";
static const char FLAG_ROW[] = "^ {2,6}(?:-(\\w), )?--([\\w-]+)(?:[= ](\\S+))?" TEXT_AFTER;
static const char LIKE_A_FLAG_ROW[] = "^ {2,6}--?\\w";

static char *ask(const char *program, const char *command, GError **error) {
    const char *arguments[] = {program, command ? command : "--help", command ? "--help" : NULL, NULL};
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "LC_ALL", "C.UTF-8", true);
    g_autofree char *text = NULL;
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)arguments, environment, 0, NULL, NULL, &text, NULL, &status, error))
        return NULL;
    if (status == 0)
        return g_steal_pointer(&text);
    fail(error, "`skew %s --help` fails; run it to see why", command ? command : "");
    return NULL;
}

static GMatchInfo *search(const char *pattern, const char *text) {
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE, 0, NULL);
    GMatchInfo *match = NULL;
    g_regex_match(regex, text, 0, &match);
    return match;
}

// A group of the match, on one line.
static char *group(const GMatchInfo *match, int number) {
    g_autofree char *text = g_match_info_fetch(match, number);
    g_autoptr(GRegex) breaks = g_regex_new("\\n *", 0, 0, NULL);
    return g_strstrip(g_regex_replace_literal(breaks, text ? text : "", -1, 0, " ", 0, NULL));
}

static char *find(const char *pattern, const char *text) {
    g_autoptr(GMatchInfo) match = search(pattern, text);
    return g_match_info_matches(match) ? group(match, 1) : NULL;
}

static void clear_flag(void *data) {
    Flag *flag = data;
    g_free(flag->name);
    g_free(flag->value);
    g_free(flag->help);
}

static void clear_command(void *data) {
    CommandHelp *command = data;
    g_free(command->name);
    g_free(command->summary);
    g_free(command->usage);
    g_array_unref(command->flags);
    g_string_free(command->examples, true);
}

// False if some line looks like a flag, and was not read as one.
static bool read_flags(CommandHelp *command, const char *text) {
    int unread = 0;
    g_autoptr(GMatchInfo) likely = search(LIKE_A_FLAG_ROW, text), row = search(FLAG_ROW, text);
    for (; g_match_info_matches(likely); g_match_info_next(likely, NULL))
        unread++;
    for (; g_match_info_matches(row); g_match_info_next(row, NULL), unread--) {
        g_autofree char *letter = group(row, 1);
        Flag flag = {*letter, group(row, 2), group(row, 3), group(row, 4)};
        g_array_append_val(command->flags, flag);
        if (strcmp(flag.name, "help") == 0)
            g_array_set_size(command->flags, command->flags->len - 1);
    }
    return !unread;
}

static bool read_command(const char *program, CommandHelp *command, GError **error) {
    g_autofree char *text = ask(program, command->name, error);
    if (!text)
        return false;
    command->usage = find("^Usage:\\s+skew \\S+(.*)", text);
    char *examples = strstr(text, "\nExamples:\n");
    if (examples) {
        g_autoptr(GMatchInfo) line = search("^  (.+\\n)", examples);
        for (; g_match_info_matches(line); g_match_info_next(line, NULL)) {
            g_autofree char *example = g_match_info_fetch(line, 1);
            g_string_append(command->examples, example);
        }
    }
    return (command->usage && command->examples->len && read_flags(command, text)) ||
           fail(error,
                "`skew %s --help` lacks its usage or examples, or has an option in a new form; mend it, or teach "
                "tools/install/help.c",
                command->name);
}

Help *help_read(const char *program, GError **error) {
    g_autofree char *text = ask(program, NULL, error);
    if (!text)
        return NULL;
    g_autoptr(Help) help = g_new(Help, 1);
    *help = (Help){find("\\A(.+(?:\\n.+)*)", text), find("^Exit status:\\s+(.+(?:\\n +.+)*)", text),
                   g_array_new(false, false, sizeof(CommandHelp))};
    g_array_set_clear_func(help->commands, clear_command);
    g_autoptr(GMatchInfo) row = search(COMMAND_ROW, text);
    for (; g_match_info_matches(row); g_match_info_next(row, NULL)) {
        CommandHelp command = {group(row, 1), group(row, 2), NULL, g_array_new(false, false, sizeof(Flag)),
                               g_string_new(NULL)};
        g_array_set_clear_func(command.flags, clear_flag);
        bool read = read_command(program, &command, error);
        g_array_append_val(help->commands, command);
        if (!read)
            return NULL;
    }
    if (help->summary && help->statuses && help->commands->len)
        return g_steal_pointer(&help);
    fail(error, "`skew --help` lacks its summary, commands or exit statuses; mend it, or teach tools/install/help.c");
    return NULL;
}

void help_free(Help *help) {
    g_free(help->summary);
    g_free(help->statuses);
    g_array_unref(help->commands);
    g_free(help);
}
