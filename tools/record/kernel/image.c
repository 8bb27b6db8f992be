// Fatbins and cubins have no published layout: the offsets here are those of what nvcc 11 to 13 write. The
// decompressors are loaded on first use, so that they never take the place of the recorded program's own copies.
#include "tools/record/kernel/image.h"

#include "sim/base/hash.h"

#include <dlfcn.h>
#include <elf.h>
#include <string.h>

enum { ENTRY_PTX = 1, ENTRY_CUBIN = 2, FLAG_OLD_PACKING = 0x1000, FLAG_LZ4 = 0x2000, FLAG_ZSTD = 0x8000 };
enum { ATTRIBUTE_SIZED = 4, ATTRIBUTE_PARAMETER = 0x17, ATTRIBUTE_LARGE_PARAMETER = 0x45 };
enum { MAX_UNPACKED_BYTES = 1 << 30, MAX_PARAMETERS = 1 << 15 };

typedef struct {
    const uint8_t *data;
    size_t length;
} Bytes;

typedef struct {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes;
    uint32_t packed_bytes, options, code_version, architecture, name_offset, name_bytes;
    uint64_t flags, reserved, unpacked_bytes;
} Entry;

static bool begins(const void *image, const char *magic) {
    return !strncmp(image, magic, 4);
}

static bool is_fatbin(const void *image) {
    return begins(image, "\x50\xed\x55\xba");
}

// Empty if the part is not all inside.
static Bytes part(Bytes whole, uint64_t offset, uint64_t length) {
    return offset <= whole.length && length <= whole.length - offset ? (Bytes){whole.data + offset, length}
                                                                     : (Bytes){whole.data, 0};
}

static bool copy_out(Bytes whole, uint64_t offset, void *to, size_t length) {
    Bytes from = part(whole, offset, length);
    memset(to, 0, length);
    memcpy(to, from.data, from.length);
    return from.length;
}

const void *image_unwrap(const void *image) {
    if (begins(image, "\xb1\x43\x62\x46"))
        memcpy((void *)&image, (const char *)image + 8, sizeof image);
    return image;
}

size_t image_bytes(const void *image) {
    if (is_fatbin(image)) {
        struct {
            uint32_t magic;
            uint16_t version, header_bytes;
            uint64_t bytes;
        } header;
        memcpy(&header, image, sizeof header);
        return MAX(header.header_bytes + header.bytes, sizeof header);
    }
    if (!begins(image, ELFMAG))
        return strlen(image) + 1;
    Elf64_Ehdr elf;
    memcpy(&elf, image, sizeof elf);
    return MAX(sizeof elf, MAX(elf.e_shoff + (size_t)elf.e_shnum * elf.e_shentsize,
                               elf.e_phoff + (size_t)elf.e_phnum * elf.e_phentsize));
}

// Finds the entry of this kind for the newest architecture, and returns its payload.
static Bytes newest_entry(const void *fatbin, uint16_t kind, Entry *best) {
    Bytes whole = {fatbin, image_bytes(fatbin)}, payload = {fatbin, 0};
    uint16_t start = 0;
    copy_out(whole, 6, &start, sizeof start);
    Entry entry;
    for (uint64_t at = start; copy_out(whole, at, &entry, sizeof entry); at += entry.header_bytes + entry.bytes) {
        Bytes bytes = part(whole, at + entry.header_bytes, entry.bytes);
        if (entry.header_bytes < sizeof entry || bytes.length != entry.bytes)
            break;
        if (entry.kind == kind && (!payload.length || entry.architecture > best->architecture)) {
            *best = entry;
            payload = bytes;
        }
    }
    return payload;
}

static const char *decompress(Bytes packed, bool zstd, char *to, size_t length) {
    void *library = dlopen(zstd ? "libzstd.so.1" : "liblz4.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void *function = library ? dlsym(library, zstd ? "ZSTD_decompress" : "LZ4_decompress_safe") : NULL;
    if (library)
        dlclose(library);
    if (!function)
        return zstd ? "its PTX is compressed, and libzstd is not installed"
                    : "its PTX is compressed, and liblz4 is not installed";
    size_t (*unzstd)(void *, size_t, const void *, size_t) = function;
    int (*unlz4)(const void *, char *, int, int) = function;
    size_t got = zstd ? unzstd(to, length, packed.data, packed.length)
                      : (size_t)unlz4(packed.data, to, (int)packed.length, (int)length);
    return got && got <= length ? NULL : "its compressed PTX is damaged";
}

// A copy of an entry's contents, with a NUL after them.
static char *unpack(Bytes payload, const Entry *entry, size_t *length, const char **reason) {
    bool packed = entry->flags & (FLAG_LZ4 | FLAG_ZSTD);
    *length = packed ? entry->unpacked_bytes : payload.length;
    *reason = "its PTX is packed in a way that is not understood";
    if (*length > MAX_UNPACKED_BYTES || entry->flags & FLAG_OLD_PACKING)
        return NULL;
    g_autofree char *contents = g_malloc0(*length + 1);
    *reason =
        packed ? decompress(part(payload, 0, entry->packed_bytes), entry->flags & FLAG_ZSTD, contents, *length) : NULL;
    if (!packed)
        memcpy(contents, payload.data, *length);
    return *reason ? NULL : g_steal_pointer(&contents);
}

char *image_ptx(const void *image, const char **reason) {
    *reason = "it has machine code only; build it with PTX, as -arch=sm_90 without -rdc does";
    if (!is_fatbin(image))
        return begins(image, ELFMAG) ? NULL : g_strdup(image);
    Entry entry = {0};
    Bytes payload = newest_entry(image, ENTRY_PTX, &entry);
    size_t length;
    return payload.length ? unpack(payload, &entry, &length, reason) : NULL;
}

// A kernel's .nv.info section is a list of attributes, of which one kind gives a parameter's place.
static GArray *read_parameters(Bytes section) {
    GArray *parameters = g_array_new(false, true, sizeof(KernelParameter));
    struct {
        uint8_t format, kind;
        uint16_t bytes;
    } head;
    struct {
        uint32_t index;
        uint16_t ordinal, offset;
        uint32_t size;
    } body;
    for (size_t at = 0; copy_out(section, at, &head, sizeof head);) {
        at += sizeof head;
        if (head.format != ATTRIBUTE_SIZED)
            continue;
        bool large = head.kind == ATTRIBUTE_LARGE_PARAMETER;
        if ((large || head.kind == ATTRIBUTE_PARAMETER) && copy_out(section, at, &body, sizeof body) &&
            body.ordinal < MAX_PARAMETERS) {
            g_array_set_size(parameters, MAX(parameters->len, body.ordinal + 1U));
            g_array_index(parameters, KernelParameter, body.ordinal) =
                (KernelParameter){body.offset, large ? body.size & 0xffff : body.size >> 18};
        }
        at += head.bytes;
    }
    return parameters;
}

static void read_cubin(Bytes cubin, GHashTable *layouts) {
    static const char prefix[] = ".nv.info.";
    Elf64_Ehdr elf;
    Elf64_Shdr section;
    if (!copy_out(cubin, 0, &elf, sizeof elf) ||
        !copy_out(cubin, elf.e_shoff + elf.e_shstrndx * sizeof section, &section, sizeof section))
        return;
    Bytes names = part(cubin, section.sh_offset, section.sh_size);
    for (size_t i = 0; i < elf.e_shnum; i++) {
        if (!copy_out(cubin, elf.e_shoff + i * sizeof section, &section, sizeof section) ||
            section.sh_name >= names.length)
            continue;
        const char *name = (const char *)names.data + section.sh_name;
        if (memchr(name, 0, names.length - section.sh_name) && g_str_has_prefix(name, prefix))
            g_hash_table_insert(layouts, g_strdup(name + strlen(prefix)),
                                read_parameters(part(cubin, section.sh_offset, section.sh_size)));
    }
}

GHashTable *image_cubin_layouts(const void *image) {
    GHashTable *layouts = g_hash_table_new_full(name_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    if (begins(image, ELFMAG))
        read_cubin((Bytes){image, image_bytes(image)}, layouts);
    if (!is_fatbin(image))
        return layouts;
    Entry entry = {0};
    Bytes payload = newest_entry(image, ENTRY_CUBIN, &entry);
    size_t length;
    const char *reason;
    g_autofree char *cubin = unpack(payload, &entry, &length, &reason);
    if (cubin)
        read_cubin((Bytes){(const uint8_t *)cubin, length}, layouts);
    return layouts;
}
