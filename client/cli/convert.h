/* Conversion between real floats, or between c64 and c128, as in protocol/element.h. */
#ifndef KILN_CLI_CONVERT_H
#define KILN_CLI_CONVERT_H

#include <stdbool.h>
#include <stddef.h>

#include "protocol/kiln_types.h"

bool convert_supported(kiln_dtype from, kiln_dtype to);

/* Takes a supported pair, or any whole-byte dtype twice. */
void convert(const void *in, kiln_dtype from, void *out, kiln_dtype to, size_t count);

#endif
