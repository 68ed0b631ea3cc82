/* Checks a variant against the reference on its family's probes, through the device interface alone. */
#ifndef KILN_KERNELS_VERIFY_H
#define KILN_KERNELS_VERIFY_H

#include "kernels/table/forced.h"

/* Keeps its queue and device memory until it is destroyed, since releasing memory may stall other work. One
 * thread at a time. */
struct verifier;

enum verdict {
    VERDICT_RIGHT,
    VERDICT_WRONG,  /* a wrong result, a refused launch, or no probe that fits */
    VERDICT_FATAL,  /* it hung or lost the device, which nothing can use any more */
    VERDICT_UNKNOWN /* the check could not be made, through no fault of the variant */
};

bool verifier_create(struct device *device, struct verifier **verifier, struct error *error);
void verifier_destroy(struct verifier *verifier);

/* Says who serves the steps of a probe that the variant does not take; by default, the table. `choose` may
 * itself verify a variant. */
void verifier_set_helpers(struct verifier *verifier, struct helpers helpers);

/* Tries the variant with its fallbacks and with each setting that `table` gives it. `why` explains any
 * verdict but the first. */
enum verdict verify_variant(struct verifier *verifier, const struct variant *variant,
                            const struct table *table, struct error *why);

/* One more setting of a variant that has passed that. */
enum verdict verify_setting(struct verifier *verifier, const struct variant *variant,
                            const struct knob_values *knobs, const struct table *table, struct error *why);

/* verify_variant with a yield requested before every start and resumption. Adds the stops to `*stops`. */
enum verdict verify_variant_yielding(struct verifier *verifier, const struct variant *variant,
                                     const struct table *table, int *stops, struct error *why);

#endif
