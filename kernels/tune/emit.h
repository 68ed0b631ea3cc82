/* Tables with the chosen rows in them. */
#ifndef KILN_TUNE_EMIT_H
#define KILN_TUNE_EMIT_H

#include "kernels/tune/choose.h"
#include "kernels/tune/tuning.h"

/* The text of a table that the caller frees, which the tables' own loader has accepted. Each family's new
 * rows stand before its starting rows, less those that can no longer serve.
 *
 * With a NULL `site` it is to replace the first table of the device's chain. Otherwise it is a site table,
 * and `site` is what start_read finds there now: that gives the rows of the families that were not tuned. */
bool emit_table(const struct evidence *evidence, const struct tuning *tuning, const struct rules *rules,
                const json_t *site, char **text, struct error *error);

/* Whatever happens, the file has its old content or all of the new. Creates missing folders. */
bool emit_file(const char *path, const char *text, struct error *error);

#endif
