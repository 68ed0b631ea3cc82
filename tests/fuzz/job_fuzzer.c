#include "tests/fuzz/job_fuzzer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/family.h"
#include "protocol/dtype.h"
#include "server/dispatch/decoder.h"

#define BUFFER_SPACING (UINT64_C(1) << 32)

size_t fuzz_outcomes[FUZZ_STATUSES];

static void require(bool holds, const char *promise) {
    if (!holds) {
        fprintf(stderr, "broken promise: %s\n", promise);
        abort();
    }
}

static bool resolve(void *context, int index, const kiln_tensor *view, struct tensor *tensor,
                    struct error *error) {
    uint64_t *buffers = context;
    if (view->buffer < 1 || view->buffer > FUZZ_BUFFERS)
        return fail(error, KILN_BAD_HANDLE, "no such buffer");
    buffers[index] = view->buffer;
    if (!tensor_resolve(tensor, view, view->buffer * BUFFER_SPACING, FUZZ_BUFFER_BYTES, error))
        return false;
    tensor->is_weights = view->buffer == FUZZ_BUFFERS;
    return true;
}

/* In arithmetic too wide to overflow, apart from the daemon's own. */
static void check_bounds(const struct tensor *tensor, uint64_t buffer) {
    int bits = dtype_bits(tensor->dtype);
    __int128 low = ((__int128)tensor->address - buffer * BUFFER_SPACING) * 8, high = low + bits;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return;
    for (int axis = 0; axis < tensor->rank; axis++) {
        __int128 reach = (__int128)(tensor->shape[axis] - 1) * tensor->strides[axis] * bits;
        *(reach < 0 ? &low : &high) += reach;
    }
    require(low >= 0 && high <= (__int128)FUZZ_BUFFER_BYTES * 8, "an operand lies inside its buffer");
    require(tensor->address * 8 % (uint64_t)bits == 0, "an operand is aligned");
}

/* Takes any problem, so that only the op's own arithmetic runs. */
static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    (void)planner, (void)error;
    int64_t keys[FAMILY_MAX_KEYS];
    family->key_values(problem, keys);
    return true;
}

static void check_accepted(const struct call *call, const uint64_t *buffers) {
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct tensor *tensor = &call->operands[i];
        if (!tensor_present(tensor))
            continue;
        check_bounds(tensor, buffers[i]);
        require(!call->op->operands[i].is_output || !tensor->is_weights || tensor_elements(tensor) == 0,
                "weights are never written");
    }
    require(call->op->cost(call).flops >= 0, "a job has a cost");
    struct plan plan = {0};
    struct error error;
    require(call->op->lower(call, &(struct planner){solve, &plan}, &error), "an accepted job can be lowered");
}

static void check_refusal(const struct error *error) {
    require(error->status != KILN_OUT_OF_MEMORY, "msgpack-c decodes whatever passes the check");
    require(error->status != KILN_OK && strcmp(status_name(error->status), "unknown") != 0,
            "a refusal is named");
    require(*error->message, "a refusal has a message");
    for (const char *c = error->message; *c; c++)
        require((unsigned char)*c >= ' ', "a message holds no control character");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct call call;
    struct error error = {0};
    uint64_t buffers[OP_MAX_OPERANDS] = {0};
    bool accepted = decode_job(data, size, resolve, buffers, &call, &error);
    if (accepted)
        check_accepted(&call, buffers);
    else
        check_refusal(&error);
    fuzz_outcomes[accepted ? KILN_OK : error.status]++;
    return 0;
}
