#include "kernels/gpu/amd/object.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/gpu/amd/elf.h"
#include "protocol/message.h"

#define refuse(error, ...) fail(error, KILN_BAD_FILE, __VA_ARGS__)

/* NULL unless the key is there with a value of that type. */
static const msgpack_object *member(const msgpack_object *map, const char *key, msgpack_object_type type) {
    for (uint32_t i = 0; map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (pair->key.type == MSGPACK_OBJECT_STR && pair->key.via.str.size == strlen(key) &&
            memcmp(pair->key.via.str.ptr, key, strlen(key)) == 0)
            return pair->val.type == type ? &pair->val : NULL;
    }
    return NULL;
}

static bool read_number(const msgpack_object *map, const char *key, uint64_t *number, struct error *error) {
    const msgpack_object *value = member(map, key, MSGPACK_OBJECT_POSITIVE_INTEGER);
    if (!value || value->via.u64 > INT32_MAX)
        return refuse(error, "its metadata has no usable %s", key);
    *number = value->via.u64;
    return true;
}

static bool read_text(const msgpack_object *map, const char *key, char *text, size_t size,
                      struct error *error) {
    const msgpack_object *value = member(map, key, MSGPACK_OBJECT_STR);
    if (!value || value->via.str.size >= size)
        return refuse(error, "its metadata has no %s of under %zu bytes", key, size);
    memcpy(text, value->via.str.ptr, value->via.str.size);
    text[value->via.str.size] = '\0';
    return true;
}

static bool read_arguments(const msgpack_object *map, struct amd_kernel *kernel, struct error *error) {
    static const char HIDDEN[] = "hidden_";
    const msgpack_object *list = member(map, ".args", MSGPACK_OBJECT_ARRAY);
    for (uint32_t i = 0; list && i < list->via.array.size; i++) {
        const msgpack_object *each = &list->via.array.ptr[i];
        char kind[64];
        if (!read_text(each, ".value_kind", kind, sizeof kind, error))
            return false;
        if (strncmp(kind, HIDDEN, strlen(HIDDEN)) == 0)
            continue;
        if (kernel->argument_count == AMD_MAX_ARGUMENTS)
            return refuse(error, "%s has more than %d arguments", kernel->name, AMD_MAX_ARGUMENTS);
        struct amd_argument *argument = &kernel->arguments[kernel->argument_count++];
        if (!read_number(each, ".offset", &argument->offset, error) ||
            !read_number(each, ".size", &argument->size, error))
            return false;
        if (argument->offset + argument->size > kernel->arguments_size)
            return refuse(error, "an argument of %s lies outside their segment", kernel->name);
    }
    return true;
}

static bool read_kernel(struct span file, const msgpack_object *map, struct amd_kernel *kernel,
                        struct error *error) {
    struct span code;
    if (!read_text(map, ".name", kernel->name, sizeof kernel->name, error) ||
        !read_number(map, ".max_flat_workgroup_size", &kernel->threads, error) ||
        !read_number(map, ".wavefront_size", &kernel->wave_size, error) ||
        !read_number(map, ".vgpr_count", &kernel->vgprs, error) ||
        !read_number(map, ".sgpr_count", &kernel->sgprs, error) ||
        !read_number(map, ".vgpr_spill_count", &kernel->spilled_vgprs, error) ||
        !read_number(map, ".group_segment_fixed_size", &kernel->lds, error) ||
        !read_number(map, ".private_segment_fixed_size", &kernel->scratch, error) ||
        !read_number(map, ".kernarg_segment_size", &kernel->arguments_size, error) ||
        !read_arguments(map, kernel, error) || !elf_find_function(file, kernel->name, &code, error))
        return false;
    const msgpack_object *dynamic = member(map, ".uses_dynamic_stack", MSGPACK_OBJECT_BOOLEAN);
    kernel->has_dynamic_stack = dynamic && dynamic->via.boolean;
    kernel->has_matrix_instruction = amd_has_matrix_instruction(kernel->arch, code.data, code.size);
    return true;
}

static bool read_target(const msgpack_object *root, const struct amd_arch **arch, struct error *error) {
    static const char TRIPLE[] = "amdgcn-amd-amdhsa--";
    char target[128];
    if (!read_text(root, "amdhsa.target", target, sizeof target, error))
        return false;
    return amd_arch_find(target + (strncmp(target, TRIPLE, strlen(TRIPLE)) == 0 ? strlen(TRIPLE) : 0), arch,
                         error);
}

static bool read_kernels(const char *path, struct span file, const msgpack_object *root,
                         struct amd_kernels *kernels, struct error *error) {
    struct amd_kernel blank = {0};
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    snprintf(blank.source, sizeof blank.source, "%.*s", (int)strcspn(name, "."), name);
    const msgpack_object *list = member(root, "amdhsa.kernels", MSGPACK_OBJECT_ARRAY);
    if (!list)
        return refuse(error, "its metadata has no list of kernels");
    if (!read_target(root, &blank.arch, error))
        return false;
    for (uint32_t i = 0; i < list->via.array.size; i++) {
        struct amd_kernel *grown = realloc(kernels->list, (kernels->count + 1) * sizeof *grown);
        if (!grown)
            return refuse(error, "no host memory for its kernels");
        kernels->list = grown;
        grown[kernels->count] = blank;
        if (!read_kernel(file, &list->via.array.ptr[i], &grown[kernels->count], error))
            return false;
        kernels->count++;
    }
    return true;
}

static bool read_file(const char *path, struct span file, struct amd_kernels *kernels, struct error *error) {
    struct span note;
    msgpack_unpacked metadata;
    if (!elf_find_metadata(file, &note, error))
        return false;
    if (!message_open(&metadata, note.data, note.size, error)) {
        error_prefix(error, "its metadata");
        return false;
    }
    bool ok = read_kernels(path, file, &metadata.data, kernels, error);
    message_close(&metadata);
    return ok;
}

bool amd_parse_object(const char *path, const void *data, size_t size, struct amd_kernels *kernels,
                      struct error *error) {
    bool ok = read_file(path, (struct span){data, size}, kernels, error);
    if (!ok) {
        error->status = KILN_BAD_FILE;
        error_prefix(error, "%s", path);
    }
    return ok;
}

static bool map_object(int fd, const char *path, struct span *file, struct error *error) {
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return refuse(error, "%s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size == 0 || status.st_size > AMD_MAX_OBJECT_SIZE)
        return refuse(error, "%s: not a file of 1 to %d bytes", path, AMD_MAX_OBJECT_SIZE);
    file->size = (size_t)status.st_size;
    file->data = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, fd, 0);
    return file->data != MAP_FAILED || refuse(error, "%s: %s", path, strerror(errno));
}

bool amd_read_object(const char *path, struct amd_kernels *kernels, struct error *error) {
    struct span file;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool mapped = map_object(fd, path, &file, error);
    if (fd >= 0)
        close(fd);
    if (!mapped)
        return false;
    bool ok = amd_parse_object(path, file.data, file.size, kernels, error);
    munmap((void *)file.data, file.size);
    return ok;
}

static bool read_if_for(const struct amd_arch *arch, const char *folder, const char *name,
                        struct amd_kernels *kernels, struct error *error) {
    char suffix[32], path[PATH_MAX];
    snprintf(suffix, sizeof suffix, ".%s.hsaco", arch->name);
    if (strcmp(name + strcspn(name, "."), suffix) != 0)
        return true;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return refuse(error, "the path of the code objects is too long: %.200s", folder);
    size_t first = kernels->count;
    if (!amd_read_object(path, kernels, error))
        return false;
    return first == kernels->count || kernels->list[first].arch == arch ||
           refuse(error, "%s: it holds code for %s", path, kernels->list[first].arch->name);
}

bool amd_read_objects(const char *folder, const struct amd_arch *arch, struct amd_kernels *kernels,
                      struct error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT || refuse(error, "%s: %s", folder, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        ok = ok && read_if_for(arch, folder, entries[i]->d_name, kernels, error);
        free(entries[i]);
    }
    free(entries);
    return ok;
}
