// The tables of the completion scripts. Their logic is in templates/.
#include "tools/install/offer.h"
#include "tools/install/writers.h"

#include <string.h>

// Puts a backslash before each of the `special` characters.
static void append_escaped(GString *out, const char *text, const char *special) {
    for (; *text; text++) {
        if (strchr(special, *text))
            g_string_append_c(out, '\\');
        g_string_append_c(out, *text);
    }
}

static const char *paths_of(const Offer *offer) {
    if (offer->files)
        return "files";
    return offer->folders ? "folders" : "none";
}

static void write_bash_case(const CommandHelp *command, const Flag *flag, GString *out) {
    g_auto(Offer) offer = flag ? offer_for_flag(flag) : offer_for_arguments(command);
    g_string_append_printf(out, "    '%s %s%s'", command->name, flag ? "--" : "", flag ? flag->name : "");
    if (flag && flag->letter)
        g_string_append_printf(out, " | '%s -%c'", command->name, flag->letter);
    g_string_append_printf(out, ") paths=%s words='%s' ;;\n", paths_of(&offer), offer.words->str);
}

void write_bash(const Help *help, GString *out) {
    const CommandHelp *command = NULL;
    const Flag *flag = NULL;
    g_string_append(out, "    ' ' | ' -') words='--help --version");
    for (size_t i = 0; (command = help_command(help, i)); i++)
        g_string_append_printf(out, " %s", command->name);
    g_string_append(out, "' ;;\n");
    for (size_t i = 0; (command = help_command(help, i)); i++) {
        g_string_append_printf(out, "    '%s -') words='--help", command->name);
        for (size_t j = 0; (flag = help_flag(command, j)); j++)
            g_string_append_printf(out, " --%s", flag->name);
        g_string_append(out, "' ;;\n");
        for (size_t j = 0; (flag = help_flag(command, j)); j++)
            if (*flag->value)
                write_bash_case(command, flag, out);
        write_bash_case(command, NULL, out);
    }
}

// It ends a specification of `_arguments`, and its double quotes.
static void write_zsh_action(const Offer *offer, GString *out) {
    g_string_append_printf(out, ": :{_skew_offer %s ", paths_of(offer));
    append_escaped(out, offer->words->str, ":");
    g_string_append(out, "}\"");
}

static void write_zsh_flag(const Flag *flag, const char *spelling, GString *out) {
    g_string_append_printf(out, " \\\n        \"*%s[", spelling);
    append_escaped(out, flag->help, "[]\"`$\\");
    g_string_append(out, *flag->value ? "]" : "]\"");
    g_auto(Offer) offer = offer_for_flag(flag);
    if (*flag->value)
        write_zsh_action(&offer, out);
}

void write_zsh(const Help *help, GString *out) {
    const CommandHelp *command = NULL;
    g_string_append(out, "local -a commands=(\n");
    for (size_t i = 0; (command = help_command(help, i)); i++) {
        g_string_append_printf(out, "    \"%s:", command->name);
        append_escaped(out, command->summary, "\"`$\\");
        g_string_append(out, "\"\n");
    }
    g_string_append(out, ")\n");
    for (size_t i = 0; (command = help_command(help, i)); i++) {
        g_string_append_printf(out, "\n_skew_command_%s() {\n    _arguments -S \"--help[Show the options]\"",
                               command->name);
        const Flag *flag = NULL;
        for (size_t j = 0; (flag = help_flag(command, j)); j++) {
            g_autofree char *name = g_strconcat("--", flag->name, *flag->value ? "=" : "", NULL);
            write_zsh_flag(flag, name, out);
            if (flag->letter)
                write_zsh_flag(flag, (char[]){'-', flag->letter, '\0'}, out);
        }
        g_auto(Offer) offer = offer_for_arguments(command);
        g_string_append(out, " \\\n        \"*");
        write_zsh_action(&offer, out);
        g_string_append(out, "\n}\n");
    }
}

static void write_fish_offer(const Offer *offer, GString *out) {
    g_string_append_printf(out, " %s -a '%s%s'", offer->files ? "-F" : "-f", offer->words->str,
                           offer->folders ? " (__fish_complete_directories)" : "");
}

static void write_fish_help(const char *help, GString *out) {
    g_string_append(out, " -d '");
    append_escaped(out, help, "'\\");
    g_string_append(out, "'\n");
}

void write_fish(const Help *help, GString *out) {
    const CommandHelp *command = NULL;
    for (size_t i = 0; (command = help_command(help, i)); i++) {
        g_string_append_printf(out, "\ncomplete -c skew -n __fish_use_subcommand -f -a %s", command->name);
        write_fish_help(command->summary, out);
        g_autofree char *start = g_strdup_printf("complete -c skew -n '__skew_command %s'", command->name);
        g_auto(Offer) arguments = offer_for_arguments(command);
        write_fish_offer(&arguments, g_string_append(out, start));
        g_string_append_c(out, '\n');
        const Flag *flag = NULL;
        for (size_t j = 0; (flag = help_flag(command, j)); j++) {
            g_string_append_printf(out, "%s -l %s", start, flag->name);
            if (flag->letter)
                g_string_append_printf(out, " -s %c", flag->letter);
            g_auto(Offer) offer = offer_for_flag(flag);
            if (*flag->value)
                write_fish_offer(&offer, g_string_append(out, " -r"));
            write_fish_help(flag->help, out);
        }
    }
}
