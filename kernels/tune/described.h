/* A device and its variants as a store describes them. */
#ifndef KILN_TUNE_DESCRIBED_H
#define KILN_TUNE_DESCRIBED_H

#include "kernels/tune/evidence.h"

json_t *describe_device(const struct device *device);

/* Makes it the evidence's device. A variant that was described alike before keeps its settings. Fails with
 * KILN_BAD_FILE when it is malformed, or another kind of device than the evidence is of. */
bool described_take(struct evidence *evidence, json_t *description, struct error *error);

void described_free(struct evidence *evidence);

/* NULL if there is none of that name. */
const struct family *family_named(const char *name);

#endif
