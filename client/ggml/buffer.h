/* ggml's buffers. Allocating one only reserves addresses, since its use is known later:
 *
 *   weights          a kiln buffer for each tensor: see weights.h
 *   a graph's nodes  a shared buffer, of which only the inputs and outputs are ever touched
 *   anything else    a device buffer
 *
 * ggml gives writes no way to fail. A buffer that one has failed on is broken, and until it is freed nothing
 * can be allocated or computed. */
#ifndef KILN_GGML_BUFFER_H
#define KILN_GGML_BUFFER_H

#include "client/ggml/weights.h"

/* These two take the lock. */
struct gg_buffer *buffer_allocate(struct gg_buffer_type *type, size_t size);
bool buffers_usable(void); /* reports why not */

/* Fails if a buffer is broken. */
bool buffers_check(struct error *error);

/* For a tensor that is no view. */
bool buffer_find(const struct gg_tensor *tensor, bool for_writing, struct home *home, struct error *error);

enum gg_usage buffer_usage(const struct gg_tensor *tensor);

#endif
