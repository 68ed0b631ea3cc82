#include "server/memory/buffer_table.h"

#include <inttypes.h>
#include <search.h>

static int compare_ids(const void *left, const void *right) {
    uint64_t a = ((const struct buffer *)left)->id, b = ((const struct buffer *)right)->id;
    return (a > b) - (a < b);
}

bool buffer_table_add(struct buffer_table *table, struct buffer *buffer, struct error *error) {
    pthread_mutex_lock(&table->lock);
    bool added = tsearch(buffer, &table->tree, compare_ids) != NULL;
    if (added) {
        buffer_hold(buffer);
        table->count++;
    }
    pthread_mutex_unlock(&table->lock);
    return added || fail(error, KILN_OUT_OF_MEMORY, "no host memory to list a buffer");
}

bool buffer_table_unknown(uint64_t id, struct error *error) {
    return fail(error, KILN_BAD_HANDLE, "buffer %" PRIu64 " is not a live buffer of this connection", id);
}

bool buffer_table_find(struct buffer_table *table, uint64_t id, struct buffer **buffer, struct error *error) {
    pthread_mutex_lock(&table->lock);
    struct buffer **node = tfind(&(struct buffer){.id = id}, &table->tree, compare_ids);
    *buffer = node ? buffer_hold(*node) : NULL;
    pthread_mutex_unlock(&table->lock);
    return *buffer || buffer_table_unknown(id, error);
}

void buffer_table_remove(struct buffer_table *table, struct buffer *buffer) {
    pthread_mutex_lock(&table->lock);
    tdelete(buffer, &table->tree, compare_ids);
    table->count--;
    pthread_mutex_unlock(&table->lock);
    buffer_drop(buffer);
}

size_t buffer_table_count(struct buffer_table *table) {
    pthread_mutex_lock(&table->lock);
    size_t count = table->count;
    pthread_mutex_unlock(&table->lock);
    return count;
}

static void drop_entry(void *buffer) {
    buffer_drop(buffer);
}

void buffer_table_clear(struct buffer_table *table) {
    tdestroy(table->tree, drop_entry);
    table->tree = NULL;
    table->count = 0;
}
