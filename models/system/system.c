// Reads system files, and those of configs/, which are compiled in.
#include "models/system/keys.h"
#include "models/system/wires.h"
#include "sim/base/input.h"
#include "sim/base/json.h"
#include "sim/base/text.h"

#include <string.h>

enum { LARGEST_FILE = 2 << 20, LONGEST_KEY = 200, MOST_SOURCES = 2 * MOST_KEYS };

static const char DEFAULT_SYSTEM[] = "h100-sxm";

// Its GPU is the one on which every kernel model was fitted.
static const char MEASURED_SYSTEM[] = "h200-sxm";

typedef struct {
    const char *name, *text;
} Builtin;

static const Builtin BUILTIN[] = {
#include "builtin_systems.inc"
};

// The files of configs/kernels, which tools/accuracy/fit_kernels.py writes.
static const Builtin KERNELS[] = {
#include "builtin_kernels.inc"
};

static const char *text_among(const Builtin *files, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(files[i].name, name) == 0)
            return files[i].text;
    return NULL;
}

static const char *builtin_text(const char *name) {
    return text_among(BUILTIN, G_N_ELEMENTS(BUILTIN), name);
}

const char *system_builtin(size_t index) {
    return index < G_N_ELEMENTS(BUILTIN) ? BUILTIN[index].name : NULL;
}

const char *system_builtin_named(const char *name) {
    return builtin_text(name) ? name : NULL;
}

// A part of a GPU's name, a built-in system that has that GPU, and the whole name of that system's own.
static const char *const GPUS[][3] = {
    {"GB200", "gb200-nvl72", "NVIDIA GB200"},
    {"H200", "h200-sxm", "NVIDIA H200"},
    {"H100", "h100-sxm", "NVIDIA H100 80GB HBM3"},
    {"H100", "h100-p5", "NVIDIA H100 80GB HBM3"},
    {"H800", "h100-sxm", NULL},
    {"A100", "a100-sxm", "NVIDIA A100-SXM4-80GB"},
    {"A100", "a100-p4de", "NVIDIA A100-SXM4-80GB"},
    {"A800", "a100-sxm", NULL},
    {"V100", "v100-dgx1", "Tesla V100-SXM2-16GB"},
    {"B200", "b200-sxm", "NVIDIA B200"},
    {"L40", "l40s-pcie", "NVIDIA L40S"},
    {"RTX PRO 6000", "rtxpro6000-pcie", "NVIDIA RTX PRO 6000 Blackwell Server Edition"},
};

const char *system_with_gpu(const char *gpu) {
    for (size_t i = 0; gpu && i < G_N_ELEMENTS(GPUS); i++) {
        const char *found = strstr(gpu, GPUS[i][0]);
        if (found && !g_ascii_isdigit(found[strlen(GPUS[i][0])]) && builtin_text(GPUS[i][1]))
            return GPUS[i][1];
    }
    return NULL;
}

const char *system_gpu_name(const SkewSystem *system) {
    for (size_t i = 0; i < G_N_ELEMENTS(GPUS); i++)
        if (GPUS[i][2] && strcmp(GPUS[i][1], system->base) == 0)
            return GPUS[i][2];
    return system->base;
}

static char *suggest_builtin(const char *name) {
    const char *names[G_N_ELEMENTS(BUILTIN)];
    for (size_t i = 0; i < G_N_ELEMENTS(BUILTIN); i++)
        names[i] = BUILTIN[i].name;
    return text_suggest(name, names, G_N_ELEMENTS(BUILTIN));
}

typedef struct {
    const char *file, *text;
    SkewSystem *system;
    const cJSON *sources;
} Reader;

static uint32_t line_at(const Reader *reader, const char *place) {
    uint32_t line = 1;
    for (const char *at = reader->text; at < place; at++)
        line += *at == '\n';
    return line;
}

// cJSON keeps no places, so this finds the parts of a dotted key in the text, one after another.
static uint32_t line_of(const Reader *reader, const char *key) {
    g_auto(GStrv) parts = g_strsplit(key, ".", -1);
    const char *found = reader->text;
    for (char **part = parts; *part; part++) {
        const char *next = strstr(found, *part);
        while (next && next > reader->text && next[-1] != '"' && next[-1] != '.')
            next = strstr(next + 1, *part);
        found = next ? next : found;
    }
    return line_at(reader, found);
}

static const char *intern_printable(const char *text) {
    g_autofree char *safe = text_printable(text);
    return g_intern_string(safe);
}

// What `sources` says of the key, or else of the nearest group that holds it.
static const char *source_of(const Reader *reader, const char *key) {
    g_autofree char *name = g_strdup(key);
    for (char *end = name + strlen(name); end; end = strrchr(name, '.')) {
        *end = '\0';
        const char *source = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(reader->sources, name));
        if (source)
            return intern_printable(source);
    }
    return "given with no source";
}

static bool replace_board(SkewSystem *system, GArray *wires, uint32_t gpus, GError **error) {
    Board *board = board_new(wires, gpus, error);
    if (board) {
        g_clear_pointer(&system->board, board_unref);
        system->board = board;
    }
    return board;
}

// Keeps the board as large as `node.gpus`.
static bool resize_board(SkewSystem *system, GError **error) {
    return !system->board || system->node.gpus <= system->board->counts[UNIT_GPU] ||
           replace_board(system, system->board->wires, (uint32_t)system->node.gpus, error);
}

bool system_rewire(SkewSystem *system, GArray *wires, const char *source, GError **error) {
    if (!replace_board(system, wires, 0, error))
        return false;
    system->node.gpus = system->board->drawn_gpus;
    system->links_source = system->sources[key_index(key_find("node.gpus", NULL))] = intern_printable(source);
    return true;
}

// The line of the object with this index in `links`.
static uint32_t line_of_link(const Reader *reader, uint32_t index) {
    const char *found = strstr(reader->text, "\"links\"");
    for (uint32_t i = 0; found && i <= index; i++)
        found = strchr(found + 1, '{');
    return found ? line_at(reader, found) : line_of(reader, "links");
}

static bool read_links(const Reader *reader, const cJSON *links, GError **error) {
    g_autoptr(GArray) wires = g_array_new(false, false, sizeof(Wire));
    g_autoptr(GError) cause = NULL;
    if (!cJSON_IsArray(links))
        return fail_at(error, reader->file, line_of(reader, "links"),
                       "`links` is no list; write [{\"from\":\"gpu0-7\",\"to\":\"cpu0\"}, ...]");
    uint32_t index = 0;
    for (const cJSON *link = links->child; link; link = link->next, index++)
        if (!wires_read(link, wires, &cause))
            return fail_at(error, reader->file, line_of_link(reader, index), "%s", cause->message);
    return system_rewire(reader->system, wires, source_of(reader, "links"), &cause) ||
           fail_at(error, reader->file, line_of(reader, "links"), "%s", cause->message);
}

static unsigned links_of(const Key *key) {
    return key->part < PART_KERNEL ? 1U << key->part : 0;
}

static bool read_values(const Reader *reader, const cJSON *object, const char *prefix, GError **error) {
    static const char *const about_the_file[] = {"skew_system", "base",  "name",    "description",
                                                 "sources",     "links", "$schema", NULL};
    for (const cJSON *member = object->child; member; member = member->next) {
        g_autofree char *name = g_strconcat(prefix, *prefix ? "." : "", member->string, NULL);
        if (g_str_has_prefix(member->string, "x_") || g_strv_contains(about_the_file, name))
            continue;
        if (cJSON_IsObject(member) && member->child && strlen(name) <= LONGEST_KEY) {
            if (!read_values(reader, member, name, error))
                return false;
            continue;
        }
        g_autoptr(GError) cause = NULL;
        const Key *key = key_find(name, &cause);
        g_autofree char *printed = json_print(member, false);
        bool set = key && key_set(key, reader->system, cJSON_IsString(member) ? member->valuestring : printed, &cause);

        if (!set)
            return fail_at(error, reader->file, line_of(reader, name), "%s", cause->message);
        reader->system->sources[key_index(key)] = source_of(reader, name);
        reader->system->other_links |= links_of(key);
    }
    return true;
}

static bool read_kernels(const char *name, SkewSystem *system, GError **error) {
    Reader reader = {name, text_among(KERNELS, G_N_ELEMENTS(KERNELS), name), system, NULL};
    g_autoptr(cJSON) json = json_parse(reader.text, name, 1, error);
    reader.sources = cJSON_GetObjectItemCaseSensitive(json, "sources");
    return json && read_values(&reader, json, "", error);
}

// A built-in system that has kernel constants of its own carries over those that they leave out. The others keep
// their base's.
static bool read_builtin_kernels(const char *name, SkewSystem *system, GError **error) {
    return !text_among(KERNELS, G_N_ELEMENTS(KERNELS), name) ||
           (read_kernels(MEASURED_SYSTEM, system, error) &&
            (g_str_equal(name, MEASURED_SYSTEM) || read_kernels(name, system, error)));
}

// A file that is not built in takes what it leaves out from its `base`.
static bool read_system(Reader *reader, bool builtin, GError **error) {
    g_autoptr(cJSON) json = json_parse(reader->text, reader->file, 1, error);
    if (!json)
        return false;
    const cJSON *version = cJSON_GetObjectItemCaseSensitive(json, "skew_system");
    if (!cJSON_IsNumber(version) || version->valuedouble < 1)
        return fail_at(error, reader->file, 1, "this is no system file; begin one with {\"skew_system\":1");
    if (version->valuedouble > SYSTEM_VERSION)
        return fail_at(error, reader->file, line_of(reader, "skew_system"),
                       "the file has format version %g, and this skew reads version %d; upgrade skew",
                       version->valuedouble, SYSTEM_VERSION);
    const cJSON *base = cJSON_GetObjectItemCaseSensitive(json, "base");
    const char *base_name = base ? (cJSON_IsString(base) ? base->valuestring : "") : DEFAULT_SYSTEM;
    if (!builtin_text(base_name)) {
        g_autofree char *cure = suggest_builtin(base_name);
        return fail_at(error, reader->file, line_of(reader, "base"), "`base` is no built-in system; %s", cure);
    }
    if ((!builtin || base) &&
        !read_system(&(Reader){base_name, builtin_text(base_name), reader->system, NULL}, true, error))
        return false;
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "name"));
    g_free(reader->system->name);
    reader->system->name = text_printable(name ? name : reader->file);
    const char *description = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(json, "description"));
    reader->system->description = intern_printable(description ? description : "");
    reader->system->base = g_intern_string(builtin ? reader->file : base_name);
    reader->sources = cJSON_GetObjectItemCaseSensitive(json, "sources");
    if (cJSON_GetArraySize(reader->sources) > MOST_SOURCES)
        return fail_at(error, reader->file, line_of(reader, "sources"),
                       "`sources` has more than the limit of %d entries; give one for each key or group", MOST_SOURCES);
    const cJSON *links = cJSON_GetObjectItemCaseSensitive(json, "links");
    g_autoptr(GError) cause = NULL;
    if (builtin && !read_builtin_kernels(reader->file, reader->system, error))
        return false;
    if ((links && !read_links(reader, links, error)) || !read_values(reader, json, "", error))
        return false;
    // A file that changes the links, and does not say what was measured, has left its base's measurements behind.
    reader->system->other_links |= links ? 1U << LINK_PCIE : 0;
    if (cJSON_HasObjectItem(json, "measured") || cJSON_HasObjectItem(json, "measured.gpus"))
        reader->system->other_links = 0;
    return resize_board(reader->system, &cause) ||
           fail_at(error, reader->file, line_of(reader, "node.gpus"), "%s", cause->message);
}

SkewSystem *skew_system_open(const char *name, GError **error) {
    name = name ? name : DEFAULT_SYSTEM;
    const char *builtin = builtin_text(name);
    if (!builtin && !g_file_test(name, G_FILE_TEST_EXISTS)) {
        g_autofree char *cure = suggest_builtin(name);
        fail(error, "`%s` is neither a built-in system nor a file; %s", name, cure);
        return NULL;
    }
    g_autoptr(Input) input = builtin ? NULL : input_open(name, error);
    g_autofree char *text = input ? input_rest(input, LARGEST_FILE, error) : NULL;
    g_autoptr(SkewSystem) system = g_new0(SkewSystem, 1);
    system->changed = g_ptr_array_new();
    if ((!builtin && !text) || !read_system(&(Reader){name, builtin ? builtin : text, system, NULL}, builtin, error))
        return NULL;
    return g_steal_pointer(&system);
}

bool skew_system_set(SkewSystem *system, const char *key, const char *value, GError **error) {
    const Key *found = key_find(key, error);
    double gpus = system->node.gpus;
    if (!found || !key_set(found, system, value, error) || !resize_board(system, error)) {
        system->node.gpus = gpus;
        return false;
    }
    system->other_links |= links_of(found);
    system->sources[key_index(found)] = "given with --set";
    if (!g_ptr_array_find(system->changed, found->name, NULL))
        g_ptr_array_add(system->changed, (char *)found->name);
    return true;
}

bool skew_system_assign(SkewSystem *system, const char *setting, GError **error) {
    g_auto(GStrv) parts = g_strsplit(setting, "=", 2);
    if (g_strv_length(parts) != 2)
        return fail(error, "`%s` has no value; write KEY=VALUE, as in nvlink.gb_per_s=50", setting);
    return skew_system_set(system, g_strstrip(parts[0]), g_strstrip(parts[1]), error);
}

SkewSystem *system_copy(const SkewSystem *system) {
    SkewSystem *copy = g_memdup2(system, sizeof *system);
    copy->name = g_strdup(system->name);
    copy->changed = g_ptr_array_copy(system->changed, NULL, NULL);
    board_ref(copy->board);
    return copy;
}

void skew_system_free(SkewSystem *system) {
    if (!system)
        return;
    g_ptr_array_unref(system->changed);
    g_clear_pointer(&system->board, board_unref);
    g_free(system->name);
    g_free(system);
}
