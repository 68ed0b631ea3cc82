/* The rig's memory: a sample's image, and a work block of cursors and scratch between guards. A GPU runs
 * a hundred thousand samples, so transfers are few and buffers are kept. A lost device fails these calls. */
#ifndef KILN_TESTS_MEMORY_H
#define KILN_TESTS_MEMORY_H

#include "tests/kernels/sample.h"

struct block {
    uint64_t address, size;
};

/* Host copies of the image after a run. */
enum copy {
    COPY_FIRST,
    COPY_SECOND,
    COPY_ACCEPTED,
    COPY_COUNT
};

struct rig_memory {
    struct device *device;
    struct block image, work;
    uint64_t resident_id; /* the sample whose bulky inputs are on the device */
    uint64_t accepted_id; /* the sample of which COPY_ACCEPTED holds a right result */
    char *garbage;
    char *copies[COPY_COUNT];
    size_t copy_sizes[COPY_COUNT];
};

void memory_open(struct rig_memory *memory, struct device *device);
void memory_close(struct rig_memory *memory);

/* Returns whether anything moved, which makes plans stale. */
bool memory_make_room(struct rig_memory *memory, const struct sample *sample, uint64_t scratch_size);
uint64_t memory_cursors(const struct rig_memory *memory);
uint64_t memory_scratch(const struct rig_memory *memory);

/* Writes the image, and garbage to the cursors and scratch. */
bool memory_upload(struct rig_memory *memory, const struct sample *sample, uint64_t scratch_size,
                   struct error *error);
/* Reads the image, less its bulky inputs. */
bool memory_download(struct rig_memory *memory, const struct sample *sample, char *result,
                     struct error *error);
bool memory_check_guards(struct rig_memory *memory, uint64_t scratch_size, struct error *error);

/* Room for a result of the sample, with any content. */
char *memory_copy(struct rig_memory *memory, enum copy which, const struct sample *sample);

/* Whether `result` passes `judge` and has its guards intact. Kernels that sum in the same order give the same
 * bytes, so one that equals the last to pass is not judged again. */
bool memory_judge(struct rig_memory *memory, const struct sample *sample, const char *result,
                  bool (*judge)(const struct sample *sample, const char *result, struct error *error),
                  struct error *error);

#endif
