#ifndef KILN_MEASURE_TEXT_FILE_H
#define KILN_MEASURE_TEXT_FILE_H

#include "protocol/error.h"

/* The text of a file or a pipe of up to 4 MiB, without its BOM, for the caller to free. NULL on failure, with
 * a message that leaves the path to the caller. */
char *text_file_read(const char *path, struct error *error);

#endif
