/* The tensors of a ggml buffer of weights. Each becomes a kiln buffer when its bytes arrive, so the daemon
 * can store it once for all processes. Matrices that multiply the same activations share one, end to end, so
 * that one product serves them all. */
#ifndef KILN_GGML_WEIGHTS_H
#define KILN_GGML_WEIGHTS_H

#include "client/ggml/abi.h"
#include "client/ggml/list.h"
#include "client/ggml/session.h"

struct weight;

struct weights {
    ARRAY_OF(struct weight) tensors; /* by rising offset */
    size_t end;                      /* of the last */
    bool is_irregular; /* some overlap or came out of order, so they cannot be bound one by one */
};

/* Where bytes of a ggml buffer lie. */
struct home {
    kiln_buffer *buffer;
    size_t offset;
    char *host; /* the same bytes in this process, or NULL */
    bool is_weights;
};

/* Offsets count from the start of the ggml buffer, and a range lies within one tensor. */
void weights_note(struct weights *weights, const struct gg_tensor *tensor, size_t offset, size_t size);
bool weights_write(struct weights *weights, size_t offset, const void *data, size_t size,
                   struct error *error);
bool weights_read(struct weights *weights, size_t offset, void *data, size_t size, struct error *error);

/* For any range. */
bool weights_fill(struct weights *weights, size_t offset, uint8_t value, size_t size, struct error *error);

/* A tensor that a graph writes moves to a buffer of this process's own. */
bool weights_find(struct weights *weights, size_t offset, size_t size, bool for_writing, struct home *home,
                  struct error *error);

void weights_clear(struct weights *weights);

/* Rises whenever a tensor leaves the buffer that weights_find gave. */
uint64_t weights_generation(void);

#endif
