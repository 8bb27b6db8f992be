// The inputs that mutation starts from: the project's own files, and binary ones made here.
#include "models/system/keys.h"
#include "sim/base/input.h"
#include "tests/fuzz/fuzz.h"
#include "tests/import/chakra_writer.h"

#include <elf.h>
#include <glob.h>
#include <string.h>

enum { LARGEST_XLA_SEED = 48 << 10 };

static void free_input(void *input) {
    g_string_free(input, true);
}

GPtrArray *fuzz_list_new(void) {
    return g_ptr_array_new_with_free_func(free_input);
}

static glob_t find_files(const char *pattern) {
    g_autofree char *whole = g_build_filename(SOURCE_DIR, pattern, NULL);
    glob_t found = {0};
    glob(whole, GLOB_BRACE, NULL, &found);
    return found;
}

void fuzz_add_files(GPtrArray *inputs, const char *pattern) {
    glob_t found = find_files(pattern);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        g_autofree char *bytes = NULL;
        size_t length = 0;
        g_assert_true(g_file_get_contents(found.gl_pathv[i], &bytes, &length, NULL));
        g_ptr_array_add(inputs, g_string_new_len(bytes, (gssize)length));
    }
    globfree(&found);
}

GPtrArray *fuzz_seeds(const FuzzTarget *target) {
    GPtrArray *seeds = fuzz_list_new();
    g_autofree char *own = g_strdup_printf("tests/fuzz/seeds/%s/*", target->name);
    fuzz_add_files(seeds, own);
    if (target->samples)
        fuzz_add_files(seeds, target->samples);
    if (target->make_seeds)
        target->make_seeds(seeds);
    return seeds;
}

void fuzz_seed_settings(GPtrArray *seeds) {
    for (size_t i = 0; key_at(i); i++) {
        const Key *key = key_at(i);
        for (int high = 0; high <= 1; high++) {
            GString *seed = g_string_new(key->name);
            if (key->choices)
                g_string_append_printf(seed, "=%s", key->choices[high]);
            else
                g_string_append_printf(seed, "=%.17g", high ? key->most : key->least);
            g_ptr_array_add(seeds, seed);
        }
    }
}

void fuzz_seed_xla(GPtrArray *seeds) {
    static const char *const parts[] = {".txt", "-buffer-assignment.txt", "-buffer-assignment-values.txt"};
    glob_t found = find_files("tests/data/xla/{*,*/*}/*after_optimizations.txt*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i], *ending = g_strrstr(path, ".txt");
        g_autoptr(GString) seed = g_string_new(NULL);
        for (size_t part = 0; part < G_N_ELEMENTS(parts); part++) {
            g_autofree char *name =
                g_strdup_printf("%.*s%s%s", (int)(ending - path), path, parts[part], ending + strlen(".txt"));
            g_autoptr(Input) input = input_open(name, NULL);
            g_autofree char *text = input ? input_rest(input, SIZE_MAX, NULL) : NULL;
            if (text)
                g_string_append_printf(seed, "%s%s", part ? FUZZ_BREAK : "", text);
        }
        if (seed->len <= LARGEST_XLA_SEED)
            g_ptr_array_add(seeds, g_steal_pointer(&seed));
    }
    globfree(&found);
}

static void add_chakra_rank(GString *seed, uint64_t rank, bool talks) {
    const ChakraNode nodes[] = {
        {1, CHAKRA_METADATA, .inputs = "['[{\"pg_name\":\"2\",\"ranks\":[0,1]}]']"},
        {2, CHAKRA_COMPUTE, .us = 5, .name = "prepare", .on_cpu = true},
        {3, CHAKRA_COMPUTE, {2}, .flops = 1000000, .bytes = 4096, .name = "matmul"},
        {4, CHAKRA_COLLECTIVE, {3}, .bytes = 65536, .collective = CHAKRA_ALL_GATHER},
        {5, CHAKRA_STORE, {3, 4}, .bytes = 64, .parent = 2},
        {6, CHAKRA_COLLECTIVE, {4}, .bytes = 100, .group = "1"},
        {7, CHAKRA_COLLECTIVE, {4}, .us = 3, .collective = CHAKRA_BROADCAST, .group = "2"},
        {8, CHAKRA_COLLECTIVE, {5}, .bytes = 8, .collective = CHAKRA_ALL_TO_ALL, .dimensions = "10"},
        {9, rank ? CHAKRA_RECV : CHAKRA_SEND, {3}, .bytes = 256, .peer = 1 - rank, .tag = 7},
        {10, rank ? CHAKRA_SEND : CHAKRA_RECV, {9}, .bytes = 32, .peer = 1 - rank},
    };
    g_autoptr(GString) file = chakra_file_new();
    for (size_t i = 0; i < (talks ? G_N_ELEMENTS(nodes) : 5); i++)
        chakra_file_add(file, nodes[i]);
    g_string_append_len(g_string_append(seed, FUZZ_BREAK), file->str, (gssize)file->len);
}

void fuzz_seed_chakra(GPtrArray *seeds) {
    for (uint64_t kind = 0; kind < 4; kind++) {
        GString *seed = g_string_new("{\"1\": [0, 1], \"3\": []}" FUZZ_BREAK "npus_count: [2, 1]");
        for (uint64_t rank = 0; rank <= kind % 2; rank++)
            add_chakra_rank(seed, rank, kind >= 2);
        g_ptr_array_add(seeds, seed);
    }
}

// A cubin whose kernel `k` has one parameter.
static GString *make_cubin(void) {
    struct Cubin {
        Elf64_Ehdr elf;
        char names[16];
        uint32_t info[4];
        Elf64_Shdr sections[2];
    } cubin = {{ELFMAG, .e_shoff = offsetof(struct Cubin, sections), .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = 2},
               "\0.nv.info.k",
               {0xc1704, 0, 0, 8 << 18},
               {{.sh_offset = offsetof(struct Cubin, names), .sh_size = 16},
                {1, .sh_offset = offsetof(struct Cubin, info), .sh_size = 16}}};
    return g_string_new_len((const char *)&cubin, sizeof cubin);
}

// With `packed`, the entry is one LZ4 block of literals.
static GString *make_fatbin(const GString *entry, uint32_t kind, bool packed) {
    g_autoptr(GString) body = g_string_new(packed ? "\xf0" : "");
    for (int rest = (int)entry->len - 15; packed && rest >= 0; rest -= 255)
        g_string_append_c(body, (char)MIN(rest, 255));
    uint32_t bytes = g_string_append_len(body, entry->str, (gssize)entry->len)->len;
    uint32_t header[20] = {0xba55ed50, 0x100001, 64 + bytes, 0, kind, 64, bytes, 0, bytes};
    header[14] = packed ? 0x2000 : 0;
    header[18] = entry->len;
    return g_string_append_len(g_string_new_len((const char *)header, sizeof header), body->str, bytes);
}

void fuzz_seed_images(GPtrArray *seeds) {
    g_ptr_array_add(seeds, make_fatbin(seeds->pdata[0], 1, false));
    g_ptr_array_add(seeds, make_fatbin(seeds->pdata[0], 1, true));
    GString *cubin = make_cubin();
    g_ptr_array_add(seeds, cubin);
    g_ptr_array_add(seeds, make_fatbin(cubin, 2, false));
}
