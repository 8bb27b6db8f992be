// The built-in models are files in Hugging Face's own fields, so there is one reader.
#include "sim/workload/model.h"

#include "sim/base/input.h"
#include "sim/base/json.h"
#include "sim/base/text.h"

#include <math.h>
#include <string.h>

enum { LARGEST_FILE = 16 << 20, USUAL_SEQUENCE = 8192 };

static const struct {
    const char *name, *text;
} BUILTIN[] = {
#include "builtin_models.inc"
};

// By `model_type`. `tied` is the default of `tie_word_embeddings`.
static const struct Family {
    const char *type;
    bool gated, tied;
} FAMILIES[] = {
    {"llama", true, false}, {"mistral", true, false}, {"mixtral", true, false},   {"olmoe", true, false},
    {"qwen2", true, false}, {"qwen3", true, false},   {"qwen3_moe", true, false}, {"phi3", true, false},
    {"gemma", true, true},  {"gpt2", false, true},    {"gpt_neox", false, false}, {"gptj", false, false},
    {"opt", false, true},
};

typedef struct {
    const char *file;
    const cJSON *config;
    Settings *settings;
    GError *error; // the first
} Reader;

const char *model_builtin(size_t index) {
    return index < G_N_ELEMENTS(BUILTIN) ? BUILTIN[index].name : NULL;
}

static char *read_text(const char *name, char **file, GError **error) {
    const char *names[G_N_ELEMENTS(BUILTIN)];
    for (size_t i = 0; i < G_N_ELEMENTS(BUILTIN); i++) {
        names[i] = BUILTIN[i].name;
        if (g_ascii_strcasecmp(name, names[i]) == 0) {
            *file = g_strdup(names[i]);
            return g_strdup(BUILTIN[i].text);
        }
    }
    if (!g_file_test(name, G_FILE_TEST_EXISTS)) {
        g_autofree char *shown = text_printable(name), *cure = text_suggest(name, names, G_N_ELEMENTS(BUILTIN));
        fail(error, "`work.model` is `%.200s`, which is no file and no built-in model; %s", shown, cure);
        return NULL;
    }
    *file = g_file_test(name, G_FILE_TEST_IS_DIR) ? g_build_filename(name, "config.json", NULL) : g_strdup(name);
    g_autoptr(Input) input = input_open(*file, error);
    return input ? input_rest(input, LARGEST_FILE, error) : NULL;
}

// The first of `names`, which have spaces between, that the file has. With none it is `otherwise`, unless that is 0.
static uint32_t read_field(Reader *reader, const char *names, uint32_t most, uint32_t otherwise) {
    g_auto(GStrv) fields = g_strsplit(names, " ", -1);
    for (char **field = fields; *field && !reader->error; field++) {
        const cJSON *item = cJSON_GetObjectItemCaseSensitive(reader->config, *field);
        if (!item || cJSON_IsNull(item))
            continue;
        double value = cJSON_IsNumber(item) ? item->valuedouble : 0;
        if (value >= 1 && value <= most && value == floor(value))
            return (uint32_t)value;
        fail_at(&reader->error, reader->file, 0, "`%s` is no size that skew takes; make it a whole number from 1 to %s",
                *field, text_count(most).text);
    }
    g_autofree char *choices = g_strjoinv("` or `", fields);
    if (!otherwise && !reader->error)
        fail_at(&reader->error, reader->file, 0,
                "there is no `%s`; name the config.json of a decoder such as Llama or GPT, or add the field", choices);
    return MAX(otherwise, 1);
}

// A field that a key replaces.
static uint32_t read_size(Reader *reader, WorkKey key, const char *names, uint32_t otherwise) {
    bool given = reader->settings->of[key].given;
    return settings_number(reader->settings, key,
                           given ? 0 : read_field(reader, names, WORK_KEYS[key].most, otherwise));
}

static void read_family(const Reader *reader, Model *model, GPtrArray *warnings) {
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(reader->config, "model_type"));
    const struct Family *family = NULL;
    for (size_t i = 0; type && i < G_N_ELEMENTS(FAMILIES); i++)
        family = strcmp(type, FAMILIES[i].type) == 0 ? &FAMILIES[i] : family;
    if (!family) {
        g_autofree char *shown = text_printable(type ? type : "");
        g_ptr_array_add(warnings, g_strdup_printf("skew does not know the `model_type` \"%.80s\" of %s, and gives it "
                                                  "Llama's layers at its sizes",
                                                  shown, model->name));
        family = FAMILIES;
    }
    const cJSON *tied = cJSON_GetObjectItemCaseSensitive(reader->config, "tie_word_embeddings");
    model->gated = family->gated;
    model->tied = cJSON_IsBool(tied) ? cJSON_IsTrue(tied) : family->tied;
}

static void read_sizes(Reader *reader, Model *model) {
    model->layers = read_size(reader, KEY_LAYERS, "num_hidden_layers n_layer", 0);
    model->hidden = read_size(reader, KEY_HIDDEN, "hidden_size n_embd", 0);
    model->heads = read_size(reader, KEY_HEADS, "num_attention_heads n_head", 0);
    model->kv_heads = read_size(reader, KEY_KV_HEADS, "num_key_value_heads", model->heads);
    model->head_size = read_field(reader, "head_dim", WORK_KEYS[KEY_HIDDEN].most, MAX(model->hidden / model->heads, 1));
    model->ffn = read_size(reader, KEY_FFN, "moe_intermediate_size intermediate_size n_inner ffn_dim",
                           model->gated ? 0 : 4 * model->hidden);
    model->vocab = read_size(reader, KEY_VOCAB, "vocab_size", 0);
    model->context = read_field(reader, "max_position_embeddings n_positions", UINT32_MAX, USUAL_SEQUENCE);
    model->experts = read_size(reader, KEY_EXPERTS, "num_local_experts num_experts n_routed_experts", 1);
    uint32_t top_k = read_field(reader, "num_experts_per_tok", WORK_KEYS[KEY_TOP_K].most, 2);
    model->top_k = settings_number(reader->settings, KEY_TOP_K, MIN(top_k, model->experts));
}

static bool check_sizes(const Model *model, const cJSON *config, GError **error) {
    if (model->hidden % model->heads && !cJSON_IsNumber(cJSON_GetObjectItemCaseSensitive(config, "head_dim")))
        return fail(error, "%s: %u heads do not divide the hidden size, %u; change `work.heads` or `work.hidden`",
                    model->name, model->heads, model->hidden);
    if (model->heads % model->kv_heads)
        return fail(error, "%s: %u key and value heads do not divide the %u heads; change `work.kv_heads`", model->name,
                    model->kv_heads, model->heads);
    return model->top_k <= model->experts ||
           fail(error, "%s: a token cannot go to %u of %u experts; lower `work.top_k`, or raise `work.experts`",
                model->name, model->top_k, model->experts);
}

// A config.json goes by its folder's name.
static void name_after(Model *model, const char *file) {
    g_autofree char *whole = g_canonicalize_filename(file, NULL), *folder = g_path_get_dirname(whole);
    g_autofree char *base = g_path_get_basename(g_str_has_suffix(whole, "/config.json") ? folder : file);
    g_autofree char *shown = text_printable(base);
    g_utf8_strncpy(model->name, shown, MIN(strlen(shown), sizeof model->name / (g_str_is_ascii(shown) ? 1 : 4) - 1));
}

bool model_open(Model *model, Settings *settings, const char *otherwise, GPtrArray *warnings, GError **error) {
    g_autofree char *file = NULL, *text = read_text(settings_text(settings, KEY_MODEL, otherwise), &file, error);
    g_autoptr(cJSON) json = text ? json_parse(text, file, 1, error) : NULL;
    if (!json)
        return false;
    const cJSON *inner = cJSON_GetObjectItemCaseSensitive(json, "text_config");
    Reader reader = {file, cJSON_IsObject(inner) ? inner : json, settings, NULL};
    name_after(model, file);
    read_family(&reader, model, warnings);
    read_sizes(&reader, model);
    if (!reader.error)
        return check_sizes(model, reader.config, error);
    g_propagate_error(error, reader.error);
    return false;
}

// Those of one layer's matrices, with this many of its experts.
static double layer_parameters(const Model *model, double experts) {
    double attention = 2.0 * (model->heads + model->kv_heads) * model->head_size;
    double router = model->experts > 1 ? model->experts : 0;
    return model->hidden * (attention + router + experts * (model->gated ? 3 : 2) * model->ffn);
}

double model_parameters(const Model *model) {
    return model->layers * layer_parameters(model, model->experts) +
           (model->tied ? 1.0 : 2.0) * model->vocab * model->hidden;
}

double model_flops(const Model *model, double context) {
    double attention = 4 * context * model->heads * model->head_size;
    return model->layers * (2 * layer_parameters(model, model->top_k) + attention) + 2.0 * model->vocab * model->hidden;
}

uint32_t model_sequence(const Model *model, Settings *settings) {
    return settings_number(settings, KEY_SEQ, MIN(model->context, USUAL_SEQUENCE));
}

// With more GPUs than key and value heads, each of those is copied to several.
static bool allows_tp(const Model *model, uint32_t tp) {
    return model->heads % tp == 0 && (model->kv_heads % tp == 0 || tp % model->kv_heads == 0);
}

uint32_t model_best_tp(const Model *model, uint32_t wanted) {
    uint32_t tp = wanted;
    while (wanted % tp || !allows_tp(model, tp))
        tp--;
    return tp;
}

bool model_check_tp(const Model *model, uint32_t tp, GError **error) {
    return allows_tp(model, tp) ||
           fail(error, "`work.tp` is %u, which does not divide the %u heads and %u key and value heads of %s; try %u",
                tp, model->heads, model->kv_heads, model->name, model_best_tp(model, tp));
}
