#include "ordinals.h"

#include <pthread.h>

static struct {
    bool listed;
    int visible[RECORD_MAX_GPUS], visible_count;
    bool active[RECORD_MAX_GPUS];
} ordinals;

static _Thread_local int ordinal_here;

// A forked child may set a CUDA_VISIBLE_DEVICES of its own.
static void list_again(void) {
    ordinals.listed = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, list_again);
}

static int find_visible(int gpu) {
    for (int i = 0; i < ordinals.visible_count; i++)
        if (ordinals.visible[i] == gpu)
            return i;
    return -1;
}

// As in CUDA, the list ends at its first bad entry.
int device_count(void) {
    if (ordinals.listed)
        return ordinals.visible_count;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (ordinals.visible_count = 0; ordinals.visible_count < gpu_count();) {
        char *rest = NULL;
        long gpu = list ? strtol(list, &rest, 10) : ordinals.visible_count;
        if ((list && rest == list) || gpu < 0 || gpu >= gpu_count() || find_visible((int)gpu) >= 0)
            break;
        ordinals.visible[ordinals.visible_count++] = (int)gpu;
        list = list ? rest + (*rest == ',') : NULL;
    }
    ordinals.listed = true;
    return ordinals.visible_count;
}

int device_gpu(int ordinal) {
    return ordinal >= 0 && ordinal < device_count() ? ordinals.visible[ordinal] : -1;
}

int device_ordinal(int gpu) {
    return device_count() ? find_visible(gpu) : -1;
}

int current_gpu(void) {
    int gpu = MAX(device_gpu(ordinal_here), 0);
    ordinals.active[gpu] = true;
    return gpu;
}

int current_ordinal(void) {
    return ordinal_here;
}

void set_current_ordinal(int ordinal) {
    ordinal_here = ordinal;
    ordinals.active[device_gpu(ordinal)] = true;
}

void restore_current_ordinal(int ordinal) {
    ordinal_here = ordinal;
}

bool gpu_is_active(int gpu) {
    return gpu >= 0 && ordinals.active[gpu];
}
