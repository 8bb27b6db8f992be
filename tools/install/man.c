// The man page, in roff.
#include "sim/skew.h"
#include "tools/install/writers.h"

static void append_text(GString *out, const char *text) {
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar letter = g_utf8_get_char(text);
        if (out->str[out->len - 1] == '\n' && (letter == '.' || letter == '\''))
            g_string_append(out, "\\&");
        if (letter == '-')
            g_string_append(out, "\\-");
        else if (letter == '\\')
            g_string_append(out, "\\e");
        else if (letter == '\'' || letter == '`')
            g_string_append(out, letter == '`' ? "\\(ga" : "\\(aq");
        else if (letter > 127)
            g_string_append_printf(out, "\\[u%04X]", letter);
        else
            g_string_append_c(out, (char)letter);
    }
}

// `before` is roff, and `text` is plain.
static void put(GString *out, const char *before, const char *text) {
    g_string_append(out, before);
    append_text(out, text);
}

static void write_command(const CommandHelp *command, GString *out) {
    put(out, ".SS skew ", command->name);
    put(out, " [OPTION...] ", command->usage);
    put(out, "\n", command->summary);
    g_string_append(out, ".\n");
    const Flag *flag = NULL;
    for (size_t i = 0; (flag = help_flag(command, i)); i++) {
        g_string_append(out, ".TP\n");
        if (flag->letter)
            g_string_append_printf(out, "\\fB\\-%c\\fR, ", flag->letter);
        put(out, "\\fB\\-\\-", flag->name);
        put(out, *flag->value ? " \\fI" : "", flag->value);
        put(out, "\\fR\n", flag->help);
        g_string_append(out, ".\n");
    }
    put(out, ".PP\nExamples:\n.RS 4\n.EX\n", command->examples->str);
    g_string_append(out, ".EE\n.RE\n");
}

void write_man(const Help *help, GString *out) {
    put(out, ".SH DESCRIPTION\n", help->summary);
    g_string_append(out, "\nThis page is of version " SKEW_VERSION ".\n.SH COMMANDS\n");
    for (size_t i = 0; help_command(help, i); i++)
        write_command(help_command(help, i), out);
    put(out, ".SH EXIT STATUS\n", help->statuses);
}
