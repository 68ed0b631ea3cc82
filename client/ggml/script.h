/* The kiln ops of one graph, before they are a program. Here they can still be moved, dropped and compared.
 */
#ifndef KILN_GGML_SCRIPT_H
#define KILN_GGML_SCRIPT_H

#include "client/ggml/list.h"
#include "client/ggml/lower.h"
#include "client/ggml/session.h"

/* A view's `buffer` is a kiln buffer's id, perhaps with the first mark, or an area's index with the second.
 */
#define SCRIPT_WEIGHTS (1ULL << 61)
#define SCRIPT_AREA (1ULL << 62)

/* A program has up to two buffers of its own, which the host fills before each run. */
enum site {
    SITE_ANNEX, /* shared */
    SITE_DEPOT, /* on the device */
    SITE_TEMPORARY,
    SITE_BUFFERS = SITE_TEMPORARY
};

struct area {
    kiln_dtype dtype;
    int64_t count, width; /* of its elements, and of a row of them */
    enum site site;
    bool is_read, has_rows;
    int64_t place; /* once finished: a temporary's number, an offset in its buffer, or -1 if it is unused */
};

struct script_op {
    const char *name; /* NULL once dropped */
    size_t first_operand, operand_count, first_param, param_count;
};

struct script {
    int64_t tokens; /* what KILN_ROWS stands for, or 0 */
    ARRAY_OF(struct script_op) ops;
    ARRAY_OF(struct operand) operands;
    ARRAY_OF(kiln_param) params;
    ARRAY_OF(struct area) areas;
    bool lacks_memory;

    /* Once finished. Scripts with equal words make the same program. */
    ARRAY_OF(uint64_t) words;
    size_t live_ops, temporaries, sizes[SITE_BUFFERS];
};

kiln_tensor script_area(struct script *script, enum site site, kiln_dtype dtype, uint32_t rank,
                        const int64_t *shape);
void script_add(struct script *script, const char *op, const struct operand *operands,
                const kiln_param *params);

/* For the ops from `first` up to `end`: whether none after them depends on their order, and changing that
 * order. */
bool script_can_wait(const struct script *script, size_t first, size_t end);
void script_postpone(struct script *script, size_t first, size_t end);
void script_drop(struct script *script, size_t first, size_t end);

/* Drops the ops whose results nothing reads, marks the rows, and lays out the buffers. */
bool script_finish(struct script *script, struct error *error);

/* Where a view of the annex or the depot lies in it, or -1 if no op reads it. */
int64_t script_offset(const struct script *script, const kiln_tensor *view);

/* Adds a finished script's temporaries and ops to the recording. */
bool script_record(const struct script *script, kiln_program *program, kiln_buffer *const *buffers,
                   struct error *error);

void script_clear(struct script *script);

#endif
