#include "server/weights/batch.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The threads of a batch take parts in order, and append them in that order. */
struct crew {
    const struct batch *batch;
    uint64_t start, end;
    struct error *error; /* the first failure */
    pthread_mutex_t lock;
    pthread_cond_t turn;
    uint64_t taken, appended;
    bool failed;
};

static bool fail_to_read(struct error *error) {
    return fail(error, KILN_BAD_FILE, "cannot read the weights' file: %s",
                errno == EBADF ? "it is not open for reading" : strerror(errno));
}

/* Files of /proc, which would be read with the daemon's rights, have no size. */
static bool check_file(const struct batch *batch, struct error *error) {
    struct stat file;
    if (fstat(batch->fd, &file) != 0)
        return fail_to_read(error);
    if (!S_ISREG(file.st_mode))
        return fail(error, KILN_BAD_FILE, "weights come only from regular files and memfds");
    uint64_t size = (uint64_t)file.st_size;
    for (const struct file_extent *each = batch->extents; each < batch->extents + batch->extent_count; each++)
        if (each->file_offset > size || each->size > size - each->file_offset)
            return fail(error, KILN_BAD_FILE,
                        "%" PRIu64 " bytes at offset %" PRIu64 " leave the file, which holds %" PRIu64,
                        each->size, each->file_offset, size);
    return true;
}

static bool read_fully(int fd, uint64_t offset, char *data, size_t size, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, data + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return fail(error, KILN_BAD_FILE, "the file shrank while it was read: byte %" PRIu64 " is gone",
                        offset + done);
        else if (errno != EINTR)
            return fail_to_read(error);
    }
    return true;
}

static bool read_extents(const struct batch *batch, uint64_t start, char *data, size_t size,
                         struct error *error) {
    uint64_t at = start, end = start + size;
    for (size_t i = 0; i < batch->extent_count && batch->extents[i].offset < end; i++) {
        const struct file_extent *extent = &batch->extents[i];
        uint64_t from = extent->offset > at ? extent->offset : at;
        uint64_t to = extent->offset + extent->size < end ? extent->offset + extent->size : end;
        if (to <= from)
            continue;
        memset(data + (at - start), 0, from - at);
        if (!read_fully(batch->fd, extent->file_offset + (from - extent->offset), data + (from - start),
                        to - from, error))
            return false;
        at = to;
    }
    memset(data + (at - start), 0, end - at);
    return true;
}

static bool prepare(const struct crew *crew, uint64_t offset, struct part *part, struct piece_memory *memory,
                    struct error *error) {
    const struct batch *batch = crew->batch;
    struct catalog *catalog = batch->buffer->binding->catalog;
    if (!batch->bytes && (!piece_pool_take(&catalog->pieces, part->size, memory, error) ||
                          !read_extents(batch, offset, memory->data, part->size, error)))
        return false;
    part->data = batch->bytes ? batch->bytes + (offset - crew->start) : memory->data;
    part_hash(part, catalog);
    return true;
}

/* False if another thread has failed. */
static bool await_turn(struct crew *crew, uint64_t offset) {
    pthread_mutex_lock(&crew->lock);
    while (!crew->failed && crew->appended < offset)
        pthread_cond_wait(&crew->turn, &crew->lock);
    bool going = !crew->failed;
    pthread_mutex_unlock(&crew->lock);
    return going;
}

static void *work(void *context) {
    struct crew *crew = context;
    struct buffer *buffer = crew->batch->buffer;
    pthread_mutex_lock(&crew->lock);
    while (!crew->failed && crew->taken < crew->end) {
        struct error error = {0};
        struct piece_memory memory = {0};
        uint64_t offset = crew->taken;
        struct part part = {.size = part_size(offset, crew->end - offset)};
        crew->taken += part.size;
        pthread_mutex_unlock(&crew->lock);
        bool appended = prepare(crew, offset, &part, &memory, &error) && await_turn(crew, offset) &&
                        binding_append(buffer, part, &error);
        piece_pool_give(&buffer->binding->catalog->pieces, memory);
        pthread_mutex_lock(&crew->lock);
        if (!appended && !crew->failed)
            *crew->error = error;
        crew->failed |= !appended;
        crew->appended += part.size;
        pthread_cond_broadcast(&crew->turn);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

static bool run_crew(const struct batch *batch, int threads, struct error *error) {
    uint64_t start = batch->buffer->size - batch->buffer->unwritten;
    struct crew crew = {batch,
                        start,
                        start + batch->size,
                        error,
                        PTHREAD_MUTEX_INITIALIZER,
                        PTHREAD_COND_INITIALIZER,
                        .taken = start,
                        .appended = start};
    pthread_t helpers[CONFIG_MOST_UPLOAD_THREADS];
    int count = 0;
    while (count < threads - 1 && pthread_create(&helpers[count], NULL, work, &crew) == 0)
        count++;
    work(&crew);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    return !crew.failed;
}

bool batch_run(const struct batch *batch, int threads, struct error *error) {
    bool done = batch->buffer->size == 0 ? binding_append(batch->buffer, (struct part){.data = ""}, error)
                                         : (batch->extent_count == 0 || check_file(batch, error)) &&
                                               run_crew(batch, threads, error);
    if (!done)
        binding_abandon(batch->buffer);
    return done;
}
