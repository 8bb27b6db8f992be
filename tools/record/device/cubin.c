// An image comes with no length, so its headers are believed, as the driver believes them.
#include "cubin.h"

#include <elf.h>

// NVIDIA's tools give a variable either of two types.
enum { CUDA_OBJECT = 13 };

void cubin_list_variables(const void *image, void (*found)(void *context, const char *name, size_t bytes),
                          void *context) {
    const char *file = image;
    if (!file || strncmp(file, ELFMAG, SELFMAG) != 0 || file[EI_CLASS] != ELFCLASS64)
        return;
    Elf64_Ehdr header;
    memcpy(&header, file, sizeof header);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr table, names;
        memcpy(&table, file + header.e_shoff + i * header.e_shentsize, sizeof table);
        if (table.sh_type != SHT_SYMTAB || table.sh_link >= header.e_shnum)
            continue;
        memcpy(&names, file + header.e_shoff + (size_t)table.sh_link * header.e_shentsize, sizeof names);
        for (Elf64_Sym symbol; table.sh_size >= sizeof symbol; table.sh_size -= sizeof symbol) {
            memcpy(&symbol, file + table.sh_offset + table.sh_size - sizeof symbol, sizeof symbol);
            int type = ELF64_ST_TYPE(symbol.st_info);
            if ((type == STT_OBJECT || type == CUDA_OBJECT) && symbol.st_shndx && symbol.st_name < names.sh_size)
                found(context, file + names.sh_offset + symbol.st_name, symbol.st_size);
        }
    }
}
