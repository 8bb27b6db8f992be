// Each attribute has the type that ASTRA-sim reads it as.
#include "tests/import/chakra_writer.h"

#include <stdio.h>

enum { AS_INT32 = 7, AS_INT64 = 9, AS_UINT64 = 13, AS_BOOL = 27, AS_BOOLS = 28, AS_STRING = 29 };

static void put_varint(GString *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        g_string_append_c(out, (char)(value | 0x80));
    g_string_append_c(out, (char)value);
}

static GString *put_number(GString *out, uint64_t field, uint64_t value) {
    put_varint(out, field << 3);
    put_varint(out, value);
    return out;
}

// Field 0 stands for a message of the file itself. It frees `inner`.
static GString *put_nested(GString *out, uint64_t field, GString *inner) {
    if (field)
        put_varint(out, field << 3 | 2);
    put_varint(out, inner->len);
    g_string_append_len(out, inner->str, (gssize)inner->len);
    g_string_free(inner, true);
    return out;
}

// A message whose first field is this string.
static GString *headed(const char *text) {
    return put_nested(g_string_new(NULL), 1, g_string_new(text));
}

static void put_attribute(GString *out, const char *name, uint64_t as, uint64_t value) {
    put_nested(out, 10, put_number(headed(name), as, value));
}

static void put_attributes(GString *out, ChakraNode node) {
    put_attribute(out, "is_cpu_op", AS_BOOL, node.on_cpu);
    if (node.type == CHAKRA_COLLECTIVE)
        put_attribute(out, "comm_type", AS_INT64, node.collective);
    if (node.type == CHAKRA_SEND || node.type == CHAKRA_RECV) {
        put_attribute(out, node.type == CHAKRA_SEND ? "comm_dst" : "comm_src", AS_INT32, node.peer);
        put_attribute(out, "comm_tag", AS_INT32, node.tag);
    }
    if (node.bytes && node.type >= CHAKRA_SEND)
        put_attribute(out, "comm_size", AS_INT64, node.bytes);
    else if (node.bytes)
        put_attribute(out, "tensor_size", AS_UINT64, node.bytes);
    if (node.flops)
        put_attribute(out, "num_ops", AS_INT64, node.flops);
    if (node.group)
        put_nested(out, 10, put_nested(headed("pg_name"), AS_STRING, g_string_new(node.group)));
    if (node.dimensions) {
        GString *list = g_string_new(NULL);
        for (const char *digit = node.dimensions; *digit; digit++)
            put_varint(list, *digit == '1');
        put_nested(out, 10, put_nested(headed("involved_dim"), AS_BOOLS, put_nested(g_string_new(NULL), 1, list)));
    }
}

GString *chakra_file_new(void) {
    return put_nested(g_string_new(NULL), 0, headed("0.0.4"));
}

void chakra_file_add(GString *file, ChakraNode node) {
    GString *out = put_number(g_string_new(NULL), 1, node.id), *after = g_string_new(NULL);
    if (node.name)
        put_nested(out, 2, g_string_new(node.name));
    put_number(out, 3, node.type);
    if (node.parent)
        put_number(out, 4, node.parent);
    for (size_t i = 0; i < G_N_ELEMENTS(node.after); i++)
        if (node.after[i])
            put_varint(after, node.after[i]);
    put_number(put_nested(out, 5, after), 7, node.us);
    if (node.inputs)
        put_nested(out, 8, headed(node.inputs));
    put_attributes(out, node);
    put_nested(file, 0, g_string_append(out, node.extra ? node.extra : ""));
}

void chakra_file_save(const GString *file, const char *prefix, uint32_t rank) {
    g_autofree char *path = g_strdup_printf("%s.%u.et", prefix, rank);
    g_autoptr(GError) error = NULL;
    remove(path);
    g_file_set_contents_full(path, file->str, (gssize)file->len, G_FILE_SET_CONTENTS_NONE, 0644, &error);
    g_assert_no_error(error);
}
