#include "sim/import/xla/hlo.h"

#include "sim/base/hash.h"
#include "sim/base/input.h"
#include "sim/base/text.h"
#include "sim/import/xla/scan.h"
#include "sim/import/xla/vocabulary.h"
#include "sim/trace/program.h"

#define DUMP_AGAIN "the file is damaged or cut short, so dump the program again"

enum { MAX_CALL_DEPTH = 60, MAX_WEIGHT = 20000000, MAX_CONTINUED_LINES = 200 };

typedef struct {
    Input *input;
    HloModule *module;
    GHashTable *computations; // name to HloComputation, for those that are closed
    GHashTable *instructions; // name to HloInstruction, in the open computation
    HloComputation *open;
    const char *open_name;
    bool open_is_entry;
    uint32_t line; // where the instruction being read begins
} Parser;

const char *hlo_attribute(const HloInstruction *instruction, const char *key) {
    return scan_attribute(instruction->attributes, key);
}

const char *hlo_backend(const HloInstruction *instruction, const char *key) {
    return scan_setting(hlo_attribute(instruction, "backend_config"), key);
}

const char *hlo_frontend(const HloInstruction *instruction, const char *key) {
    return scan_setting(hlo_attribute(instruction, "frontend_attributes"), key);
}

// A fusion that the compiler made may have source lines only inside.
void hlo_locate(const HloModule *module, const HloInstruction *instruction, GPtrArray *locations) {
    frames_locate(module->frames, instruction->metadata, locations);
    const HloComputation *inner = hlo_fused(instruction);
    for (guint i = inner ? inner->instructions->len : 0; i > 0 && !locations->len; i--)
        hlo_locate(module, inner->instructions->pdata[i - 1], locations);
}

bool hlo_is(const HloInstruction *instruction, const char *opcode) {
    const char *rest = instruction->opcode;
    return scan_word(&rest, opcode) && (!*rest || !strcmp(rest, "-start"));
}

bool hlo_is_free(const HloInstruction *instruction) {
    static const char *const opcodes[] = {"parameter", "constant",  "tuple",          "get-tuple-element",
                                          "bitcast",   "after-all", "add-dependency", "opt-barrier",
                                          "domain",    NULL};
    return g_strv_contains(opcodes, instruction->opcode) || g_str_has_suffix(instruction->opcode, "-update");
}

bool hlo_is_transfer(const HloInstruction *instruction) {
    return hlo_is(instruction, "send") || hlo_is(instruction, "recv");
}

bool hlo_is_start(const HloInstruction *instruction) {
    return g_str_has_suffix(instruction->opcode, "-start") || hlo_is_transfer(instruction);
}

HloInstruction *hlo_start_of(const HloInstruction *done) {
    HloInstruction *start = hlo_operand(done, 0);
    while (start && g_str_has_suffix(start->opcode, "-update"))
        start = hlo_operand(start, 0);
    return start && hlo_is_start(start) ? start : NULL;
}

static void free_instruction(void *data) {
    HloInstruction *instruction = data;
    g_ptr_array_unref(instruction->operands);
    g_ptr_array_unref(instruction->callees);
    g_free(instruction);
}

static void free_computation(void *data) {
    HloComputation *computation = data;
    g_ptr_array_unref(computation->instructions);
    g_free(computation);
}

void hlo_free(HloModule *module) {
    if (!module)
        return;
    g_ptr_array_unref(module->computations);
    g_hash_table_unref(module->shapes);
    g_string_chunk_free(module->strings);
    frames_free(module->frames);
    g_free(module->path);
    g_free(module);
}

static bool damaged(const Parser *parser, GError **error, const char *cause, const char *name) {
    return fail_at(error, parser->module->path, parser->line, "%s `%.80s`; " DUMP_AGAIN, cause, name ? name : "");
}

static bool unknown(const Parser *parser, GError **error, const char *what, const char *text, size_t length) {
    return fail_at(error, parser->module->path, parser->line,
                   "skew does not know the %s `%.*s`; pick another module with --module, or dump the program with a "
                   "release of XLA that docs/xla.md lists",
                   what, (int)MIN(length, 80), text);
}

static const char *take_name(const Parser *parser, const char **at) {
    g_autofree char *name = scan_name(at);
    return name ? g_string_chunk_insert_const(parser->module->strings, name) : NULL;
}

// Instructions of one shape share it.
static const HloShape *take_shape(const Parser *parser, const char **at) {
    const char *start = *at;
    HloShape *shape = hlo_shape_scan(at);
    if (!shape)
        return NULL;
    char *text = g_strndup(start, (size_t)(*at - start));
    const HloShape *known = g_hash_table_lookup(parser->module->shapes, text);
    if (!known) {
        g_hash_table_insert(parser->module->shapes, text, shape);
        return shape;
    }
    hlo_shape_free(shape);
    g_free(text);
    return known;
}

static HloInstruction *add_instruction(const Parser *parser, guint index) {
    HloInstruction *instruction = g_new0(HloInstruction, 1);
    *instruction = (HloInstruction){
        .operands = g_ptr_array_new(), .callees = g_ptr_array_new(), .line = parser->line, .index = index};
    g_ptr_array_insert(parser->open->instructions, (gint)index, instruction);
    parser->open->weight++;
    return instruction;
}

// Makes the `get-tuple-element` that `tuple#number` stands for, in front of its user. NULL if there is no such element.
static HloInstruction *add_element(const Parser *parser, HloInstruction *user, HloInstruction *tuple, uint64_t number) {
    g_autofree char *place = g_strdup_printf("%" G_GUINT64_FORMAT, number);
    g_autofree char *name = g_strconcat(tuple->name, "#", place, NULL);
    HloInstruction *element = g_hash_table_lookup(parser->instructions, name);
    HloShape *shape = element ? NULL : hlo_shape_element(tuple->shape, place);
    if (!shape)
        return element;
    g_hash_table_insert(parser->module->shapes, g_strdup_printf("#%p", (void *)shape), shape);
    g_autofree char *path = tuple->tuple ? g_strconcat(tuple->element, ",", place, NULL) : g_strdup(place);
    element = add_instruction(parser, user->index++);
    element->name = g_string_chunk_insert(parser->module->strings, name);
    element->opcode = "get-tuple-element";
    element->attributes = "";
    element->shape = shape;
    element->tuple = tuple->tuple ? tuple->tuple : tuple;
    element->element = g_string_chunk_insert_const(parser->module->strings, path);
    g_ptr_array_add(element->operands, tuple);
    g_hash_table_insert(parser->instructions, (char *)element->name, element);
    return element;
}

// An operand is a name. Some versions put its shape in front, and newer ones pick from a tuple with `#4` behind it.
static bool add_operand(const Parser *parser, HloInstruction *instruction, const char *start, const char *end,
                        GError **error) {
    const char *at = start = scan_blanks(start);
    const HloShape *stated = take_shape(parser, &at);
    at = stated ? at : start;
    g_autofree char *name = scan_name(&at);
    if (!name)
        return unknown(parser, error, "operand", start, (size_t)(end - start));
    HloInstruction *operand = g_hash_table_lookup(parser->instructions, name);
    for (uint64_t number = 0; operand && *at == '#';) {
        at++;
        if (!scan_number(&at, &number))
            return unknown(parser, error, "operand", start, (size_t)(end - start));
        if (!(operand = add_element(parser, instruction, operand, number)))
            return damaged(parser, error, "an operand picks an element that is not in", name);
    }
    if (operand && scan_blanks(at) != end)
        return unknown(parser, error, "operand", start, (size_t)(end - start));
    if (!operand)
        return damaged(parser, error, "no earlier instruction defines the operand", name);
    if (stated && stated->bytes != operand->shape->bytes)
        return damaged(parser, error, "two different shapes are given for", name);
    g_ptr_array_add(instruction->operands, operand);
    return true;
}

static bool take_operands(const Parser *parser, HloInstruction *instruction, const char **at, GError **error) {
    bool literal = hlo_is(instruction, "constant") || hlo_is(instruction, "parameter");
    instruction->parameter = scan_number_or(*at, 0);
    while (!scan_word(at, ")")) {
        const char *end = scan_item_end(*at);
        if (!end || (*end != ',' && *end != ')'))
            return damaged(parser, error, "cannot read the operands of", instruction->name);
        if (!literal && !add_operand(parser, instruction, *at, end, error))
            return false;
        *at = end + (*end == ',');
    }
    return true;
}

// An attribute that is not known can be passed over only if it names no instruction or computation.
static bool check_attributes(const Parser *parser, HloInstruction *instruction, const char *at, GError **error) {
    for (at = scan_blanks(at); *at;) {
        const char *item = at, *key = scan_word(&at, ",") ? take_name(parser, &at) : NULL;
        const char *end = key && *at == '=' ? scan_item_end(at) : NULL;
        if (!end)
            return unknown(parser, error, "syntax", item, strlen(item));
        if (!vocabulary_has_attribute(key)) {
            if (memchr(at, '%', (size_t)(end - at)))
                return unknown(parser, error, "attribute", key, strlen(key));
            instruction->unknown_attribute = instruction->unknown_attribute ? instruction->unknown_attribute : key;
        }
        at = end;
    }
    return true;
}

static bool find_callees(const Parser *parser, HloInstruction *instruction, GError **error) {
    static const char *const keys[] = {
        "condition", "body", "calls", "to_apply", "true_computation", "false_computation", "branch_computations"};
    HloComputation *caller = parser->open;
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const char *at = strstr(instruction->attributes, keys[i]) ? hlo_attribute(instruction, keys[i]) : NULL;
        if (!at)
            continue;
        bool list = scan_word(&at, "{");
        do {
            g_autofree char *name = scan_name(&at);
            HloComputation *callee = name ? g_hash_table_lookup(parser->computations, name) : NULL;
            if (!callee)
                return damaged(parser, error, "no earlier line defines the computation", name);
            g_ptr_array_add(instruction->callees, callee);
            caller->depth = MAX(caller->depth, callee->depth + 1);
            caller->weight += callee->weight * (i == 0 ? 2 : 1); // a loop's condition also runs after the loop
        } while (list && scan_word(&at, ","));
    }
    if (caller->depth > MAX_CALL_DEPTH || caller->weight > MAX_WEIGHT)
        return fail_at(error, parser->module->path, parser->line,
                       "the calls of `%.80s` pass the limit of %d levels or %s instructions; dump a smaller program",
                       instruction->name, MAX_CALL_DEPTH, text_count(MAX_WEIGHT).text);
    return true;
}

static bool read_instruction(Parser *parser, const char *line, GError **error) {
    HloInstruction *instruction = add_instruction(parser, parser->open->instructions->len);
    const char *at = line;
    if (scan_word(&at, "ROOT "))
        parser->open->root = instruction;
    instruction->name = take_name(parser, &at);
    if (!instruction->name || !scan_word(&at, "="))
        return damaged(parser, error, "expected an instruction, and found", scan_blanks(line));
    instruction->shape = take_shape(parser, &at);
    if (!instruction->shape)
        return damaged(parser, error, "cannot read the shape of", instruction->name);
    for (guint i = 0; i < instruction->shape->arrays->len; i++) {
        const char *type = hlo_shape_array(instruction->shape, i)->type;
        if (!vocabulary_has_type(type))
            return unknown(parser, error, "element type", type, strlen(type));
    }
    instruction->opcode = take_name(parser, &at);
    if (!instruction->opcode || !scan_word(&at, "("))
        return damaged(parser, error, "cannot read the opcode of", instruction->name);
    if (!vocabulary_has_opcode(instruction->opcode))
        return unknown(parser, error, "opcode", instruction->opcode, strlen(instruction->opcode));
    if (!take_operands(parser, instruction, &at, error) || !check_attributes(parser, instruction, at, error))
        return false;
    instruction->attributes = g_string_chunk_insert(parser->module->strings, at);
    instruction->metadata = hlo_attribute(instruction, "metadata");
    if (!g_hash_table_insert(parser->instructions, (char *)instruction->name, instruction))
        return damaged(parser, error, "a second instruction is named", instruction->name);
    HloInstruction *start = g_str_has_suffix(instruction->opcode, "-done") ? hlo_start_of(instruction) : NULL;
    if (start)
        start->awaited = true;
    return find_callees(parser, instruction, error);
}

static bool is_balanced(const char *text) {
    const char *end = scan_item_end(text);
    while (end && *end == ',')
        end = scan_item_end(end + 1);
    return end && !*end;
}

// A constant, or the configuration of a custom call, can go on over several lines.
static bool read_continued(Parser *parser, const char *first, GError **error) {
    g_autoptr(GString) text = g_string_new(first);
    for (int count = 0; !is_balanced(text->str); count++) {
        char *line = NULL;
        if (!input_next(parser->input, &line, error))
            return false;
        if (!line || count == MAX_CONTINUED_LINES || text->len > INPUT_MAX_LINE_BYTES || strstr(line, " = "))
            return damaged(parser, error, "brackets or quotes do not match in", scan_blanks(text->str));
        g_string_append_printf(text, " %s", line);
    }
    return read_instruction(parser, text->str, error);
}

static bool open_computation(Parser *parser, const char *line, GError **error) {
    parser->open_is_entry = scan_word(&line, "ENTRY ");
    parser->open_name = take_name(parser, &line);
    if (!parser->open_name)
        return damaged(parser, error, "expected the name of a computation, and found", line);
    parser->open = g_new0(HloComputation, 1);
    parser->open->instructions = g_ptr_array_new_with_free_func(free_instruction);
    g_ptr_array_add(parser->module->computations, parser->open);
    return true;
}

static bool close_computation(Parser *parser, GError **error) {
    if (!parser->open->root)
        return damaged(parser, error, "there is no ROOT in the computation", parser->open_name);
    if (parser->open_is_entry)
        parser->module->entry = parser->open;
    g_hash_table_insert(parser->computations, (char *)parser->open_name, g_steal_pointer(&parser->open));
    g_hash_table_remove_all(parser->instructions);
    return true;
}

static bool read_line(Parser *parser, const char *line, GError **error) {
    const char *start = scan_blanks(line);
    if (!*start || (start[0] == '/' && start[1] == '/'))
        return true;
    if (parser->open)
        return *start == '}' ? close_computation(parser, error) : read_continued(parser, line, error);
    if (g_str_has_suffix(line, "{"))
        return open_computation(parser, line, error);
    return frames_read_line(parser->module->frames, line) || unknown(parser, error, "line", start, strlen(start));
}

static bool read_body(Parser *parser, GError **error) {
    char *line = NULL;
    while (input_next(parser->input, &line, error)) {
        if (!line && parser->open)
            return damaged(parser, error, "the file ends inside the computation", parser->open_name);
        if (!line)
            return parser->module->entry || damaged(parser, error, "the file has no computation marked", "ENTRY");
        parser->line = input_line(parser->input);
        if (!read_line(parser, g_strchomp(line), error))
            break;
    }
    return false;
}

static bool read_header(Input *input, HloHeader *header, GError **error) {
    char *line = NULL;
    do {
        if (!input_next(input, &line, error))
            return false;
    } while (line && !*scan_blanks(line));
    const char *at = line;
    uint32_t number = MAX(input_line(input), 1);
    if (!scan_word(&at, "HloModule ") || !is_balanced(at))
        return fail_at(error, input_name(input), number, "expected a whole `HloModule` line; " DUMP_AGAIN);
    const char *replica_count = scan_attribute(at, "replica_count");
    const char *partition_count = scan_attribute(at, "num_partitions");
    uint64_t replicas = replica_count ? scan_number_or(replica_count, 0) : 1;
    uint64_t partitions = partition_count ? scan_number_or(partition_count, 0) : 1;
    if (!replicas || !partitions || replicas > MAX_RANKS / partitions)
        return fail_at(error, input_name(input), number,
                       "`replica_count` times `num_partitions` must be from 1 to the limit of %s GPUs; compile for "
                       "such a number",
                       text_count(MAX_RANKS).text);
    const char *scheduled = scan_attribute(at, "is_scheduled");
    *header = (HloHeader){scan_word(&scheduled, "true"), replica_count || partition_count, (uint32_t)replicas,
                          (uint32_t)partitions};
    return true;
}

bool hlo_read_header(const char *path, HloHeader *header, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    return input && read_header(input, header, error);
}

HloModule *hlo_read(const char *path, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    HloHeader header;
    if (!input || !read_header(input, &header, error))
        return NULL;
    HloModule *module = g_new0(HloModule, 1);
    *module =
        (HloModule){.path = g_strdup(path),
                    .header = header,
                    .frames = frames_new(),
                    .computations = g_ptr_array_new_with_free_func(free_computation),
                    .shapes = g_hash_table_new_full(name_hash, g_str_equal, g_free, (GDestroyNotify)hlo_shape_free),
                    .strings = g_string_chunk_new(1 << 14)};
    g_autoptr(GHashTable) computations = g_hash_table_new(name_hash, g_str_equal);
    g_autoptr(GHashTable) instructions = g_hash_table_new(name_hash, g_str_equal);
    Parser parser = {input, module, computations, instructions, .line = input_line(input)};
    if (read_body(&parser, error))
        return module;
    hlo_free(module);
    return NULL;
}
