#include "sim/import/xla/frames.h"

#include "sim/import/xla/scan.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_FRAMES = 8 };

typedef enum { TABLE_FILES, TABLE_FUNCTIONS, TABLE_LOCATIONS, TABLE_FRAMES, TABLE_COUNT } Table;

struct Frames {
    Table current;                // TABLE_COUNT outside the tables
    GPtrArray *rows[TABLE_COUNT]; // char *: each row without its number, which counts from 1
};

Frames *frames_new(void) {
    Frames *frames = g_new0(Frames, 1);
    frames->current = TABLE_COUNT;
    for (Table table = 0; table < TABLE_COUNT; table++)
        frames->rows[table] = g_ptr_array_new_with_free_func(g_free);
    return frames;
}

void frames_free(Frames *frames) {
    for (Table table = 0; frames && table < TABLE_COUNT; table++)
        g_ptr_array_unref(frames->rows[table]);
    g_free(frames);
}

bool frames_read_line(Frames *frames, const char *line) {
    static const char *const titles[TABLE_COUNT] = {"FileNames", "FunctionNames", "FileLocations", "StackFrames"};
    uint64_t id = 0;
    if (scan_number(&line, &id)) {
        if (frames->current != TABLE_COUNT && id == frames->rows[frames->current]->len + 1)
            g_ptr_array_add(frames->rows[frames->current], g_strdup(line));
        return true;
    }
    for (frames->current = 0; frames->current < TABLE_COUNT && strcmp(line, titles[frames->current]) != 0;)
        frames->current++;
    g_free(scan_name(&line));
    return !*line;
}

static const char *row(const Frames *frames, Table table, uint64_t id) {
    return id >= 1 && id <= frames->rows[table]->len ? frames->rows[table]->pdata[id - 1] : NULL;
}

static uint64_t number(const char *text, const char *key) {
    return scan_number_or(scan_setting(text, key), 0);
}

static void add_location(GPtrArray *locations, const char *quoted_file, uint64_t line, const char *quoted_function) {
    g_autofree char *file = scan_quoted(quoted_file), *function = scan_quoted(quoted_function);
    if (!file)
        return;
    g_autofree char *location =
        g_strdup_printf("%s:%" PRIu64 "%s%s", file, line, function ? " in " : "", function ? function : "");
    if (!locations->len || strcmp(locations->pdata[locations->len - 1], location) != 0)
        g_ptr_array_add(locations, g_steal_pointer(&location));
}

void frames_locate(const Frames *frames, const char *metadata, GPtrArray *locations) {
    // Some versions print every parent one too high. The first frame has no parent, so it shows by how much.
    uint64_t excess = number(row(frames, TABLE_FRAMES, 1), "parent_frame_id");
    uint64_t id = number(metadata, "stack_frame_id");
    for (int depth = 0; depth < MAX_FRAMES && row(frames, TABLE_FRAMES, id); depth++) {
        const char *frame = row(frames, TABLE_FRAMES, id);
        const char *place = row(frames, TABLE_LOCATIONS, number(frame, "file_location_id"));
        add_location(locations, row(frames, TABLE_FILES, number(place, "file_name_id")), number(place, "line"),
                     row(frames, TABLE_FUNCTIONS, number(place, "function_name_id")));
        id = number(frame, "parent_frame_id") - excess;
    }
    const char *file = scan_setting(metadata, "source_file");
    if (file && !locations->len)
        add_location(locations, file - 1, number(metadata, "source_line"), NULL);
}
