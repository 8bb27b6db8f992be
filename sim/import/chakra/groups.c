// ASTRA-sim takes its comm-group and network files as options. Here they are looked for beside the workload, and only
// when a node needs them.
#include "sim/import/chakra/groups.h"

#include "sim/base/input.h"
#include "sim/base/json.h"

#include <string.h>

enum { MAX_FILE_BYTES = 64 << 20 };

struct Groups {
    EtJob *job;
    GHashTable *communicators;   // a group's name and members -> Communicator
    const RankClass *rank_class; // the one that the next two are for
    GHashTable *resolved;        // a group's name -> Communicator
    cJSON *declared;             // by its metadata nodes: an object of lists of ranks
    char *file;                  // the comm-group file, once it is read
    cJSON *listed;               // by it, in the same form
    GArray *dimensions;          // their sizes, once they were looked for
};

bool groups_is_world(const char *name) {
    return !name || !*name || !strcmp(name, "0");
}

// Takes over `gpus`.
static Communicator *add_communicator(Groups *groups, const char *name, GArray *gpus, bool partial) {
    EtJob *job = groups->job;
    GString *text = g_string_new(name);
    g_string_append_len(g_string_append_c(text, 0), gpus->data, (gssize)(gpus->len * sizeof(uint32_t)));
    g_autoptr(GBytes) key = g_string_free_to_bytes(text);
    Communicator *communicator = g_hash_table_lookup(groups->communicators, key);
    if (communicator) {
        g_array_unref(gpus);
        return communicator;
    }
    g_autoptr(GHashTable) rank_classes = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < gpus->len; i++)
        g_hash_table_add(rank_classes, GUINT_TO_POINTER(job->rank_class_of[g_array_index(gpus, uint32_t, i)]));
    communicator = g_new(Communicator, 1);
    *communicator = (Communicator){g_strdup_printf("%s #%u", name, job->communicators->len), gpus, partial,
                                   job->communicators->len, g_hash_table_size(rank_classes)};
    g_ptr_array_add(job->communicators, communicator);
    g_hash_table_insert(groups->communicators, g_steal_pointer(&key), communicator);
    return communicator;
}

static GArray *all_gpus(const EtJob *job) {
    GArray *gpus = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t gpu = 0; gpu < job->gpus; gpu++)
        g_array_append_val(gpus, gpu);
    return gpus;
}

static bool lacks_ranks(const EtJob *job) {
    return !job->copied && (job->gpus == 1 || et_job_rank(job, job->gpus - 1) >= job->gpus);
}

Groups *groups_new(EtJob *job) {
    Groups *groups = g_new(Groups, 1);
    *groups = (Groups){.job = job,
                       .communicators =
                           g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
                       .resolved = g_hash_table_new(NULL, NULL)};
    add_communicator(groups, "world", all_gpus(job), lacks_ranks(job));
    return groups;
}

void groups_free(Groups *groups) {
    g_hash_table_unref(groups->communicators);
    g_hash_table_unref(groups->resolved);
    g_clear_pointer(&groups->dimensions, g_array_unref);
    cJSON_Delete(groups->declared);
    cJSON_Delete(groups->listed);
    g_free(groups->file);
    g_free(groups);
}

// PyTorch's list of process groups is JSON, which the converter wraps in the text of a Python list: ['[{...}]'].
static void read_metadata(Groups *groups, const RankClass *rank_class) {
    groups->rank_class = rank_class;
    g_hash_table_remove_all(groups->resolved);
    cJSON_Delete(groups->declared);
    groups->declared = cJSON_CreateObject();
    for (uint32_t i = 0; i < rank_class->graph->nodes->len; i++) {
        const EtNode *node = et_node(rank_class->graph, i);
        const char *text = node->type == ET_METADATA && node->group ? strstr(node->group, "[{") : NULL;
        g_autoptr(cJSON) list = text ? json_parse_start(text) : NULL;
        for (cJSON *group = list ? list->child : NULL; group; group = group->next) {
            const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(group, "pg_name"));
            if (name)
                cJSON_AddItemToObject(groups->declared, name, cJSON_DetachItemFromObject(group, "ranks"));
        }
    }
}

static char *read_beside(const EtJob *job, const char *name, char **path, GError **error) {
    *path = g_build_filename(job->files.folder, name, NULL);
    g_autoptr(Input) input = input_open(*path, error);
    return input ? input_rest(input, MAX_FILE_BYTES, error) : NULL;
}

// PREFIX.json, or else the only JSON file with `group` in its name.
static bool read_group_file(Groups *groups, GError **error) {
    const RankFiles *files = &groups->job->files;
    g_autofree char *own = g_strconcat(files->prefix, ".json", NULL);
    const char *name = NULL, *rival = NULL;
    bool has_own = g_ptr_array_find_with_equal_func(files->others, own, g_str_equal, NULL);
    for (guint i = 0; i < files->others->len && !has_own; i++)
        if (g_pattern_match_simple("*group*.json", files->others->pdata[i]))
            *(name ? &rival : &name) = files->others->pdata[i];
    if (rival)
        return fail_at(error, files->folder, 0, "both %s and %s may define the groups; rename the right one to %s",
                       name, rival, own);
    if (!has_own && !name)
        return true;
    g_autofree char *text = read_beside(groups->job, has_own ? own : name, &groups->file, error);
    return text && (groups->listed = json_parse(text, groups->file, 1, error));
}

// An empty list stands for all ranks.
static Communicator *communicator_of_list(Groups *groups, const char *name, const cJSON *ranks, const char *file,
                                          GError **error) {
    EtJob *job = groups->job;
    g_autofree char *title = g_strconcat("group ", name, NULL);
    if (cJSON_IsArray(ranks) && !ranks->child)
        return add_communicator(groups, title, all_gpus(job), lacks_ranks(job));
    g_autoptr(GArray) gpus = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    bool sound = cJSON_IsArray(ranks);
    for (const cJSON *rank = ranks->child; rank && sound; rank = rank->next) {
        sound = cJSON_IsNumber(rank) && rank->valueint >= 0 && rank->valueint == rank->valuedouble &&
                g_hash_table_add(seen, GINT_TO_POINTER(rank->valueint));
        uint32_t gpu = sound ? et_job_gpu(job, rank->valueint) : NO_RANK;
        if (gpu != NO_RANK)
            g_array_append_val(gpus, gpu);
    }
    bool partial = gpus->len < g_hash_table_size(seen);
    if (sound)
        return add_communicator(groups, title, g_steal_pointer(&gpus), partial);
    fail_at(error, file, 0, "group `%s` must list each of its ranks once, as in \"%s\": [0, 1]", name, name);
    return NULL;
}

static Communicator *find_named(Groups *groups, const RankClass *rank_class, const EtNode *node, GError **error) {
    EtJob *job = groups->job;
    const char *name = node->group, *file = rank_class->graph->path;
    const cJSON *ranks = cJSON_GetObjectItemCaseSensitive(groups->declared, name);
    if (!ranks) {
        if (!groups->listed && !read_group_file(groups, error))
            return NULL;
        ranks = cJSON_GetObjectItemCaseSensitive(groups->listed, name);
        file = groups->file;
    }
    if (!ranks && job->gpus == 1)
        return add_communicator(groups, "group", all_gpus(job), true);
    if (!ranks) {
        fail_at(error, rank_class->graph->path, 0,
                "node %" G_GUINT64_FORMAT
                " is in group `%s`, which nothing defines; list its ranks in %s%s beside it, as "
                "in {\"%s\": [0, 1]}",
                node->id, name, file ? file : job->files.prefix, file ? "" : ".json", name);
        return NULL;
    }
    Communicator *communicator = communicator_of_list(groups, name, ranks, file, error);
    guint members = 0;
    for (guint i = 0; communicator && i < communicator->gpus->len; i++)
        members +=
            job->rank_classes->pdata[job->rank_class_of[g_array_index(communicator->gpus, uint32_t, i)]] == rank_class;
    if (!communicator || members == rank_class->gpus->len)
        return communicator;
    fail_at(error, file, 0,
            "group `%s` lacks a rank that uses it in node %" G_GUINT64_FORMAT
            " of %s, or of a file like it; add the rank",
            name, node->id, rank_class->graph->path);
    return NULL;
}

// Reads `npus_count: [4, 2]` from the first YAML file in which the sizes multiply to the number of GPUs.
static void read_dimensions(Groups *groups) {
    const EtJob *job = groups->job;
    groups->dimensions = g_array_new(false, false, sizeof(uint32_t));
    for (guint i = 0; i < job->files.others->len && !groups->dimensions->len; i++) {
        const char *name = job->files.others->pdata[i];
        if (!g_str_has_suffix(name, ".yml") && !g_str_has_suffix(name, ".yaml"))
            continue;
        g_autofree char *path = NULL, *text = read_beside(job, name, &path, NULL);
        const char *key = text ? strstr(text, "npus_count:") : NULL;
        g_autoptr(cJSON) sizes = key ? json_parse_start(key + strlen("npus_count:")) : NULL;
        double product = 1;
        for (const cJSON *size = sizes ? sizes->child : NULL; size; size = size->next) {
            product *= MAX(size->valueint, 0);
            g_array_append_val(groups->dimensions, size->valueint);
        }
        if (product != job->gpus)
            g_array_set_size(groups->dimensions, 0);
    }
}

// The GPUs that differ from the rank class's only in the dimensions that the node involves. The first varies fastest.
static Communicator *find_in_dimensions(Groups *groups, const RankClass *rank_class, const EtNode *node) {
    EtJob *job = groups->job;
    if (!groups->dimensions)
        read_dimensions(groups);
    if (!groups->dimensions->len) {
        et_job_say(job, job->warnings,
                   "%s: node %" G_GUINT64_FORMAT
                   " leaves out some dimensions of the network, but runs on all ranks here; "
                   "put ASTRA-sim's network file, with its `npus_count`, beside the workload",
                   rank_class->graph->path, node->id);
        return job->communicators->pdata[0];
    }
    GArray *gpus = g_array_new(false, false, sizeof(uint32_t));
    uint32_t own = rank_class_gpu(rank_class), stride = 1;
    g_array_append_val(gpus, own);
    for (guint axis = 0; axis < groups->dimensions->len; axis++) {
        uint32_t size = g_array_index(groups->dimensions, uint32_t, axis), count = gpus->len;
        bool idle = axis < 64 && node->idle_dimensions >> axis & 1;
        for (uint32_t i = 0; !idle && i < count; i++)
            g_array_index(gpus, uint32_t, i) -= own / stride % size * stride;
        for (uint32_t i = count; !idle && i < count * size; i++) {
            uint32_t gpu = g_array_index(gpus, uint32_t, i - count) + stride;
            g_array_append_val(gpus, gpu);
        }
        stride *= size;
    }
    return add_communicator(groups, gpus->len == job->gpus ? "world" : "dimensions", gpus, false);
}

const Communicator *groups_find(Groups *groups, const RankClass *rank_class, const EtNode *collective, GError **error) {
    if (groups_is_world(collective->group))
        return collective->idle_dimensions ? find_in_dimensions(groups, rank_class, collective)
                                           : groups->job->communicators->pdata[0];
    if (groups->rank_class != rank_class)
        read_metadata(groups, rank_class);
    Communicator *communicator = g_hash_table_lookup(groups->resolved, collective->group);
    if (!communicator && (communicator = find_named(groups, rank_class, collective, error)))
        g_hash_table_insert(groups->resolved, (void *)collective->group, communicator);
    return communicator;
}
