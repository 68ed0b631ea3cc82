#include "kernels/core/index_fault.h"

#include <inttypes.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/tensor.h"

static const char *const OPERAND_NAMES[] = {
    [INDEX_BLOCK_TABLE] = "block_table",
    [INDEX_KV_LENS] = "kv_lens",
    [INDEX_Q_OFFSETS] = "q_offsets",
    [INDEX_BLOCK_INDICES] = "block_indices",
    [INDEX_SLOTS] = "slots",
    [INDEX_OFFSETS] = "offsets",
    [INDEX_SIZES] = "sizes",
    [INDEX_IDS] = "ids",
};

static const char *name_of(int32_t operand) {
    bool known = (size_t)operand < sizeof OPERAND_NAMES / sizeof *OPERAND_NAMES && OPERAND_NAMES[operand];
    return known ? OPERAND_NAMES[operand] : "an index";
}

void index_fault_explain(const struct index_fault *fault, struct error *error) {
    if (fault->operand == INDEX_BLAS_STATUS) {
        error_set(error, KILN_DEVICE_ERROR, "the vendor's BLAS refused a call with status %" PRId64,
                  fault->value);
        return;
    }
    struct tensor position = {.rank = (int)clamp(fault->rank, 0, INDEX_MAX_RANK)};
    for (int axis = 0; axis < position.rank; axis++)
        position.shape[axis] = fault->position[axis];
    struct error wanted;
    if (fault->least < fault->most)
        error_set(&wanted, KILN_OK, "must be from %" PRId64 " to %" PRId64, fault->least, fault->most);
    else if (fault->least == fault->most)
        error_set(&wanted, KILN_OK, "must be %" PRId64, fault->least);
    else
        error_set(&wanted, KILN_OK, "there is nothing for it to name");
    error_set(error, KILN_BAD_INDEX, "%s%s is %" PRId64 " but %s", name_of(fault->operand),
              shape_text(&position).text, fault->value, wanted.message);
}
