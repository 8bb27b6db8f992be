// The parts of a job: making them, freeing them, and what several stages ask of them.
#include "sim/import/profile/job.h"

#include "sim/base/hash.h"

static void team_free(void *data) {
    Team *team = data;
    g_clear_pointer(&team->members, g_array_unref);
    g_free(team->name);
    g_free(team);
}

static void circle_free(void *data) {
    Circle *circle = data;
    g_array_unref(circle->gpus);
    g_free(circle->name);
    g_free(circle);
}

Job *job_new(void) {
    Job *job = g_new(Job, 1);
    *job = (Job){.recordings = g_ptr_array_new_with_free_func((GDestroyNotify)recording_free),
                 .devices = g_array_new(false, false, sizeof(uint32_t)),
                 .names = g_ptr_array_new_with_free_func(g_free),
                 .name_index = g_hash_table_new(name_hash, g_str_equal),
                 .teams = g_hash_table_new_full(name_hash, g_str_equal, g_free, team_free),
                 .circles = g_ptr_array_new_with_free_func(circle_free),
                 .straggler = NONE,
                 .warnings = g_ptr_array_new_with_free_func(g_free)};
    job_intern(job, "");
    return job;
}

void job_free(Job *job) {
    GPtrArray *lists[] = {job->recordings, job->names, job->circles, job->warnings};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_ptr_array_unref(lists[i]);
    g_array_unref(job->devices);
    g_hash_table_unref(job->name_index);
    g_hash_table_unref(job->teams);
    g_free(job);
}

Recording *recording_new(const char *file) {
    Recording *recording = g_new(Recording, 1);
    *recording =
        (Recording){.file = g_path_get_basename(file),
                    .rank = NONE,
                    .works = g_array_new(false, false, sizeof(Work)),
                    .calls = g_array_new(false, false, sizeof(HostCall)),
                    .syncs = g_array_new(false, false, sizeof(SyncRecord)),
                    .streams = g_array_new(false, false, sizeof(GpuStream)),
                    .annotations = g_array_new(false, false, sizeof(Annotation)),
                    .exchanges = g_array_new(false, false, sizeof(Exchange)),
                    .dependencies = g_array_new(false, false, sizeof(Dependency)),
                    .groups = g_hash_table_new_full(name_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref)};
    return recording;
}

void recording_free(Recording *recording) {
    GArray *arrays[] = {recording->works,       recording->calls,     recording->syncs,       recording->streams,
                        recording->annotations, recording->exchanges, recording->dependencies};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_clear_pointer(&arrays[i], g_array_unref);
    g_hash_table_unref(recording->groups);
    g_free(recording->file);
    g_free(recording->gpu);
    g_free(recording);
}

uint32_t job_intern(Job *job, const char *text) {
    void *found = NULL;
    if (g_hash_table_lookup_extended(job->name_index, text, NULL, &found))
        return GPOINTER_TO_UINT(found);
    char *kept = g_strdup(text);
    g_hash_table_insert(job->name_index, kept, GUINT_TO_POINTER(job->names->len));
    g_ptr_array_add(job->names, kept);
    return job->names->len - 1;
}

void job_warn(Job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(job->warnings, g_utf8_make_valid(text, -1));
}

uint32_t job_gpu(const Job *job, const Recording *recording, uint32_t stream) {
    if (!job->devices->len)
        return recording->rank;
    const uint32_t *devices = (const uint32_t *)job->devices->data;
    const uint32_t *found = bsearch(&AT(recording->streams, GpuStream, stream)->device, devices, job->devices->len,
                                    sizeof *devices, compare_numbers);
    return (uint32_t)(found - devices);
}

void recording_shift(Recording *recording, Nanos by) {
    for (uint32_t i = 0; i < recording->works->len; i++) {
        Work *work = AT(recording->works, Work, i);
        work->start += by;
        work->end += by;
        work->issued += by;
    }
    for (uint32_t i = 0; i < recording->calls->len; i++) {
        AT(recording->calls, HostCall, i)->start += by;
        AT(recording->calls, HostCall, i)->end += by;
    }
}

void recording_extent(const Recording *recording, Nanos *start, Nanos *end) {
    *start = INT64_MAX;
    *end = INT64_MIN;
    for (uint32_t i = 0; i < recording->works->len; i++) {
        *start = MIN(*start, AT(recording->works, Work, i)->start);
        *end = MAX(*end, AT(recording->works, Work, i)->end);
    }
}

static int compare_nanos(const void *a, const void *b) {
    return ORDER(*(const Nanos *)a, *(const Nanos *)b);
}

Nanos median_of(GArray *values) {
    g_array_sort(values, compare_nanos);
    return values->len ? g_array_index(values, Nanos, (values->len - 1) / 2) : 0;
}
