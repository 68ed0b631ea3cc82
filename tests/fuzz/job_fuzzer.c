#include "tests/fuzz/job_fuzzer.h"

#include "kernels/ops/family.h"
#include "server/dispatch/decoder.h"

#define BUFFER_SPACING (UINT64_C(1) << 32)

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
        require_inside(tensor, buffers[i] * BUFFER_SPACING, FUZZ_BUFFER_BYTES);
        require(!call->op->operands[i].is_output || !tensor->is_weights || tensor_elements(tensor) == 0,
                "weights are never written");
    }
    require(call->op->cost(call).flops >= 0, "a job has a cost");
    struct plan plan = {0};
    struct error error;
    require(call->op->lower(call, &(struct planner){.solve = solve, .plan = &plan}, &error),
            "an accepted job can be lowered");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct call call;
    struct error error = {0};
    uint64_t buffers[OP_MAX_OPERANDS] = {0};
    bool accepted = decode_job(data, size, resolve, buffers, &call, &error);
    if (accepted)
        check_accepted(&call, buffers);
    fuzz_count(accepted, &error);
    return 0;
}
