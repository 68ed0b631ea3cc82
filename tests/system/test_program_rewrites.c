/* Fusion and the zeroing of temporaries happen where they should, and never change a result. */
#include "kernels/core/random.h"
#include "tests/system/script.h"

static kiln_tensor rows_in(const struct script *s, int area) {
    return in_data(s, area, s->rows, WIDTH);
}

static kiln_tensor new_rows(const struct script *s) {
    return temporary(s, s->rows, WIDTH);
}

static kiln_tensor product_of(const struct script *s, kiln_tensor x) {
    kiln_tensor out = new_rows(s);
    issue_linear(s, x, out);
    return out;
}

static kiln_tensor unary(const struct script *s, const char *op, kiln_tensor x, kiln_tensor out) {
    issue(s, op, "", {"x", &x}, {"out", &out});
    return out;
}

static kiln_tensor binary(const struct script *s, const char *op, kiln_tensor a, kiln_tensor b,
                          kiln_tensor out) {
    issue(s, op, "", {"a", &a}, {"b", &b}, {"out", &out});
    return out;
}

static void llama_block(const struct script *s) {
    kiln_tensor stream = binary(s, "add", rows_in(s, 0), product_of(s, rows_in(s, 1)), new_rows(s));
    kiln_tensor normal = unary(s, "rms_norm", stream, new_rows(s)), both = temporary(s, s->rows, 2L * WIDTH);
    issue_linear(s, normal, both);
    kiln_tensor gate = unary(s, "silu", columns_of(both, 0, WIDTH, 1), new_rows(s));
    kiln_tensor hidden = binary(s, "mul", columns_of(both, WIDTH, WIDTH, 1), gate, gate);
    binary(s, "add", stream, product_of(s, hidden), rows_in(s, 2));
}

static kiln_tensor wide_product(const struct script *s, const char *params) {
    kiln_tensor x = rows_in(s, 0), w = in_weights(s, 0, 2L * WIDTH, WIDTH);
    kiln_tensor both = temporary(s, s->rows, 2L * WIDTH);
    issue(s, "linear", params, {"x", &x}, {"w", &w}, {"out", &both});
    return both;
}

static void gate_columns(const struct script *s, kiln_tensor both, int gate_start, int up_start, int step,
                         int area) {
    kiln_tensor gate = columns_of(both, gate_start, WIDTH, step),
                up = columns_of(both, up_start, WIDTH, step);
    kiln_tensor out = rows_in(s, area);
    issue(s, "gated_act", "act=gelu", {"gate", &gate}, {"up", &up}, {"out", &out});
}

static void halves_of_a_product(const struct script *s) {
    gate_columns(s, wide_product(s, ""), 0, WIDTH, 1, 1);
}

static void halves_that_do_not_match(const struct script *s) {
    gate_columns(s, wide_product(s, ""), WIDTH, 0, 1, 1);
    gate_columns(s, wide_product(s, ""), 0, WIDTH - 1, 1, 2);
    gate_columns(s, wide_product(s, ""), 0, 1, 2, 3);
}

static void half_read_again(const struct script *s) {
    kiln_tensor both = wide_product(s, "");
    gate_columns(s, both, 0, WIDTH, 1, 1);
    unary(s, "copy", columns_of(both, WIDTH, WIDTH, 1), rows_in(s, 2));
}

static void halves_after_an_activation(const struct script *s) {
    gate_columns(s, wide_product(s, "act=relu"), 0, WIDTH, 1, 1);
}

static void bert_block(const struct script *s) {
    kiln_tensor bias = in_weights(s, 3, 1, WIDTH), stream = unary(s, "copy", rows_in(s, 0), new_rows(s));
    kiln_tensor hidden = binary(s, "add", bias, product_of(s, stream), new_rows(s));
    hidden = product_of(s, unary(s, "gelu", hidden, hidden));
    binary(s, "add", stream, binary(s, "add", hidden, bias, hidden), stream);
    unary(s, "layer_norm", stream, rows_in(s, 1));
}

static void quantized_layer(const struct script *s) {
    kiln_tensor x = rows_in(s, 0), codes = in_weights(s, 0, WIDTH, WIDTH), product = new_rows(s);
    codes.dtype = KILN_I8;
    issue(s, "gemm_quant", "", {"a", &x}, {"b", &codes}, {"out", &product});
    kiln_tensor active =
        unary(s, "relu", binary(s, "add", product, in_weights(s, 1, 1, WIDTH), product), product);
    binary(s, "add", x, active, rows_in(s, 1));
}

static void intermediate_read_again(const struct script *s) {
    kiln_tensor product = product_of(s, rows_in(s, 0));
    unary(s, "relu", product, rows_in(s, 1));
    unary(s, "copy", columns_of(product, 3, 2, 1), in_data(s, 2, s->rows, 2));
}

static void intermediate_in_a_buffer(const struct script *s) {
    issue_linear(s, rows_in(s, 0), rows_in(s, 1));
    unary(s, "relu", rows_in(s, 1), rows_in(s, 2));
}

static void input_overwritten_between(const struct script *s) {
    kiln_tensor product = product_of(s, rows_in(s, 0));
    unary(s, "neg", rows_in(s, 0), rows_in(s, 0));
    unary(s, "relu", product, rows_in(s, 1));
}

static void output_over_the_input(const struct script *s) {
    unary(s, "relu", product_of(s, rows_in(s, 0)), rows_in(s, 0));
}

static void scaled_add_and_late_bias(const struct script *s) {
    kiln_tensor product = product_of(s, rows_in(s, 0)), x = rows_in(s, 0), out = rows_in(s, 1);
    issue(s, "add", "alpha=2", {"a", &x}, {"b", &product}, {"out", &out});
    kiln_tensor w = in_weights(s, 0, WIDTH, WIDTH), active = new_rows(s);
    issue(s, "linear", "act=relu", {"x", &x}, {"w", &w}, {"out", &active});
    binary(s, "add", active, in_weights(s, 1, 1, WIDTH), rows_in(s, 2));
}

static void never_written(const struct script *s) {
    unary(s, "copy", new_rows(s), rows_in(s, 0));
}

static void filled_by_the_client(const struct script *s) {
    kiln_tensor threes = new_rows(s), gaps = columns_of(rows_in(s, 1), 0, 5, 2);
    issue(s, "fill", "value=3", {"out", &threes});
    issue(s, "fill", "value=4", {"out", &gaps});
    unary(s, "copy", threes, rows_in(s, 0));
}

/* The pieces have as many elements as the whole, but leave a gap. */
static void overlapping_pieces(const struct script *s) {
    kiln_tensor whole = new_rows(s), half = in_data(s, 0, s->rows, WIDTH / 2);
    unary(s, "copy", half, columns_of(whole, 0, WIDTH / 2, 1));
    unary(s, "copy", half, columns_of(whole, WIDTH / 2 - 1, WIDTH / 2, 1));
    unary(s, "copy", whole, rows_in(s, 1));
}

static void written_by_rows_and_read_whole(const struct script *s) {
    kiln_tensor whole = temporary(s, SCRIPT_MAX_ROWS, WIDTH), some = whole;
    some.shape[0] = s->rows;
    unary(s, "copy", rows_in(s, 0), some);
    unary(s, "copy", whole, in_data(s, 1, SCRIPT_MAX_ROWS, WIDTH));
}

static void read_past_the_rows(const struct script *s) {
    kiln_tensor some = unary(s, "copy", rows_in(s, 0), new_rows(s)), whole = some;
    whole.shape[0] = SCRIPT_MAX_ROWS;
    unary(s, "copy", whole, in_data(s, 1, SCRIPT_MAX_ROWS, WIDTH));
}

static void each_piece_read_as_written(const struct script *s) {
    kiln_tensor piece = columns_of(new_rows(s), 2, 5, 3);
    unary(s, "copy", unary(s, "copy", in_data(s, 0, s->rows, 5), piece), in_data(s, 1, s->rows, 5));
}

static const struct scenario SCENARIOS[] = {
    {llama_block, "{'gated_linear': 1, 'gemm': 1, 'linear': 1, 'rms_norm': 1}"},
    {halves_of_a_product, "{'gated_linear': 1}"},
    {halves_that_do_not_match, "{'gated_act': 3, 'linear': 3}"},
    {half_read_again, "{'copy': 1, 'gated_act': 1, 'linear': 1}"},
    {halves_after_an_activation, "{'gated_act': 1, 'linear': 1}"},
    {bert_block, "{'copy': 1, 'layer_norm': 1, 'linear': 2}"},
    {quantized_layer, "{'add': 1, 'gemm_quant': 1}"},
    {intermediate_read_again, "{'copy': 1, 'linear': 1, 'relu': 1}"},
    {intermediate_in_a_buffer, "{'linear': 1, 'relu': 1}"},
    {input_overwritten_between, "{'linear': 1, 'neg': 1, 'relu': 1}"},
    {output_over_the_input, "{'linear': 1, 'relu': 1}"},
    {scaled_add_and_late_bias, "{'add': 2, 'linear': 2}"},
    {never_written, "{'copy': 1, 'fill': 1}"},
    {filled_by_the_client, "{'copy': 1, 'fill': 2}"},
    {overlapping_pieces, "{'copy': 3, 'fill': 1}"},
    {written_by_rows_and_read_whole, "{'copy': 2, 'fill': 1}"},
    {read_past_the_rows, "{'copy': 2, 'fill': 1}"},
    {each_piece_read_as_written, "{'copy': 2}"},
};

START_TEST(rewrites_are_as_listed) {
    check_scenario(&SCENARIOS[_i]);
}
END_TEST

/* Random ops on a few tensors, which are overwritten and read again in every order. */
enum {
    TENSORS = 6,
    RANDOM_OPS = 40,
    EXACT_UP_TO = 1 << 24
};

static uint64_t seed;

struct pool {
    kiln_tensor tensors[TENSORS];
    double most[TENSORS]; /* bounds on their integers, so that any order of arithmetic is exact */
};

static void issue_random(const struct script *s, struct pool *pool, int64_t kind, int a, int b, int out) {
    const kiln_tensor *tensors = pool->tensors;
    double x = pool->most[a], y = pool->most[b];
    const double results[] = {2 * WIDTH * x, 2 * WIDTH * x, x, x + y, x + y, x * y, x + 2, 2};
    if (results[kind] > EXACT_UP_TO || (kind < 2 && a == out))
        kind = 7;
    pool->most[out] = results[kind];
    if (kind < 2)
        issue_linear(s, tensors[a], tensors[out]);
    else if (kind == 2)
        unary(s, "relu", tensors[a], tensors[out]);
    else if (kind < 6)
        binary(s, kind == 5 ? "mul" : "add", tensors[a], tensors[b], tensors[out]);
    else if (kind == 6)
        binary(s, "add", in_weights(s, 0, 1, WIDTH), tensors[a], tensors[out]);
    else
        unary(s, "copy", rows_in(s, 0), tensors[out]);
}

static void random_ops(const struct script *s) {
    uint64_t state = seed;
    struct pool pool = {.most = {2, 2}};
    for (int i = 0; i < TENSORS; i++)
        pool.tensors[i] = i < 2 ? rows_in(s, 1 + i) : new_rows(s);
    int latest = 0;
    for (int i = 0; i < RANDOM_OPS; i++) {
        int a = random_bits(&state) % 3 ? latest : (int)(random_bits(&state) % TENSORS);
        int b = (int)(random_bits(&state) % TENSORS);
        latest = (int)(random_bits(&state) % TENSORS);
        issue_random(s, &pool, random_between(&state, 0, 7), a, b, latest);
        kiln_tensor record = rows_in(s, 3);
        record.offset += (uint64_t)i * sizeof(float[SCRIPT_MAX_ROWS][WIDTH]);
        if (random_bits(&state) % 3 == 0 || i == RANDOM_OPS - 1)
            unary(s, "rms_norm", pool.tensors[random_bits(&state) % 2 ? latest : b], record);
    }
}

START_TEST(random_programs_equal_their_ops) {
    seed = (uint64_t)_i;
    check_scenario(&(struct scenario){random_ops, NULL});
}
END_TEST

TCase *program_rewrite_tests(void) {
    TCase *tests = tcase_create("program rewrites");
    tcase_add_loop_test(tests, rewrites_are_as_listed, 0, sizeof SCENARIOS / sizeof *SCENARIOS);
    tcase_add_loop_test(tests, random_programs_equal_their_ops, 1, 9);
    return tests;
}
