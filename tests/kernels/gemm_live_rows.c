/* gemm_problem.live_rows, which no op sets. These calls are of a copy of gemm whose operand c, unread as beta
 * is 0, holds the count. */
#include <math.h>
#include <string.h>

#include "kernels/ops/family.h"
#include "kernels/ops/gemm_problem.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/suite.h"

struct amender {
    struct planner planner;
    struct planner *next;
    uint64_t live_rows;
};

static const struct tensor *count_of(const struct call *call) {
    return &call->operands[op_operand_index(call->op, "c")];
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    const struct amender *amender = (const struct amender *)planner;
    struct gemm_problem amended = *(const struct gemm_problem *)problem;
    amended.live_rows = amender->live_rows;
    return amender->next->solve(amender->next, family, &amended, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct amender amender = {{.solve = solve, .plan = planner->plan}, planner, count_of(call)->address};
    return gemm_op.lower(call, &amender.planner, error);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    if (!gemm_op.reference(call, outputs, error))
        return false;
    int32_t live_rows;
    memcpy(&live_rows, host_element(count_of(call), 0), sizeof live_rows);
    int index = op_operand_index(call->op, "out");
    const struct tensor *out = &call->operands[index];
    for (int64_t i = 0; i < tensor_elements(out); i++)
        if (i / out->shape[out->rank - 1] % out->shape[out->rank - 2] >= live_rows)
            outputs[index].bounds[i] = INFINITY;
    return true;
}

static void put_count(struct sample *sample) {
    struct tensor count = sample_operand(sample, "c", sample->image),
                  a = sample_operand(sample, "a", sample->image);
    int32_t live_rows = (int32_t)sample->detail;
    memcpy(host_element(&count, 0), &live_rows, sizeof live_rows);
    for (int64_t i = 0; i < tensor_elements(&a); i++)
        if (i / a.shape[a.rank - 1] % a.shape[a.rank - 2] >= live_rows)
            host_store(&a, element_offset(&a, i), NAN);
}

void check_gemm_live_rows(struct rig *rig) {
    static const int ROWS[][2] = {{8, 3},   {8, 0},     {16, 16}, {32, 17}, {64, 1},
                                  {64, 33}, {264, 129}, {264, 0}, {136, 5}};
    static struct op live_op;
    live_op = gemm_op;
    live_op.lower = lower;
    live_op.reference = reference;
    int rounds = rig->options.quick ? 1 : 6;
    for (int i = 0; i < rounds * COUNT(ROWS); i++) {
        int round = i / COUNT(ROWS);
        const int *rows = ROWS[i % COUNT(ROWS)];
        struct gemm_case spec = {
            GEMM_DTYPES[(i + round) % 3], GEMM_LAYOUTS[round / 3], rows[0], 136, 264, .bias = ADDEND_ROW,
            .c = ADDEND_SCALAR,           .c_dtype = KILN_F32};
        spec.split_k = i % 4 == 3 ? 2 : 0;
        spec.a_dtype = i % 5 == 4 ? KILN_F32 : spec.dtype;
        spec.a_batch[0] = spec.b_batch[0] = i % 7 == 6 ? 2 : 0;
        struct sample *sample = gemm_sample("live rows", (uint64_t)i, &spec);
        sample->calls[0].op = &live_op;
        sample->edit = put_count;
        sample->detail = rows[1];
        rig_add_case(rig, sample);
    }
}
