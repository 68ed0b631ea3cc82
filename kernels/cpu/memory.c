#include "kernels/cpu/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/core/arithmetic.h"

enum {
    HUGE_PAGE_SIZE = 2 << 20
};

static size_t whole_pages(uint64_t size) {
    return (size_t)round_up(larger((int64_t)size, 1), sysconf(_SC_PAGESIZE));
}

bool memory_map(uint64_t size, void **block, struct error *error) {
    if (size > SIZE_MAX / 4)
        return fail(error, KILN_OUT_OF_MEMORY, "cannot map %" PRIu64 " bytes of host memory", size);
    size_t length = whole_pages(size), slack = length >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE : 0;
    char *start = mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return fail(error, KILN_OUT_OF_MEMORY, "cannot map %" PRIu64 " bytes of host memory: %s", size,
                    strerror(errno));
    if (slack) {
        size_t skipped = -(uintptr_t)start % HUGE_PAGE_SIZE;
        if (skipped)
            munmap(start, skipped);
        start += skipped;
        munmap(start + length, slack - skipped);
        madvise(start, length, MADV_HUGEPAGE); /* a kernel without them only runs slower */
    }
    *block = start;
    return true;
}

void memory_unmap(void *block, uint64_t size) {
    munmap(block, whole_pages(size));
}
