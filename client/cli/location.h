/* An operand's value on the command line: FILE.npy, FILE.safetensors[:TENSOR] or FILE.gguf:TENSOR, then
 * perhaps @DTYPE. */
#ifndef KILN_CLI_LOCATION_H
#define KILN_CLI_LOCATION_H

#include "protocol/error.h"

struct location {
    char *path;         /* owned: free it, even after a failure */
    const char *tensor; /* NULL when not given; lives as long as `path` */
    kiln_dtype dtype;   /* KILN_DTYPE_NONE when not given */
    bool is_npy, is_gguf;
};

/* Paths and tensor names may contain ':' and '@'. Where that leaves a choice, the files that exist decide. */
bool location_parse(const char *text, struct location *location, struct error *error);

/* Whether a value was probably meant as one. */
bool location_is_likely(const char *text);

#endif
