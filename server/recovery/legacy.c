#include "server/recovery/legacy.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol/transport.h"

enum {
    CONFIG_AT = sizeof(struct legacy),
    SECTIONS_AT = CONFIG_AT + sizeof(struct config)
};

static bool read_at(int fd, void *data, size_t size, off_t offset) {
    return size == 0 || pread(fd, data, size, offset) == (ssize_t)size;
}

static bool write_at(int fd, const void *data, size_t size, off_t offset) {
    return size == 0 || pwrite(fd, data, size, offset) == (ssize_t)size;
}

static bool read_config(int fd, struct config *config) {
    if (!read_at(fd, config, sizeof *config, CONFIG_AT))
        return false;
    config->sections = calloc(config->section_count + 1, sizeof *config->sections);
    if (config->sections &&
        read_at(fd, config->sections, config->section_count * sizeof *config->sections, SECTIONS_AT))
        return true;
    config_clear(config);
    return false;
}

static void close_others(const struct legacy *legacy) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd == legacy->lock_fd || fd == legacy->listener_fd)
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        else if (fd > STDERR_FILENO && fd != dirfd(listing))
            close(fd);
    }
    closedir(listing);
}

bool legacy_inherit(struct legacy *legacy, struct config *config) {
    const char *number = getenv(LEGACY_VARIABLE);
    struct legacy record;
    if (!number)
        return false;
    int fd = (int)strtol(number, NULL, 10);
    unsetenv(LEGACY_VARIABLE);
    if (fcntl(fd, F_GET_SEALS) < 0 || !read_at(fd, &record, sizeof record, 0) || !read_config(fd, config))
        return false;
    *legacy = record;
    close_others(legacy);
    return true;
}

bool legacy_keep_config(const struct config *config, int *fd, struct error *error) {
    size_t size = config->section_count * sizeof *config->sections;
    int made = -1;
    bool kept = memfd_make("kilnd-legacy", SECTIONS_AT + size, &made, error) &&
                ((write_at(made, config, sizeof *config, CONFIG_AT) &&
                  write_at(made, config->sections, size, SECTIONS_AT) &&
                  (*fd < 0 || dup3(made, *fd, O_CLOEXEC) >= 0)) ||
                 fail_errno(error, "cannot write to shared memory"));
    if (kept && *fd < 0)
        *fd = made;
    else
        close_fd(&made);
    if (!kept)
        error_prefix(error, "cannot keep the settings for a restart");
    return kept;
}

bool legacy_seal(const struct legacy *legacy, int fd) {
    fcntl(legacy->lock_fd, F_SETFD, 0);
    fcntl(legacy->listener_fd, F_SETFD, 0);
    return write_at(fd, legacy, sizeof *legacy, 0) && fcntl(fd, F_SETFD, 0) == 0;
}
