/* The stand-in's memory, and copies to and from it. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/hip/stand_in/stand_in.h"

enum kind {
    ON_DEVICE,
    PINNED,
    REGISTERED
};

struct entry {
    LIST_ENTRY(entry) link;
    struct region region;
    enum kind kind;
};

static LIST_HEAD(, entry) entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void add(enum kind kind, struct region region) {
    struct entry *entry = must_allocate(sizeof *entry);
    *entry = (struct entry){.region = region, .kind = kind};
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&entries, entry, link);
    pthread_mutex_unlock(&lock);
}

static bool find(const void *pointer, size_t size, bool by_host, struct region *region) {
    struct entry *entry;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(entry, &entries, link) {
        *region = entry->region;
        const char *start = by_host ? region->host : region->address;
        uintptr_t offset = (uintptr_t)pointer - (uintptr_t)start;
        if (start && offset < region->size && size <= region->size - offset)
            break;
    }
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

bool find_region(const void *address, size_t size, struct region *region) {
    return find(address, size, false, region);
}

bool is_host_only(const void *address) {
    struct region region;
    return find(address, 1, true, &region) && region.host != region.address;
}

static int allocate(enum kind kind, void **pointer, size_t size) {
    *pointer = NULL;
    if (size == 0)
        return 0;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return HIP_ABI_OUT_OF_MEMORY;
    add(kind, (struct region){memory, kind == PINNED ? memory : NULL, size});
    *pointer = memory;
    return 0;
}

/* Like HIP, it first waits for every stream. */
static bool release(enum kind kind, void *pointer) {
    if (wait_for_all_streams())
        log_call("stall");
    struct entry *entry;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(entry, &entries, link) {
        if (entry->kind == kind &&
            pointer == (kind == ON_DEVICE ? entry->region.address : entry->region.host))
            break;
    }
    if (entry)
        LIST_REMOVE(entry, link);
    pthread_mutex_unlock(&lock);
    if (!entry)
        return false;
    munmap(entry->region.address, entry->region.size);
    free(entry);
    return true;
}

int hipMalloc(void **pointer, size_t size) {
    return allocate(ON_DEVICE, pointer, size);
}

int hipFree(void *pointer) {
    return !pointer || release(ON_DEVICE, pointer) ? 0 : HIP_ABI_INVALID_VALUE;
}

int hipHostMalloc(void **pointer, size_t size, unsigned flags) {
    (void)flags;
    return allocate(PINNED, pointer, size);
}

int hipHostFree(void *pointer) {
    return !pointer || release(PINNED, pointer) ? 0 : HIP_ABI_INVALID_VALUE;
}

/* A second mapping of the same pages gives the device an address of its own. Only shared memory has one. */
int hipHostRegister(void *host, size_t size, unsigned flags) {
    if (!host || size == 0 || flags != HIP_ABI_REGISTER_MAPPED || setting_number("REFUSE_REGISTER", 0))
        return HIP_ABI_INVALID_VALUE;
    char *alias = mremap(host, 0, size, MREMAP_MAYMOVE);
    if (alias == MAP_FAILED)
        return HIP_ABI_INVALID_VALUE;
    add(REGISTERED, (struct region){alias, host, size});
    log_call("register %zu", size);
    return 0;
}

int hipHostUnregister(void *host) {
    if (!release(REGISTERED, host))
        return STAND_IN_NOT_REGISTERED;
    if (msync(host, 1, MS_ASYNC) != 0)
        fault("memory was unmapped while it was registered");
    log_call("unregister");
    return 0;
}

int hipHostGetDevicePointer(void **address, void *host, unsigned flags) {
    struct region region;
    if (flags || !find(host, 1, true, &region))
        return HIP_ABI_INVALID_VALUE;
    *address = region.address + ((char *)host - region.host);
    return 0;
}

struct transfer {
    void *to;
    const void *from;
    size_t size;
    uint32_t value;
};

static void copy(void *work) {
    const struct transfer *transfer = work;
    memcpy(transfer->to, transfer->from, transfer->size);
}

static void fill(void *work) {
    const struct transfer *transfer = work;
    memset(transfer->to, (int)transfer->value, transfer->size);
}

static void write_word(void *work) {
    const struct transfer *transfer = work;
    atomic_store((_Atomic uint32_t *)transfer->to, transfer->value);
}

static int start(void (*run)(void *), struct transfer transfer, const void *on_device,
                 struct gpu_stream *stream) {
    struct region region;
    if (transfer.size == 0)
        return 0;
    if (!find_region(on_device, transfer.size, &region))
        return HIP_ABI_INVALID_VALUE;
    return enqueue(stream, run, memcpy(must_allocate(sizeof transfer), &transfer, sizeof transfer));
}

int hipMemcpyAsync(void *to, const void *from, size_t size, int kind, struct gpu_stream *stream) {
    if (kind != HIP_ABI_COPY_TO_DEVICE && kind != HIP_ABI_COPY_TO_HOST)
        return HIP_ABI_INVALID_VALUE;
    log_call("copy %zu", size);
    return start(copy, (struct transfer){to, from, size, 0}, kind == HIP_ABI_COPY_TO_DEVICE ? to : from,
                 stream);
}

int hipMemsetAsync(void *to, int byte, size_t size, struct gpu_stream *stream) {
    return start(fill, (struct transfer){to, NULL, size, (uint32_t)byte}, to, stream);
}

int hipStreamWriteValue32(struct gpu_stream *stream, void *to, uint32_t value, unsigned flags) {
    (void)flags;
    return start(write_word, (struct transfer){to, NULL, sizeof value, value}, to, stream);
}
