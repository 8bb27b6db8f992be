// Tells what kind of input a path holds, and reads it into a program or out into a trace file.
#include "sim/import/open.h"
#include "sim/base/input.h"
#include "sim/base/quick_json.h"
#include "sim/base/text.h"
#include "sim/import/chakra/chakra.h"
#include "sim/import/profile/profile.h"
#include "sim/import/xla/xla.h"
#include "sim/trace/line_cache.h"
#include "sim/trace/trace.h"
#include "sim/workload/workload.h"

#include <string.h>

// A line with control characters is written again with them escaped, since the copy may go to a terminal.
static void copy_line(const char *line, const cJSON *record, FILE *copy) {
    const char *at = line;
    while (*at == '\t' || !text_is_control(g_utf8_get_char(at)))
        at = g_utf8_next_char(at);
    g_autofree char *safe = !*at ? NULL : record ? json_print(record, false) : text_printable(line);
    fprintf(copy, "%s\n", safe ? safe : line);
}

// Editors show a bare CR as the end of a line, so a record after one does not look like part of a comment.
static bool hides_record(const char *comment) {
    for (const char *at = comment; (at = strchr(at, '\r'));)
        if (*(at += strspn(at, "\r \t")) == '{')
            return true;
    return false;
}

static bool read_lines(Input *input, Emitter *emitter, FILE *copy, GError **error) {
    char *line = NULL;
    QuickJson room;
    g_autoptr(LineCache) cache = line_cache_new(emitter);
    while (input_next(input, &line, error)) {
        if (!line)
            return true;
        char first = line[strspn(line, " \t")];
        bool blank = first == '\0' || first == '#';
        if (blank && hides_record(line))
            return fail_at(error, input_name(input), input_line(input),
                           "the comment ends in a bare CR, and so runs on into a record; end lines with LF or CRLF");
        if (!blank && !copy && line_cache_knows(cache, line)) {
            if (!line_cache_emit(cache, input_line(input)))
                return true; // the emitter has the error
            continue;
        }
        const cJSON *plain = blank ? NULL : quick_json_parse(&room, line);
        g_autoptr(cJSON) hard = blank || plain ? NULL : json_parse(line, input_name(input), input_line(input), error);
        const cJSON *record = plain ? plain : hard;
        if (!blank && !record)
            break;
        if (copy)
            copy_line(line, record, copy);
        if (record && !emit_json(emitter, record, input_line(input)))
            return true;
        if (record && !copy)
            line_cache_learn(cache, line);
    }
    return false;
}

// An input is of the first kind that detects it, by its path or else by its first bytes. The last takes any file.
typedef struct {
    bool (*detect_path)(const char *path);
    bool (*import_path)(const char *path, const SkewInputOptions *options, Emitter *emitter, GError **error);
    bool (*detect_file)(Input *input);
    bool (*import_file)(Input *input, const SkewInputOptions *options, Emitter *emitter, GError **error);
    bool takes_xla_options, takes_recorded_on, takes_work_keys;
} InputKind;

static const InputKind KINDS[] = {
    {workload_detect, workload_generate, .takes_work_keys = true},
    {xla_detect, xla_import, .takes_xla_options = true},
    {chakra_detect, .import_path = chakra_import},
    {profile_detect_folder, profile_import_folder, .takes_recorded_on = true},
    {.detect_file = profile_detect, profile_import, .takes_recorded_on = true},
    {0},
};

static const InputKind *detect(const char *path, Input **input, GError **error) {
    const InputKind *kind = KINDS;
    for (; kind->detect_path; kind++)
        if (strcmp(path, "-") != 0 && kind->detect_path(path))
            return kind;
    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        fail_at(error, path, 0,
                "the folder holds no profile, Chakra file or XLA dump; name a trace file, a folder of profiles or of "
                "Chakra files, or the one given to --xla_dump_to");
    else
        *input = input_open(path, error);
    while (*input && kind->detect_file && !kind->detect_file(*input))
        kind++;
    return *input ? kind : NULL;
}

static bool check_options(const InputKind *kind, const char *path, const SkewInputOptions *options, GError **error) {
    if (options->recorded_on && !kind->takes_recorded_on && !kind->takes_work_keys)
        return fail_at(error, path, 0, "--recorded-on applies to a PyTorch profile, and this is none; leave it out");
    return kind->takes_xla_options || !(options->xla_permute || options->xla_module) ||
           fail_at(
               error, path, 0, "--xla-permute and --module apply to an XLA dump, and this is none; leave them out%s",
               kind->takes_work_keys ? ". In collective-matmul, --set work.protocol=NAME chooses the protocol" : "");
}

static Program *load(const char *path, const SkewInputOptions *options, FILE *copy, GError **error) {
    const SkewInputOptions defaults = {0};
    options = options ? options : &defaults;
    g_autoptr(Input) input = NULL;
    const InputKind *kind = detect(path, &input, error);
    if (!kind || !check_options(kind, path, options, error))
        return NULL;
    g_autofree char *whole = g_canonicalize_filename(path, NULL), *name = g_path_get_basename(whole);
    g_autoptr(Emitter) emitter = emitter_new(input ? input_name(input) : name, copy, options->progress);
    bool read = kind->import_path   ? kind->import_path(path, options, emitter, error)
                : kind->import_file ? kind->import_file(input, options, emitter, error)
                                    : read_lines(input, emitter, copy, error);
    Program *program = read ? emitter_finish(emitter, error) : NULL;
    if (!program)
        return NULL;
    program->imported = kind->import_path || kind->import_file;
    program->progress = options->progress;
    if (!kind->takes_work_keys)
        workload_warn_of_keys(options, program->warnings);
    return program;
}

static SkewTrace *wrap(Program *program) {
    return program ? g_memdup2(&(SkewTrace){program}, sizeof(SkewTrace)) : NULL;
}

SkewTrace *skew_trace_open(const char *path, const SkewInputOptions *options, GError **error) {
    return wrap(load(path, options, NULL, error));
}

SkewTrace *trace_open_copying(const char *path, const SkewInputOptions *options, FILE *copy, GError **error) {
    return wrap(load(path, options, copy, error));
}

SkewTrace *skew_trace_parse(const char *name, const char *text, GError **error) {
    g_autoptr(Input) input = input_from_memory(name, text, strlen(text));
    g_autoptr(Emitter) emitter = emitter_new(name, NULL, (SkewProgress){0});
    return wrap(read_lines(input, emitter, NULL, error) ? emitter_finish(emitter, error) : NULL);
}

void skew_trace_free(SkewTrace *trace) {
    if (trace)
        program_free(trace->program);
    g_free(trace);
}

bool skew_import(const char *path, const SkewInputOptions *options, FILE *out, GError **error) {
    g_autoptr(Program) program = load(path, options, out, error);
    if (program && options && options->warnings)
        program_write_warnings(program, options->warnings);
    return program != NULL;
}
