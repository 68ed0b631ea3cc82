/* A sample: one or more calls whose tensors lie in one image, which goes to the device and back as a whole.
 * Every byte round an input is NaN, and every byte round an output is a guard. Mistakes in building one end
 * the process. */
#ifndef KILN_TESTS_SAMPLE_H
#define KILN_TESTS_SAMPLE_H

#include "kernels/ops/call.h"
#include "kernels/ops/reference.h"

enum {
    SAMPLE_MAX_CALLS = 4,
    SAMPLE_MAX_REGIONS = OP_MAX_OPERANDS,
    NAN_BYTE = 0xff, /* in every float dtype */
    GUARD_BYTE = 0xa5,
    GUARD_SIZE = 1024,
    BULKY_SIZE = 256 << 10,
};

/* Marks an address as an offset in the image. Any other is on the device already, and is left alone. */
#define IN_IMAGE (UINT64_C(1) << 62)

enum role {
    ROLE_INPUT,  /* starts random */
    ROLE_OUTPUT, /* starts as NaN */
    ROLE_UPDATED /* starts random, and is written */
};

struct region {
    struct tensor tensor;
    enum role role;
    size_t start, end;
};

/* A large input is uploaded once for all runs and never read back, so it is absent from their results. */
static inline bool region_is_bulky(const struct region *region) {
    return region->role == ROLE_INPUT && region->end - region->start > BULKY_SIZE;
}

struct sample {
    const char *title;
    uint64_t id; /* unique, from 1 */
    uint64_t seed;
    struct call calls[SAMPLE_MAX_CALLS];
    int call_count;
    struct region regions[SAMPLE_MAX_REGIONS];
    int region_count;
    size_t size;
    char *image;
    struct expected expected[OP_MAX_OPERANDS]; /* of the first call */

    void (*edit)(struct sample *sample); /* changes the random data, if set */
    int64_t detail;                      /* for `edit` */
    bool run_twice;                      /* and expect the same bits */
    const struct family *family;         /* if set, only its variants are forced on the sample */
    /* If not empty, the run must end with this report and leave the image as it was. `edit` may write it. */
    char bad_index[128];
};

/* Ends the process with the error's message unless `ok`. */
void must(bool ok, const struct error *error);
void *must_allocate(size_t size);

struct sample *sample_create(const char *title, uint64_t seed);
void sample_destroy(struct sample *sample);

/* Returns the view with room in the image, its lowest byte `shift` elements past an aligned address. */
struct tensor sample_place(struct sample *sample, struct tensor view, enum role role, int shift);

struct call *sample_add_call(struct sample *sample, const char *op);
void set_operand(struct call *call, const char *name, struct tensor tensor);
/* Does nothing when `text` is NULL. */
void set_param(struct call *call, const char *name, const char *text);

/* Makes the image, once every tensor is placed. It may be changed until its first run. */
void sample_fill(struct sample *sample);
/* Works out `expected` from the filled image. */
void sample_reference(struct sample *sample);

/* A call with its tensors in the copy of the image at `base`. */
struct call sample_call_at(const struct sample *sample, int index, uint64_t base);
/* An operand of the first call, in a copy of the image in host memory. */
struct tensor sample_operand(const struct sample *sample, const char *name, const char *image);

/* These judge `result`, the image after a run. Only the elements of outputs may have changed. */
bool sample_check_guards(const struct sample *sample, const char *result, struct error *error);
bool sample_check_values(const struct sample *sample, const char *result, struct error *error);
/* For runs with no reference: every output is finite, and not all zero. */
bool sample_check_written(const struct sample *sample, const char *result, struct error *error);
bool sample_check_same(const struct sample *sample, const char *result, const char *earlier,
                       struct error *error);

/* The first region in which two results differ, or NULL. */
const struct region *sample_first_difference(const struct sample *sample, const char *result,
                                             const char *earlier);

/* The first call's operands and parameters, on standard output. */
void sample_print(const struct sample *sample);

#endif
