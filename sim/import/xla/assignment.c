#include "sim/import/xla/assignment.h"

#include "sim/base/hash.h"
#include "sim/base/idmap.h"
#include "sim/base/input.h"
#include "sim/import/xla/scan.h"

#include <string.h>

enum { HOST_COLOR = 5 }; // XLA's memory space for pinned host memory

typedef struct {
    Assignment *assignment;
    const char *result;
    IdMap values;           // value id to BufferSlice *
    Allocation *allocation; // the one whose values are being listed
    BufferSlice *value;     // the one whose positions are being listed
    bool in_positions;
} Reader;

static void free_allocation(void *data) {
    g_free(((Allocation *)data)->name);
    g_free(data);
}

static void free_slice(void *data) {
    g_free(((BufferSlice *)data)->name);
    g_free(data);
}

void assignment_free(Assignment *assignment) {
    if (!assignment)
        return;
    g_ptr_array_unref(assignment->allocations);
    g_ptr_array_unref(assignment->slices);
    g_hash_table_unref(assignment->positions);
    g_free(assignment->path);
    g_free(assignment);
}

static BufferSlice *assignment_find(const Assignment *assignment, const char *instruction, const char *path) {
    g_autofree char *key = g_strconcat(instruction, " ", path, NULL);
    return g_hash_table_lookup(assignment->positions, key);
}

BufferSlice *assignment_find_array(const Assignment *assignment, const HloInstruction *instruction,
                                   const HloArray *array) {
    if (!instruction->tuple)
        return assignment_find(assignment, instruction->name, array->path);
    g_autofree char *path = g_strconcat(instruction->element, *array->path ? "," : "", array->path, NULL);
    return assignment_find(assignment, instruction->tuple->name, path);
}

static const char *after(const char *text, const char *word) {
    const char *at = strstr(text, word);
    return at ? at + strlen(word) : NULL;
}

// allocation 1: size 64, parameter 0, shape |f32[16]| at ShapeIndex {}:
static bool read_allocation(Reader *reader, const char *line) {
    const char *size = after(line, " size "), *parameter = after(line, ", parameter ");
    Allocation allocation = {.shared = !parameter && !strstr(line, ", constant"),
                             .on_host = scan_number_or(after(line, " color "), 0) == HOST_COLOR,
                             .thread_local = strstr(line, "thread-local")};
    if (!scan_number(&size, &allocation.bytes) || !g_str_has_suffix(line, ":"))
        return false;
    if (parameter)
        allocation.name = g_strdup_printf("parameter %u", (unsigned)scan_number_or(parameter, 0));
    else if (strstr(line, "maybe-live-out"))
        allocation.name = g_strdup("output");
    else if (strstr(line, ", constant"))
        allocation.name = g_strdup("constant");
    else
        allocation.name = g_strdup(allocation.on_host ? "host temp" : "temp");
    reader->allocation = g_memdup2(&allocation, sizeof allocation);
    g_ptr_array_add(reader->assignment->allocations, reader->allocation);
    return true;
}

// value: <5 custom-call.1{0} @0> (size=64,offset=0): f32[16]{0}
static bool read_value(Reader *reader, const char *at) {
    BufferSlice slice = {.allocation = reader->allocation};
    const char *size = after(at, "(size="), *offset = after(at, ",offset=");
    uint64_t id = 0;
    if (!slice.allocation || !scan_number(&at, &id) || !scan_number(&size, &slice.bytes) ||
        !scan_number(&offset, &slice.offset) || *offset != ')' || slice.offset + slice.bytes > slice.allocation->bytes)
        return false;
    at = scan_blanks(at);
    slice.name = g_strndup(at, strcspn(at, " >"));
    BufferSlice *stored = g_memdup2(&slice, sizeof slice);
    g_ptr_array_add(reader->assignment->slices, stored);
    idmap_put(&reader->values, id, stored);
    return true;
}

// all-gather-start {1}
static bool read_position(const Reader *reader, const char *at) {
    g_autofree char *name = scan_name(&at);
    g_autofree char *path = scan_word(&at, "{") ? g_strndup(at, strcspn(at, "}")) : g_strdup("");
    // Several values at one position are the arms of a loop or branch, which XLA gives the same bytes.
    if (name && reader->value && !assignment_find(reader->assignment, name, path))
        g_hash_table_insert(reader->assignment->positions, g_strconcat(name, " ", path, NULL), reader->value);
    Allocation *allocation = reader->value ? reader->value->allocation : NULL;
    if (allocation && *path && !g_strcmp0(name, reader->result) && !strcmp(allocation->name, "output")) {
        g_free(allocation->name);
        allocation->name = g_strdup_printf("output {%s}", path);
    }
    return name != NULL;
}

// A parameter is best known by the name that it has in the user's function.
static void name_parameter(const Reader *reader, const char *instruction) {
    Allocation *allocation = reader->value ? reader->value->allocation : NULL;
    if (!allocation || !g_str_has_prefix(allocation->name, "parameter ") || strchr(allocation->name, '(') ||
        !strstr(instruction, " parameter(") || strchr(reader->value->name, '{'))
        return;
    g_autofree char *label = scan_quoted(after(instruction, "op_name="));
    g_autofree char *plain = allocation->name;
    allocation->name = g_strdup_printf("%s (%s)", plain, label ? label : reader->value->name);
}

// <5 custom-call.1{0} @0>
static void begin_positions(Reader *reader, const char *title) {
    reader->value = idmap_get(&reader->values, scan_number_or(title + 1, UINT64_MAX));
}

// The XLA of 2024 puts the next value's title at the end of this line.
static void read_source(Reader *reader, const char *instruction) {
    name_parameter(reader, instruction);
    const char *title = g_str_has_suffix(instruction, ">") ? strrchr(instruction, '<') : NULL;
    if (title)
        begin_positions(reader, title);
}

static bool read_line(Reader *reader, const char *line) {
    const char *at = line;
    if (reader->in_positions && g_str_has_prefix(line, "  "))
        return read_position(reader, line);
    reader->in_positions = scan_word(&at, "positions:");
    if (reader->in_positions && reader->value)
        reader->value->placed = true;
    else if (g_str_has_prefix(line, "allocation "))
        return read_allocation(reader, line);
    else if (scan_word(&at, "value: <"))
        return read_value(reader, at);
    else if (*line == '<')
        begin_positions(reader, line);
    else if (scan_word(&at, "from instruction:"))
        read_source(reader, at);
    return true;
}

static bool read_file(Reader *reader, const char *path, uint32_t *lines, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    char *line = NULL;
    while (input && input_next(input, &line, error)) {
        *lines = MAX(input_line(input), 1);
        if (!line)
            return true;
        if (!read_line(reader, g_strchomp(line)))
            return fail_at(error, path, *lines,
                           "`%.80s` is malformed, or lies outside its allocation; the file is damaged or cut short, "
                           "so dump the program again",
                           scan_blanks(line));
    }
    return false;
}

static bool check_placed(const Assignment *assignment, const char *values, uint32_t line, GError **error) {
    for (guint i = 0; i < assignment->slices->len; i++) {
        const BufferSlice *slice = assignment->slices->pdata[i];
        if (!slice->placed)
            return fail_at(error, values ? values : assignment->path, line,
                           "the file ends without the positions of `%.80s`; %s", slice->name,
                           values ? "it is damaged or cut short, so dump the program again"
                                  : "put the dump's *-buffer-assignment-values.txt beside it, or dump the program "
                                    "again");
    }
    return true;
}

// A constant takes the name of its value, and namesakes are numbered.
static void finish_names(const Assignment *assignment) {
    for (guint i = 0; i < assignment->slices->len; i++) {
        const BufferSlice *slice = assignment->slices->pdata[i];
        if (!strcmp(slice->allocation->name, "constant")) {
            g_autofree char *plain = slice->allocation->name;
            slice->allocation->name = g_strdup_printf("%s (%s)", plain, slice->name);
        }
    }
    g_autoptr(GHashTable) taken = g_hash_table_new(name_hash, g_str_equal);
    for (guint i = 0; i < assignment->allocations->len; i++) {
        Allocation *allocation = assignment->allocations->pdata[i];
        if (allocation->thread_local)
            continue;
        if (g_hash_table_contains(taken, allocation->name)) {
            g_autofree char *plain = allocation->name;
            allocation->name = g_strdup_printf("%s #%u", plain, i);
        }
        g_hash_table_add(taken, allocation->name);
    }
}

Assignment *assignment_read(const char *path, const char *values, const char *result, GError **error) {
    Assignment *assignment = g_new0(Assignment, 1);
    *assignment = (Assignment){g_strdup(path), g_ptr_array_new_with_free_func(free_allocation),
                               g_ptr_array_new_with_free_func(free_slice),
                               g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL)};
    Reader reader = {.assignment = assignment, .result = result};
    uint32_t lines = 0;
    bool read = read_file(&reader, path, &lines, error) && (!values || read_file(&reader, values, &lines, error));
    idmap_clear(&reader.values, NULL);
    if (!read || !check_placed(assignment, values, lines, error)) {
        assignment_free(assignment);
        return NULL;
    }
    finish_names(assignment);
    return assignment;
}
