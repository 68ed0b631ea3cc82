/* A table for a terminal: cells are escaped, and aligned by the width that they take there. */
#ifndef KILN_CLI_COLUMNS_H
#define KILN_CLI_COLUMNS_H

#include <jansson.h>

struct columns {
    const char *alignment; /* 'l' or 'r' for each column */
    json_t *cells;
};

/* `headings` has one word for each column. */
struct columns columns_start(const char *alignment, const char *headings);

/* The next cell, row by row. An empty one shows as a dash. */
void columns_add(struct columns *columns, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the table to standard output, and frees it. */
void columns_finish(struct columns *columns);

struct amount {
    char text[32];
};

/* "512 B", "1.5 GiB"; "12.0 us", "3.2 s". */
struct amount amount_of_bytes(double bytes);
struct amount amount_of_time(double nanoseconds);

#endif
