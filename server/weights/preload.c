#include "server/weights/preload.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/log.h"
#include "server/weights/batch.h"
#include "server/weights/names.h"

struct source {
    int fd, threads;
    uint64_t size;
    uint64_t header, padding; /* of a safetensors file: the bytes of its JSON, and the spaces to add */
};

/* The owner of weights while they load. */
static struct tenant loader = {
    .circle = PRELOADED_SCOPE, .device_memory.limit = CONFIG_UNLIMITED, .connections = 1};

static bool find_header(struct source *source, const char *path, struct error *error) {
    struct {
        uint64_t length;
        char first;
    } start = {0};
    const char *suffix = strrchr(path, '.');
    if (pread(source->fd, &start, sizeof start.length + 1, 0) > (ssize_t)sizeof start.length &&
        start.first == '{' && le64toh(start.length) <= source->size - sizeof start.length)
        source->header = le64toh(start.length);
    source->padding = source->header ? -(sizeof start.length + source->header) % DEVICE_ALIGNMENT : 0;
    return source->header || !suffix || strcasecmp(suffix, ".safetensors") != 0 ||
           fail(error, KILN_BAD_FILE, "its %" PRIu64 " bytes do not begin with a whole safetensors header",
                source->size);
}

static bool add_bytes(struct buffer *buffer, const void *bytes, uint64_t size, struct error *error) {
    return batch_run(&(struct batch){.buffer = buffer, .size = size, .bytes = bytes}, 1, error);
}

static bool add_range(struct buffer *buffer, const struct source *source, uint64_t from, uint64_t to,
                      struct error *error) {
    const struct file_extent extent = {from, buffer->size - buffer->unwritten, to - from};
    return batch_run(&(struct batch){buffer, extent.size, NULL, source->fd, &extent, 1}, source->threads,
                     error);
}

/* The format allows spaces after the JSON, so the weights are still a safetensors file, with aligned data. */
static bool fill(struct buffer *buffer, const struct source *source, struct error *error) {
    if (!source->padding)
        return add_range(buffer, source, 0, source->size, error);
    char spaces[DEVICE_ALIGNMENT];
    uint64_t length = htole64(source->header + source->padding), data = sizeof length + source->header;
    memset(spaces, ' ', sizeof spaces);
    return add_bytes(buffer, &length, sizeof length, error) &&
           add_range(buffer, source, sizeof length, data, error) &&
           add_bytes(buffer, spaces, source->padding, error) &&
           add_range(buffer, source, data, source->size, error);
}

static bool load(struct catalog *catalog, const struct section *section, struct source *source,
                 struct error *error) {
    struct stat file;
    struct buffer *buffer = NULL;
    if (source->fd < 0 || fstat(source->fd, &file) != 0)
        return fail(error, KILN_BAD_FILE, "%s", strerror(errno));
    source->size = (uint64_t)file.st_size;
    bool loaded = find_header(source, section->file, error) &&
                  binding_create(catalog, &loader, source->size + source->padding, &buffer, error) &&
                  fill(buffer, source, error) && names_preload(buffer->binding->weights, section, error);
    if (loaded) {
        log_line("preloaded %s: %" PRIu64 " bytes", section->name, buffer->size);
        weights_pin(buffer->binding->weights, &loader);
        buffer->binding->weights = NULL;
    }
    buffer_drop(buffer);
    return loaded;
}

bool preload_all(struct catalog *catalog, const struct config *config, int threads, struct error *error) {
    for (size_t i = 0; i < config->section_count; i++) {
        const struct section *section = &config->sections[i];
        if (section->kind != SECTION_WEIGHTS)
            continue;
        struct source source = {.fd = open(section->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                                .threads = threads};
        bool loaded = load(catalog, section, &source, error);
        if (source.fd >= 0)
            close(source.fd);
        if (!loaded) {
            error_prefix(error, "cannot preload %s from %s", section->name, section->file);
            return false;
        }
    }
    return true;
}
