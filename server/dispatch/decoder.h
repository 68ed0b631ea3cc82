/* Turns a job's msgpack map into a call. Thread-safe. */
#ifndef KILN_SERVER_DISPATCH_DECODER_H
#define KILN_SERVER_DISPATCH_DECODER_H

#include "kernels/ops/call.h"
#include "protocol/message.h"
#include "server/memory/buffer.h"

/* Checks the view of the operand at `index` of the op against its buffer, and gives it an address. */
typedef bool view_resolver(void *context, int index, const kiln_tensor *view, struct tensor *tensor,
                           struct error *error);

/* Decodes a ring entry's body. The second also runs call_check. */
bool decode_call(const void *body, size_t size, view_resolver *resolve, void *context, struct call *call,
                 struct error *error);
bool decode_job(const void *body, size_t size, view_resolver *resolve, void *context, struct call *call,
                struct error *error);

/* Decodes only what call_infer needs: no buffer is looked up, and outputs that are not in place are left out.
 * KILN_ROWS stands for `rows`. */
bool decode_shapes(const msgpack_object *job, int64_t rows, struct call *call, struct error *error);

#endif
