/* The data are small integers, so that all results but attention's are exact in any order of summation. */
#include <math.h>

#include "tests/chaos/task.h"

enum {
    N = 48,
    K = 128,
    MOST_ROWS = 12,
    EXPERTS = 4,
    MODELS = 2, /* few, so that actors often hold equal weights and merge */
    PAGE = 16,
    PAGES = 6,
    HEAD = 64
};

static enum kind any_place(struct task *task) {
    return pick(task->actor, 0, 1) ? SHARED : DEVICE;
}

static struct task_operand *filled_from(uint64_t seed, struct task_operand *operand) {
    for (size_t i = 0; i < operand->count; i++)
        operand->values[i] = (double)random_between(&seed, -2, 2);
    return operand;
}

static struct task_operand *filled(struct task *task, struct task_operand *operand) {
    return filled_from(operand->buffer ? random_bits(&task->actor->random)
                                       : (uint64_t)pick(task->actor, 1, MODELS),
                       operand);
}

static void multiply_row(const double *x, const double *w, double *out) {
    for (int n = 0; n < N; n++)
        for (int k = 0; k < K; k++)
            out[n] += x[k] * w[n * K + k];
}

static void linear_in(struct task *task, kiln_dtype dtype, kiln_dtype out_dtype) {
    int rows = pick(task->actor, 0, 7) ? pick(task->actor, 1, MOST_ROWS) : 70;
    enum kind place = pick(task->actor, 0, 3) ? WEIGHTS : any_place(task);
    const double *x = filled(task, task_operand(task, "x", any_place(task), dtype, rows, K))->values,
                 *w = filled(task, task_operand(task, "w", place, dtype, N, K))->values;
    double *out = task_operand(task, "out", any_place(task), out_dtype, rows, N)->values;
    task->op = "linear";
    for (ptrdiff_t row = 0; row < rows; row++)
        multiply_row(x + row * K, w, out + row * N);
}

static void build_linear(struct task *task) {
    static const kiln_dtype DTYPES[] = {KILN_BF16, KILN_F16, KILN_F32};
    linear_in(task, pick_from(task->actor, DTYPES), KILN_F32);
}

static void build_f64(struct task *task) {
    linear_in(task, KILN_F64, KILN_F64);
}

/* Long enough to be made to yield, or to outlive its process: every row of a and of b is the same one. */
static void build_long_product(struct task *task) {
    const int64_t side = testing_cpu() ? 96 : 256, depth = testing_cpu() ? 2048 : 65536;
    struct task_operand *x = filled(task, task_operand(task, "x", DEVICE, KILN_BF16, 1, depth)),
                        *w = filled(task, task_operand(task, "w", DEVICE, KILN_BF16, 1, depth)),
                        *out = task_operand(task, "out", any_place(task), KILN_F32, side, side);
    double sum = 0;
    task->op = "linear";
    x->view.shape[0] = w->view.shape[0] = side;
    x->view.strides[0] = w->view.strides[0] = 0;
    for (int64_t k = 0; k < depth; k++)
        sum += x->values[k] * w->values[k];
    for (size_t i = 0; i < out->count; i++)
        out->values[i] = sum;
}

static void build_quantized(struct task *task) {
    static const kiln_dtype CODES[] = {KILN_I8, KILN_I4, KILN_E4M3};
    static const int64_t BLOCK[] = {1, K};
    int rows = pick(task->actor, 1, MOST_ROWS);
    kiln_dtype codes = pick_from(task->actor, CODES);
    const double *a = filled(task, task_operand(task, "a", any_place(task), KILN_BF16, rows, K))->values,
                 *b = filled(task, task_operand(task, "b", WEIGHTS, codes, N, K))->values;
    double *scale = task_operand(task, "b_scale", WEIGHTS, KILN_F32, N, 1)->values,
           *out = task_operand(task, "out", any_place(task), KILN_F32, rows, N)->values;
    task->op = "gemm_quant";
    task->param = (kiln_param){"b_block", KILN_VALUE_INTS, COUNT(BLOCK), {.ints = BLOCK}};
    for (ptrdiff_t row = 0; row < rows; row++)
        multiply_row(a + row * K, b, out + row * N);
    for (int n = 0; n < N; n++)
        scale[n] = 1 << n % 3;
    for (int i = 0; i < rows * N; i++)
        out[i] *= scale[i % N];
}

static void build_experts(struct task *task) {
    int rows = pick(task->actor, 1, MOST_ROWS);
    const double *a = filled(task, task_operand(task, "a", any_place(task), KILN_BF16, rows, 1, K))->values,
                 *b = filled(task, task_operand(task, "b", WEIGHTS, KILN_BF16, EXPERTS, N, K))->values;
    double *ids = task_operand(task, "ids", SHARED, KILN_I32, rows, 2)->values,
           *out = task_operand(task, "out", any_place(task), KILN_F32, rows, 2, N)->values;
    task->op = "expert_gemm";
    for (ptrdiff_t i = 0; i < (ptrdiff_t)rows * 2; i++) {
        ids[i] = pick(task->actor, 0, EXPERTS - 1);
        multiply_row(a + i / 2 * K, b + (ptrdiff_t)ids[i] * N * K, out + i * N);
    }
}

static void build_groups(struct task *task) {
    int rows = pick(task->actor, 1, MOST_ROWS);
    const double *a = filled(task, task_operand(task, "a", any_place(task), KILN_F16, rows, K))->values,
                 *b = filled(task, task_operand(task, "b", WEIGHTS, KILN_F16, EXPERTS, N, K))->values;
    double *offsets = task_operand(task, "offsets", SHARED, KILN_I32, EXPERTS + 1)->values,
           *out = task_operand(task, "out", any_place(task), KILN_F32, rows, N)->values;
    task->op = "grouped_gemm";
    for (ptrdiff_t group = 0, row = 0; group < EXPERTS; group++) {
        int end = group == EXPERTS - 1 ? rows : pick(task->actor, (int)row, rows);
        for (offsets[group + 1] = end; row < end; row++)
            multiply_row(a + row * K, b + group * N * K, out + row * N);
    }
}

static void build_embedding(struct task *task) {
    int rows = pick(task->actor, 1, MOST_ROWS);
    enum kind place = pick(task->actor, 0, 1) ? WEIGHTS : DEVICE;
    const double *table = filled(task, task_operand(task, "weight", place, KILN_F32, N, K))->values;
    double *ids = task_operand(task, "ids", SHARED, KILN_I32, rows)->values,
           *out = task_operand(task, "out", any_place(task), KILN_F32, rows, K)->values;
    task->op = "embedding";
    for (ptrdiff_t row = 0; row < rows; row++) {
        ids[row] = pick(task->actor, 0, N - 1);
        memcpy(out + row * K, table + (ptrdiff_t)ids[row] * K, K * sizeof *out);
    }
}

/* The pages lie in reverse order. */
static int slot_of(int token) {
    return (PAGES - 1 - token / PAGE) * PAGE + token % PAGE;
}

static void attend(const double *q, const double *k, const double *v, int length, double *out) {
    double total = 0;
    for (int token = 0; token < length; token++) {
        double score = 0;
        for (int i = 0; i < HEAD; i++)
            score += q[i] * k[slot_of(token) * HEAD + i];
        double weight = exp(score / sqrt(HEAD));
        total += weight;
        for (int i = 0; i < HEAD; i++)
            out[i] += weight * v[slot_of(token) * HEAD + i];
    }
    for (int i = 0; i < HEAD; i++)
        out[i] /= total;
}

/* Slots past the sequence's end hold marks. */
static void build_attention(struct task *task) {
    int length = pick(task->actor, 1, PAGES * PAGE);
    enum kind place = any_place(task);
    double *q = filled(task, task_operand(task, "q", any_place(task), KILN_BF16, 1, 1, HEAD))->values,
           *k = filled(task, task_operand(task, "k_cache", place, KILN_BF16, PAGES, PAGE, 1, HEAD))->values,
           *v = filled(task, task_operand(task, "v_cache", place, KILN_BF16, PAGES, PAGE, 1, HEAD))->values,
           *table = task_operand(task, "block_table", SHARED, KILN_I32, 1, PAGES)->values;
    task_operand(task, "q_offsets", SHARED, KILN_I32, 2)->values[1] = 1;
    task_operand(task, "kv_lens", SHARED, KILN_I32, 1)->values[0] = length;
    for (int page = 0; page < PAGES; page++)
        table[page] = PAGES - 1 - page;
    for (int i = length * HEAD; i < PAGES * PAGE * HEAD; i++)
        k[slot_of(i / HEAD) * HEAD + i % HEAD] = v[slot_of(i / HEAD) * HEAD + i % HEAD] =
            mark_of(task->actor);
    task->op = "paged_attention";
    task->tolerance = 0.03;
    attend(q, k, v, length, task_operand(task, "out", any_place(task), KILN_F32, 1, 1, HEAD)->values);
}

static kiln_tensor by_rows(const struct task_operand *operand) {
    kiln_tensor view = operand->view;
    view.shape[0] = KILN_ROWS;
    return view;
}

/* Each row of out is relu(x w^T), then a row of marks that has passed through a temporary, then a part of
 * that temporary which nothing writes. So marks lie in the stages that the other actors' runs use next. */
static void record_relay(struct task *task, kiln_tensor x, kiln_tensor w, kiln_tensor marks) {
    struct script script = {.client = task->client, .program = task->program};
    kiln_tensor all = temporary(&script, KILN_ROWS, 3 * (int64_t)N),
                hidden = temporary(&script, KILN_ROWS, N), first = columns_of(all, 0, N, 1),
                second = columns_of(all, N, N, 1), out = by_rows(task->out);
    issue(&script, "linear", "", {"x", &x}, {"w", &w}, {"out", &hidden});
    issue(&script, "relu", "", {"x", &hidden}, {"out", &first});
    issue(&script, "copy", "", {"x", &marks}, {"out", &second});
    issue(&script, "copy", "", {"x", &all}, {"out", &out});
    assert_ok(kiln_program_finish(task->program));
}

static void build_program(struct task *task) {
    int rows = pick(task->actor, 1, MOST_ROWS);
    struct task_operand *x = filled(task, task_operand(task, "x", SHARED, KILN_F32, rows, K)),
                        *w = filled(task, task_operand(task, "w", WEIGHTS, KILN_F32, N, K)),
                        *marks = task_operand(task, "marks", any_place(task), KILN_F32, rows, N),
                        *out = task_operand(task, "out", any_place(task), KILN_F32, rows, 3 * (int64_t)N);
    task->op = "the program";
    task->rows = rows;
    for (ptrdiff_t row = 0; row < rows; row++) {
        double *result = out->values + row * 3 * N;
        multiply_row(x->values + row * K, w->values, result);
        for (int n = 0; n < N; n++) {
            result[n] = fmax(result[n], 0);
            result[N + n] = marks->values[row * N + n] = mark_of(task->actor);
        }
    }
    task_store(task, w);
    assert_ok(kiln_program_create(
        task->client, &(kiln_program_options){sizeof(kiln_program_options), 0, rows}, &task->program));
    record_relay(task, by_rows(x), w->view, by_rows(marks));
}

const struct task_kind TASK_KINDS[] = {
    {build_linear, false},    {build_f64, false},      {build_long_product, false},
    {build_quantized, false}, {build_program, false},  {build_experts, true},
    {build_groups, true},     {build_embedding, true}, {build_attention, true},
};
const int TASK_KIND_COUNT = COUNT(TASK_KINDS);
