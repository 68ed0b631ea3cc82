/* The buffers that one connection may name. Thread-safe; a job with a cached plan never looks here. */
#ifndef KILN_SERVER_MEMORY_BUFFER_TABLE_H
#define KILN_SERVER_MEMORY_BUFFER_TABLE_H

#include <pthread.h>

#include "server/memory/buffer.h"

struct buffer_table {
    pthread_mutex_t lock;
    void *tree; /* of tsearch, by id */
    size_t count;
};

#define BUFFER_TABLE_INIT ((struct buffer_table){.lock = PTHREAD_MUTEX_INITIALIZER})

/* The table takes a reference of its own. */
bool buffer_table_add(struct buffer_table *table, struct buffer *buffer, struct error *error);

/* Gives the caller a reference, or fails as buffer_table_unknown does. */
bool buffer_table_find(struct buffer_table *table, uint64_t id, struct buffer **buffer, struct error *error);
bool buffer_table_unknown(uint64_t id, struct error *error);

void buffer_table_remove(struct buffer_table *table, struct buffer *buffer);

size_t buffer_table_count(struct buffer_table *table);

/* Once no other thread uses it. */
void buffer_table_clear(struct buffer_table *table);

#endif
