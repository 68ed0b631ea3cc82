/* A digest covers a whole output cheaply: it is the output itself if that is small, and otherwise the sums of
 * its stretches, made on the device. A sum keeps any poison, and moves with a wrong tile. */
#ifndef KILN_MEASURE_DIGEST_H
#define KILN_MEASURE_DIGEST_H

#include "kernels/measure/parts.h"

/* Zero it. */
struct digest {
    struct tensor values; /* over `bytes` */
    char *bytes;
    int64_t stretch; /* elements of the output for each value */
};

bool digest_take(struct meter *meter, const struct tensor *output, struct digest *digest,
                 struct error *error);
void digest_free(struct digest *digest);

/* Both fail with KILN_DEVICE_ERROR and the place. */
bool digest_check_written(const struct digest *digest, struct error *error);
bool digest_compare(const struct digest *trusted, const struct digest *digest, struct error *error);

#endif
