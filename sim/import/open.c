// Tells what kind of input a path holds, and reads it into a program or out into a trace file.
#include "sim/import/open.h"
#include "sim/base/input.h"
#include "sim/base/quick_json.h"
#include "sim/base/text.h"
#include "sim/import/chakra/chakra.h"
#include "sim/import/profile/profile.h"
#include "sim/import/xla/xla.h"
#include "sim/trace/builder.h"
#include "sim/trace/trace.h"
#include "sim/workload/workload.h"

#include <string.h>

typedef struct {
    Builder *builder;
    FILE *copy; // where the trace is also written, or NULL
    uint32_t records;
    Meter meter;
} Load;

static Load load_new(Builder *builder, const SkewInputOptions *options, FILE *copy) {
    return (Load){builder, copy, 0, meter_begin(options->progress, "reading", "lines", 0)};
}

static bool put_record(void *context, const cJSON *record, GError **error) {
    Load *load = context;
    meter_count(&load->meter);
    if (load->copy)
        json_write(record, false, load->copy);
    return builder_add(load->builder, record, ++load->records, error);
}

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

static bool read_lines(Load *load, Input *input, GError **error) {
    char *line = NULL;
    QuickJson room;
    while (input_next(input, &line, error)) {
        if (!line)
            return true;
        meter_count(&load->meter);
        char first = line[strspn(line, " \t")];
        bool blank = first == '\0' || first == '#';
        if (blank && hides_record(line))
            return fail_at(error, input_name(input), input_line(input),
                           "the comment ends in a bare CR, and so runs on into a record; end lines with LF or CRLF");
        const cJSON *plain = blank ? NULL : quick_json_parse(&room, line);
        g_autoptr(cJSON) hard = blank || plain ? NULL : json_parse(line, input_name(input), input_line(input), error);
        const cJSON *record = plain ? plain : hard;
        if (!blank && !record)
            break;
        if (load->copy)
            copy_line(line, record, load->copy);
        if (record && !builder_add(load->builder, record, input_line(input), error))
            break;
    }
    return false;
}

static Program *load_trace(Input *input, const SkewInputOptions *options, FILE *copy, GError **error) {
    g_autoptr(Builder) builder = builder_new(input_name(input));
    Load load = load_new(builder, options, copy);
    return read_lines(&load, input, error) ? builder_finish(builder, error) : NULL;
}

static Program *finish_import(Builder *builder, GError **error) {
    Program *program = builder_finish(builder, error);
    if (program)
        program->imported = true;
    return program;
}

typedef bool Importer(const char *path, const SkewInputOptions *options, const Sink *sink, GError **error);

static Program *load_with(Importer *importer, const char *path, const SkewInputOptions *options, FILE *copy,
                          GError **error) {
    g_autofree char *whole = g_canonicalize_filename(path, NULL), *name = g_path_get_basename(whole);
    g_autoptr(Builder) builder = builder_new(name);
    Load load = load_new(builder, options, copy);
    Sink sink = {put_record, &load};
    return importer(path, options, &sink, error) ? finish_import(builder, error) : NULL;
}

static Program *load_profile(Input *input, const SkewInputOptions *options, FILE *copy, GError **error) {
    g_autoptr(Builder) builder = builder_new(input_name(input));
    Load load = load_new(builder, options, copy);
    Sink sink = {put_record, &load};
    return profile_import(input, options, &sink, error) ? finish_import(builder, error) : NULL;
}

// For an input that is no profile: refuses the options of other importers.
static bool takes_options(const char *path, const SkewInputOptions *options, bool is_xla, GError **error) {
    if (options->recorded_on)
        return fail_at(error, path, 0, "--recorded-on applies to a PyTorch profile, and this is none; leave it out");
    return is_xla || !(options->xla_permute || options->xla_module) ||
           fail_at(error, path, 0, "--xla-permute and --module apply to an XLA dump, and this is none; leave them out");
}

static Program *load_file(const char *path, const SkewInputOptions *options, FILE *copy, GError **error) {
    if (strcmp(path, "-") != 0 && xla_detect(path))
        return takes_options(path, options, true, error) ? load_with(xla_import, path, options, copy, error) : NULL;
    if (strcmp(path, "-") != 0 && chakra_detect(path))
        return takes_options(path, options, false, error) ? load_with(chakra_import, path, options, copy, error) : NULL;
    if (profile_detect_folder(path))
        return load_with(profile_import_folder, path, options, copy, error);
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        fail_at(error, path, 0,
                "the folder holds no profile, Chakra file or XLA dump; name a trace file, a folder of profiles or of "
                "Chakra files, or the one given to --xla_dump_to");
        return NULL;
    }
    g_autoptr(Input) input = input_open(path, error);
    if (input && profile_detect(input))
        return load_profile(input, options, copy, error);
    return input && takes_options(path, options, false, error) ? load_trace(input, options, copy, error) : NULL;
}

static Program *load(const char *path, const SkewInputOptions *options, FILE *copy, GError **error) {
    const SkewInputOptions defaults = {0};
    options = options ? options : &defaults;
    bool generated = g_str_has_prefix(path, WORKLOAD_PREFIX);
    Program *program =
        generated ? load_with(workload_generate, path, options, copy, error) : load_file(path, options, copy, error);
    if (program)
        program->progress = options->progress;
    if (program && !generated)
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
    return wrap(load_trace(input, &(SkewInputOptions){0}, NULL, error));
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
