/* Finds the tables and GPU objects that belong to this executable, installed or in a build tree. */
#ifndef KILN_KERNELS_LOCATE_H
#define KILN_KERNELS_LOCATE_H

#include <limits.h>

#include "protocol/error.h"

struct data_dirs {
    char tables[PATH_MAX], objects[PATH_MAX], presets[PATH_MAX];
};

/* Fails with KILN_BAD_FILE when no tables are found. The other folders may not exist. */
bool locate_data(struct data_dirs *dirs, struct error *error);

/* The usual folder of the site table: the system's for root, if `is_the_systems`, or if the user has no home,
 * and otherwise the user's own. */
void locate_site_tables(bool is_the_systems, char *folder, size_t size);

#endif
