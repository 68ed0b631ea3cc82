#include "kernels/gpu/amd/elf.h"

#include <elf.h>
#include <string.h>

enum {
    NOTE_AMDGPU_METADATA = 32,
    NOTE_ALIGNMENT = 4
};

static bool part_of(struct span whole, uint64_t offset, uint64_t size, struct span *part) {
    if (offset > whole.size || size > whole.size - offset)
        return false;
    *part = (struct span){whole.data + offset, size};
    return true;
}

/* Copies, since nothing in the file need be aligned. */
static bool read_at(struct span whole, uint64_t offset, void *out, size_t size) {
    struct span part;
    if (!part_of(whole, offset, size, &part))
        return false;
    memcpy(out, part.data, size);
    return true;
}

static bool read_header(struct span file, Elf64_Ehdr *header, struct error *error) {
    if (!read_at(file, 0, header, sizeof *header) || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return fail(error, KILN_BAD_FILE, "not an ELF file");
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_AMDGPU || header->e_type != ET_DYN)
        return fail(error, KILN_BAD_FILE, "an ELF file, but not a linked AMD code object");
    struct span sections;
    return part_of(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr), &sections) ||
           fail(error, KILN_BAD_FILE, "cut short: its section table is not within its %zu bytes", file.size);
}

static bool read_section(struct span file, const Elf64_Ehdr *header, size_t index, Elf64_Shdr *section,
                         struct span *content) {
    return index < header->e_shnum &&
           read_at(file, header->e_shoff + index * sizeof *section, section, sizeof *section) &&
           part_of(file, section->sh_offset, section->sh_size, content);
}

static uint64_t padded(uint64_t size) {
    return (size + NOTE_ALIGNMENT - 1) / NOTE_ALIGNMENT * NOTE_ALIGNMENT;
}

static bool has_text(struct span whole, uint64_t offset, const char *text) {
    struct span part;
    return part_of(whole, offset, strlen(text) + 1, &part) && memcmp(part.data, text, part.size) == 0;
}

static bool find_note(struct span notes, struct span *msgpack) {
    Elf64_Nhdr note;
    for (uint64_t at = 0; read_at(notes, at, &note, sizeof note);) {
        uint64_t body = at + sizeof note + padded(note.n_namesz);
        if (note.n_type == NOTE_AMDGPU_METADATA && has_text(notes, at + sizeof note, "AMDGPU"))
            return part_of(notes, body, note.n_descsz, msgpack);
        at = body + padded(note.n_descsz);
    }
    return false;
}

bool elf_find_metadata(struct span file, struct span *msgpack, struct error *error) {
    Elf64_Ehdr header;
    if (!read_header(file, &header, error))
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        struct span notes;
        if (read_section(file, &header, i, &section, &notes) && section.sh_type == SHT_NOTE &&
            find_note(notes, msgpack))
            return true;
    }
    return fail(error, KILN_BAD_FILE, "it has no AMDGPU metadata note");
}

static bool find_symbol(struct span symbols, struct span names, const char *name, Elf64_Sym *symbol) {
    for (uint64_t at = 0; read_at(symbols, at, symbol, sizeof *symbol); at += sizeof *symbol)
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && has_text(names, symbol->st_name, name))
            return true;
    return false;
}

bool elf_find_function(struct span file, const char *name, struct span *code, struct error *error) {
    Elf64_Ehdr header;
    if (!read_header(file, &header, error))
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        Elf64_Sym symbol;
        struct span symbols, names, text;
        if (read_section(file, &header, i, &section, &symbols) && section.sh_type == SHT_DYNSYM &&
            read_section(file, &header, section.sh_link, &section, &names) &&
            find_symbol(symbols, names, name, &symbol) &&
            read_section(file, &header, symbol.st_shndx, &section, &text) &&
            part_of(text, symbol.st_value - section.sh_addr, symbol.st_size, code))
            return true;
    }
    return fail(error, KILN_BAD_FILE, "it has no code for %s", name);
}
