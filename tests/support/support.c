#include "tests/support/support.h"

#include "sim/base/text.h"

#include <ftw.h>
#include <string.h>
#include <sys/wait.h>

char *test_text(const char *quoted) {
    return g_strdelimit(g_strdelimit(g_strdup(quoted), "'", '"'), "|", '\n');
}

SkewTrace *test_trace(const char *quoted) {
    g_autofree char *text = test_text(quoted);
    g_autoptr(GError) error = NULL;
    SkewTrace *trace = skew_trace_parse("test.jsonl", text, &error);
    g_assert_no_error(error);
    return trace;
}

SkewSystem *test_system(const char *name, const char *settings) {
    g_autoptr(GError) error = NULL;
    SkewSystem *system = skew_system_open(name, &error);
    g_auto(GStrv) list = g_strsplit(settings ? settings : "", " ", -1);
    for (char **setting = list; *setting && !error; setting++)
        skew_system_assign(system, *setting, &error);
    g_assert_no_error(error);
    return system;
}

char *test_findings(const SkewCheck *check) {
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    const SkewFinding *found = NULL;
    for (size_t i = 0; (found = skew_check_finding(check, i)); i++)
        g_ptr_array_add(lines, found->buffer ? g_strdup_printf("%s%s%s %s %u %u", found->kind, found->hazard ? " " : "",
                                                               found->hazard ? found->hazard : "", found->buffer,
                                                               found->first.line, found->second.line)
                                             : g_strdup(found->kind));
    if (!lines->len)
        return g_strdup(skew_check_verdict(check) == SKEW_CLEAN ? "clean" : "unknown");
    g_ptr_array_sort(lines, compare_texts);
    g_ptr_array_add(lines, NULL);
    return g_strjoinv("; ", (char **)lines->pdata);
}

static char *folder;

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status, G_GNUC_UNUSED int type,
                        G_GNUC_UNUSED struct FTW *walk) {
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

char *test_file(const char *name, const char *contents, gssize length) {
    if (!folder) {
        folder = g_dir_make_tmp("skew-test-XXXXXX", NULL);
        atexit(remove_folder);
    }
    char *path = g_build_filename(folder, name, NULL);
    remove(path);
    g_assert_true(g_file_set_contents_full(path, contents, length, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
    return path;
}

char *test_quoted_file(const char *name, const char *quoted) {
    g_autofree char *text = test_text(quoted);
    return test_file(name, text, -1);
}

char *test_contents(const char *path) {
    char *text = NULL;
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

static Ran G_GNUC_PRINTF(1, 0) run_skew(const char *format, va_list arguments) {
    g_autofree char *rest = g_strdup_vprintf(format, arguments), *program = g_shell_quote(SKEW_PROGRAM);
    g_autofree char *line = g_strjoin(" ", program, rest, NULL);
    Ran ran = {0};
    g_assert_true(g_spawn_command_line_sync(line, &ran.out, &ran.err, &ran.status, NULL));
    if (!WIFEXITED(ran.status) || strstr(ran.err, "Sanitizer") || strstr(ran.err, "runtime error:"))
        g_error("skew %s crashed:\n%s", rest, ran.err);
    ran.status = WEXITSTATUS(ran.status);
    return ran;
}

Ran test_skew(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Ran ran = run_skew(format, arguments);
    va_end(arguments);
    return ran;
}

cJSON *test_skew_json(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_auto(Ran) ran = run_skew(format, arguments);
    va_end(arguments);
    cJSON *json = cJSON_Parse(ran.out);
    if (ran.status != status || !json)
        g_error("skew %s exited with %d, not %d, or wrote no JSON:\n%s%s", format, ran.status, status, ran.out,
                ran.err);
    return json;
}

void ran_clear(Ran *ran) {
    g_free(ran->out);
    g_free(ran->err);
}

double test_number(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!cJSON_IsNumber(value))
        g_error("the JSON has no number `%s`", key);
    return value->valuedouble;
}

const char *test_string(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItem(object, key));
}

void test_contains(const char *text, const char *part, const char *place) {
    if (!text || !strstr(text, part))
        g_error("%s: `%s` is not in:\n%s", place, part, text ? text : "(nothing)");
}

void test_has_record(const char *trace, const char *members, const char *place) {
    g_autofree char *object = g_strdelimit(g_strdup_printf("{%s}", members), "'", '"');
    g_autoptr(cJSON) wanted = cJSON_Parse(object);
    g_assert_nonnull(wanted);
    g_auto(GStrv) lines = g_strsplit(trace, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autoptr(cJSON) record = cJSON_Parse(strchr(*line, '"') ? *line : g_strdelimit(*line, "'", '"'));
        bool has_all = record;
        for (const cJSON *member = wanted->child; has_all && member; member = member->next) {
            const cJSON *found = cJSON_GetObjectItemCaseSensitive(record, member->string);
            has_all = found ? cJSON_Compare(found, member, true) : cJSON_IsFalse(member);
        }
        if (has_all)
            return;
    }
    g_error("%s: no line has %s:\n%s", place, object, trace);
}
