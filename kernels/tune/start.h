/* The starting tables as JSON: an object with each file's content under its name, in the order of the chain.
 * The site table comes first, as SITE_TABLE. */
#ifndef KILN_TUNE_START_H
#define KILN_TUNE_START_H

#include <jansson.h>

#include "kernels/table/table.h"

#define SITE_TABLE "the site table"

/* Reads the device's chain from `tables_dir` and its site table from `site_dir`. Either may be NULL. Fails as
 * table_load does. */
bool start_read(const char *tables_dir, const char *site_dir, const struct device *device, json_t **start,
                struct error *error);

/* Appends their rows, with the tables' own loader. A row's origin has its table's name as the path. */
bool start_parse(json_t *start, const struct device *device, struct table *table, struct error *error);

/* What a row of that table was parsed from. */
json_t *start_row(const json_t *start, const struct table_row *row);

#endif
