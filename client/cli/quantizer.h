/* Quantizes a stored tensor through the daemon, a few rows at a time. */
#ifndef KILN_CLI_QUANTIZER_H
#define KILN_CLI_QUANTIZER_H

#include "client/cli/rewrite.h"
#include "client/include/kiln.h"

struct scheme {
    const char *name;
    kiln_dtype codes, scale, zero; /* no zero for a symmetric one */
    int64_t block[2];              /* 0,0, or else at least 1 row */
};

/* How far the dequantized values lie from the tensor's. */
struct deviation {
    double relative; /* in the Frobenius norm */
    double largest;
};

/* Adds the codes, scale and zero to the output. The tensor has two or three axes, and is not empty. */
bool quantizer_plan(struct rewrite *rewrite, const struct scheme *scheme, const char *name,
                    const kiln_tensor *tensor, struct error *error);

bool quantizer_run(struct rewrite *rewrite, kiln_client *client, const struct scheme *scheme,
                   const char *name, const struct stored_array *array, struct deviation *deviation,
                   struct error *error);

#endif
