#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "protocol/transport.h"

bool memfd_make(const char *name, size_t size, int *fd, struct error *error) {
    /* Growing a file past this limit would raise SIGXFSZ. */
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    size_t largest = limit.rlim_cur < INT64_MAX ? limit.rlim_cur : INT64_MAX;
    if (size > largest)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "%zu bytes of shared memory are over the file size limit of %zu", size, largest);
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return true;
    fail_errno(error, "cannot create shared memory");
    close_fd(fd);
    return false;
}

/* An empty buffer still gets an address. */
static size_t mapped_size(size_t size) {
    return size ? size : 1;
}

bool memfd_map(int fd, size_t size, void **data, struct error *error) {
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return fail(error, KILN_BAD_HANDLE, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
    struct stat file;
    struct statfs system;
    if (fstat(fd, &file) != 0 || fstatfs(fd, &system) != 0)
        return fail_errno(error, "cannot inspect the memfd");
    /* A hole punched in huge pages faults when none is left to fill it. */
    if (system.f_type == HUGETLBFS_MAGIC)
        return fail(error, KILN_UNSUPPORTED, "a memfd of huge pages cannot be shared");
    if (size > (uint64_t)file.st_size)
        return fail(error, KILN_OUT_OF_BOUNDS, "the memfd holds %lld bytes, not %zu", (long long)file.st_size,
                    size);
    void *mapping = mmap(NULL, mapped_size(size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) {
        fail_errno(error, "mmap");
        error_prefix(error, "cannot map %zu bytes of shared memory", size);
        return false;
    }
    *data = mapping;
    return true;
}

void memfd_unmap(void *data, size_t size) {
    if (data)
        munmap(data, mapped_size(size));
}
