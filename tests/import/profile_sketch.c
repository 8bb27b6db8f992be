#include "tests/import/profile_sketch.h"

#include <glib/gstdio.h>

Sketch sketch_begin(double shift) {
    return (Sketch){.events = g_string_new(NULL), .correlation = 100, .shift = shift, .thread = 1};
}

void sketch_event(Sketch *sketch, const char *category, const char *name, double start, double length,
                  const char *arguments) {
    g_string_append_printf(sketch->events,
                           "{'ph':'X','cat':'%s','name':'%s','pid':9,'tid':%d,'ts':%.3f,'dur':%.3f,'args':{%s}},|",
                           category, name, sketch->thread, start + sketch->shift, length, arguments);
}

uint32_t sketch_call(Sketch *sketch, const char *name, double start, double length) {
    g_autofree char *arguments = g_strdup_printf("'correlation':%u", ++sketch->correlation);
    sketch_event(sketch, "cuda_runtime", name, start, length, arguments);
    return sketch->correlation;
}

void sketch_op(Sketch *sketch, const char *category, const char *name, int stream, double start, double length,
               const char *more) {
    g_autofree char *arguments = g_strdup_printf("'device':%d,'stream':%d,'correlation':%u%s", sketch->device, stream,
                                                 sketch->correlation, more);
    sketch_event(sketch, category, name, start, length, arguments);
}

uint32_t sketch_kernel(Sketch *sketch, const char *name, int stream, double launched, double start, double length,
                       const char *more) {
    sketch_call(sketch, "cudaLaunchKernel", launched - 4, 4);
    sketch_op(sketch, "kernel", name, stream, start, length, more);
    return sketch->correlation;
}

uint32_t sketch_all_reduce(Sketch *sketch, double launched, double start, double length, int floats, int ranks) {
    g_autofree char *more = g_strdup_printf(",'Collective name':'allreduce','In msg nelems':%d,'Out msg nelems':%d,"
                                            "'dtype':'Float','Group size':%d",
                                            floats, floats, ranks);
    return sketch_kernel(sketch, "ncclDevKernel_Generic", 20, launched, start, length, more);
}

char *sketch_save(Sketch *sketch, const char *name, int rank, int world) {
    g_autofree char *mark = test_file("mark", "", 0), *root = g_path_get_dirname(mark);
    g_autofree char *inner = g_path_get_dirname(name), *folder = g_build_filename(root, inner, NULL);
    g_mkdir(folder, 0700);
    g_string_prepend(sketch->events, "{'deviceProperties':[{'id':0,'name':'NVIDIA A100-SXM4-80GB'}],'traceEvents':[|");
    g_string_append(sketch->events, "{'ph':'M','name':'last'}]");
    if (world)
        g_string_append_printf(sketch->events, ",'distributedInfo':{'rank':%d,'world_size':%d}", rank, world);
    g_autofree char *text = test_text(g_string_append(sketch->events, "}")->str);
    g_string_free(sketch->events, true);
    return test_file(name, text, -1);
}

char *sketch_save_rank(Sketch *sketch, const char *folder, int rank, int world) {
    g_autofree char *name = g_strdup_printf("%s/rank%d.json", folder, rank),
                    *path = sketch_save(sketch, name, rank, world);
    return g_path_get_dirname(path);
}

double sketch_recorded(const cJSON *result, const char *key) {
    return test_number(cJSON_GetObjectItem(result, "recorded"), key);
}

cJSON *sketch_run(const char *path, const char *options) {
    cJSON *result = test_skew_json(0, "run %s --json %s", path, options);
    g_assert_cmpfloat_with_epsilon(test_number(cJSON_GetObjectItem(result, "replay"), "gpu_span_us"),
                                   sketch_recorded(result, "gpu_span_us"), 1e-3);
    return result;
}

double sketch_span(const char *path, const char *options) {
    g_autoptr(cJSON) result = sketch_run(path, options);
    return test_number(result, "gpu_span_us");
}
