#include "stacks.h"

#include <execinfo.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>

enum { MOST_FRAMES = 20, MOST_LOGGED = 8 };

typedef struct {
    uintptr_t code;
    CodeFile file;
} Search;

static int match_file(struct dl_phdr_info *file, UNUSED size_t bytes, void *context) {
    Search *search = context;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && search->code - file->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            search->file = (CodeFile){file->dlpi_name, file->dlpi_addr};
    }
    return search->file.path != NULL;
}

CodeFile code_file_of(const void *code) {
    Search search = {.code = (uintptr_t)code};
    dl_iterate_phdr(match_file, &search);
    return search.file;
}

static void log_stack(uint64_t id, void *const *frames, int count) {
    TEXT line = {0};
    text_add(&line, "{\"op\":\"stack\",\"stack\":%" PRIu64 ",\"frames\":[", id);
    uintptr_t own = code_file_of((const void *)log_stack).base;
    for (int i = 0, logged = 0; i < count && logged < MOST_LOGGED; i++) {
        CodeFile file = code_file_of(frames[i]);
        char path[PATH_MAX];
        if (!file.path || file.base == own || !realpath(*file.path ? file.path : "/proc/self/exe", path))
            continue;
        // A return address is just after its call.
        text_add(&line, "%s{\"offset\":%" PRIu64, logged++ ? "," : "",
                 (uint64_t)((uintptr_t)frames[i] - 1 - file.base));
        text_add_field(&line, "file", path);
        text_add(&line, "}");
    }
    text_add(&line, "]}\n");
    session_write(&line);
}

uint64_t stack_current(void) {
    static Map ids; // by a hash of the frames
    void *frames[MOST_FRAMES];
    int count = backtrace(frames, MOST_FRAMES);
    uintptr_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = (hash ^ (uintptr_t)frames[i]) * UINT64_C(0x9e3779b97f4a7c15) + (hash >> 29);
    const void *key = (const void *)(hash | 1);
    if (!map_get(&ids, key)) {
        uint64_t id = session_new_id();
        map_put(&ids, key, (void *)(uintptr_t)id);
        log_stack(id, frames, count);
    }
    return (uintptr_t)map_get(&ids, key);
}
