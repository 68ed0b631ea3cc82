/* A store: a file of records, one a line, that only ever grows. */
#ifndef KILN_TUNE_STORE_H
#define KILN_TUNE_STORE_H

#include "kernels/tune/records.h"

struct store {
    const char *path;
    int file;
};

/* Opens it for appending, creates it if need be, and keeps other tuners out. Child processes share it. */
bool store_open(struct store *store, const char *path, struct error *error);
void store_close(struct store *store);
int64_t store_size(const struct store *store);

/* Frees the record, and adds it to `evidence` first unless that is NULL. Whatever ends the process, the file
 * keeps it. */
bool store_append(const struct store *store, json_t *record, struct evidence *evidence, struct error *error);

/* Adds a file's records. Damaged lines are counted and passed over. Fails with KILN_BAD_FILE and the path. */
bool store_read(const char *path, struct evidence *evidence, struct error *error);

#endif
