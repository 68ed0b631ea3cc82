/* Any bytes as the body of a ring entry, through the decoder and call_check. An accepted job touches no
 * memory that is not its own, and can be lowered. */
#include "kernels/ops/family.h"
#include "server/dispatch/decoder.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/seeds.h"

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

static void check(const uint8_t *data, size_t size) {
    struct call call;
    struct error error = {0};
    uint64_t buffers[OP_MAX_OPERANDS] = {0};
    bool accepted = decode_job(data, size, resolve, buffers, &call, &error);
    if (accepted)
        check_accepted(&call, buffers);
    require(accepted || error.status != KILN_OUT_OF_MEMORY, "msgpack-c decodes whatever passes the check");
    fuzz_count(accepted, &error);
}

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    struct writer writer;
    writer_init(&writer, input, FUZZ_INPUT_BYTES);
    put_job_seed(&writer, NULL, number, distortions, 0);
    return writer.size;
}

const struct fuzz_target job_target = {"job",
                                       check,
                                       seed,
                                       JOB_SEEDS,
                                       .rounds = 30000,
                                       .must_occur = {KILN_UNKNOWN_OP, KILN_BAD_OPERAND, KILN_BAD_PARAMETER,
                                                      KILN_BAD_SHAPE, KILN_BAD_DTYPE, KILN_BAD_HANDLE,
                                                      KILN_OUT_OF_BOUNDS, KILN_MISALIGNED, KILN_OVERLAP,
                                                      KILN_READ_ONLY, KILN_BAD_MESSAGE}};
