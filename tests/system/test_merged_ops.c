/* Single products on the same weights merge, and a program that cannot says why. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "kernels/core/random.h"
#include "protocol/half.h"
#include "tests/system/merging.h"

enum {
    DEPTH = 4096,
    COLUMNS = 8
};

static kiln_tensor half_matrix(kiln_client *client, enum kind kind, int64_t rows, float fill, float first,
                               float last) {
    size_t count = (size_t)rows * DEPTH;
    uint16_t *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = f16_from_f32(i % DEPTH == 0 ? first : i % DEPTH == DEPTH - 1 ? last : fill);
    kiln_buffer *buffer = make_buffer(client, kind, values, count * sizeof *values);
    free(values);
    return kiln_matrix(buffer, 0, KILN_F16, rows, DEPTH);
}

/* A sum whose value depends on its order, or else rows of NaN. */
static kiln_buffer *submit_delicate(kiln_client *client, int64_t rows, bool not_a_number) {
    kiln_tensor w = half_matrix(client, WEIGHTS, COLUMNS, 1, 4096, -4096);
    kiln_tensor x = not_a_number ? half_matrix(client, DEVICE, rows, NAN, NAN, NAN)
                                 : half_matrix(client, SHARED, rows, 1, 4096, 4096);
    kiln_buffer *result = make_buffer(client, SHARED, NULL, (size_t)rows * COLUMNS * sizeof(float));
    kiln_tensor out = kiln_matrix(result, 0, KILN_F32, rows, COLUMNS);
    assert_ok(kiln_linear(client, &x, &w, NULL, NULL, &out, &(kiln_job){0}));
    return result;
}

START_TEST(a_result_does_not_depend_on_who_shares_the_batch) {
    kiln_client *lone = connect_to(&daemons[PLAIN]), *clients[MERGING_QUORUM];
    struct merging_counts before = merging_counts(lone);
    const float *alone = kiln_buffer_data(submit_delicate(lone, 1, false));
    assert_ok(kiln_finish(lone));
    assert_passes_since(lone, before, 0, 1);
    ck_assert(isfinite(alone[0]));
    for (int i = 0; i < MERGING_QUORUM; i++)
        clients[i] = connect_to(&daemons[_i]);
    for (int64_t others = 7; others <= 63; others += 56) {
        before = merging_counts(clients[0]);
        const float *neighbour = kiln_buffer_data(submit_delicate(clients[0], others / 2, true));
        const float *merged = kiln_buffer_data(submit_delicate(clients[1], 1, false));
        submit_delicate(clients[2], others - others / 2, true);
        for (int i = 0; i < MERGING_QUORUM; i++)
            assert_ok(kiln_finish(clients[i]));
        assert_passes_since(clients[0], before, 1, MERGING_QUORUM);
        ck_assert_mem_eq(merged, alone, COLUMNS * sizeof(float));
        ck_assert(isnan(neighbour[0]));
    }
    for (int i = 0; i < MERGING_QUORUM; i++)
        kiln_disconnect(clients[i]);
    kiln_disconnect(lone);
}
END_TEST

static void write_gemm(const struct script *script) {
    kiln_tensor a = in_data(script, 0, script->rows, 40), b = in_weights(script, 0, 40, WIDTH);
    kiln_tensor bias = in_weights(script, 1, 1, WIDTH), out = in_data(script, 1, script->rows, 100);
    out.shape[1] = WIDTH;
    a.offset += (uint64_t)(script->rows - 1) * 40 * sizeof(float);
    a.strides[0] = -40;
    issue(script, "gemm", "beta=0.3 act=gelu", {"a", &a}, {"b", &b}, {"bias", &bias}, {"c", &out},
          {"out", &out});
}

static void write_gemm_quant(const struct script *script) {
    kiln_tensor a = in_data(script, 0, script->rows, 64), a_scale = in_data(script, 1, script->rows, 1);
    kiln_tensor b = in_weights(script, 0, WIDTH, 64), b_scale = in_weights(script, 1, WIDTH, 1);
    kiln_tensor out = in_data(script, 2, script->rows, WIDTH);
    a.dtype = b.dtype = KILN_I8;
    issue(script, "gemm_quant", "a_block=1,0 b_block=1,0", {"a", &a}, {"a_scale", &a_scale}, {"b", &b},
          {"b_scale", &b_scale}, {"out", &out});
}

static void write_moe(const struct script *script) {
    kiln_tensor x = in_data(script, 0, script->rows, 16), logits = in_data(script, 1, script->rows, 4);
    kiln_tensor gate_up = kiln_dense(script->weights, 0, KILN_F32, 3, (const int64_t[]){4, 32, 16});
    kiln_tensor down =
        kiln_dense(script->weights, AREA * sizeof(float), KILN_F32, 3, (const int64_t[]){4, 16, 16});
    kiln_tensor out = in_data(script, 2, script->rows, 16);
    issue(script, "moe", "top_k=2", {"x", &x}, {"router_logits", &logits}, {"w_gate_up", &gate_up},
          {"w_down", &down}, {"out", &out});
}

static void write_qkv_projection(const struct script *script) {
    kiln_tensor x = in_data(script, 0, script->rows, 64), w = in_weights(script, 0, 64, WIDTH);
    kiln_tensor all = in_data(script, 1, script->rows, WIDTH);
    kiln_tensor q = columns_of(all, 0, 12, 1), k = columns_of(all, 12, 6, 1), v = columns_of(all, 18, 6, 1);
    issue(script, "qkv_projection", "kv_size=6", {"x", &x}, {"w", &w}, {"q", &q}, {"k", &k}, {"v", &v});
}

static void write_gemm_multi(const struct script *script) {
    kiln_tensor a0 = in_data(script, 0, script->rows, 40), a1 = in_data(script, 1, script->rows, 40);
    kiln_tensor b0 = in_weights(script, 0, 40, WIDTH), d0 = in_weights(script, 1, 1, WIDTH);
    kiln_tensor out = in_data(script, 2, script->rows, WIDTH);
    issue(script, "gemm_multi", "a_op=mul d_ops=add,mul", {"a0", &a0}, {"a1", &a1}, {"b0", &b0}, {"d0", &d0},
          {"d1", &out}, {"out", &out});
}

static void (*const WRITERS[])(const struct script *) = {write_gemm, write_gemm_quant, write_moe,
                                                         write_qkv_projection, write_gemm_multi};
static float results[MERGING_QUORUM][AREAS * AREA];

/* Each member has data and a row count of its own. `data` gets all of it. */
static void run_writer(int daemon, int writer, int member, float *data) {
    struct script script = script_open(connect_to(&daemons[daemon]), member == 1 ? DEVICE : SHARED, 0);
    uint64_t random = (uint64_t)member;
    for (int i = 0; i < AREAS * AREA; i++)
        data[i] = random_value(&random);
    assert_ok(kiln_buffer_write(script.data, 0, data, sizeof *results));
    script.rows = 1 + member * 3;
    WRITERS[writer](&script);
    assert_ok(kiln_buffer_read(script.data, 0, data, sizeof *results));
    kiln_disconnect(script.client);
}

static int chosen_writer;

static void compare_with_alone(const struct kilnd *daemon, int member) {
    static float merged[AREAS * AREA];
    run_writer((int)(daemon - daemons), chosen_writer, member, merged);
    ck_assert_mem_eq(merged, results[member], sizeof merged);
}

/* All of each tenant's data is compared, so the gaps between an output's rows count too. */
START_TEST(products_merge_with_the_bits_that_they_have_alone) {
    kiln_client *observer = connect_to(&daemons[_i]);
    for (chosen_writer = 0; chosen_writer < COUNT(WRITERS); chosen_writer++) {
        struct merging_counts before = merging_counts(observer);
        pid_t members[MERGING_QUORUM];
        for (int i = 0; i < MERGING_QUORUM; i++)
            run_writer(PLAIN, chosen_writer, i, results[i]);
        for (int i = 0; i < MERGING_QUORUM; i++)
            members[i] = spawn(compare_with_alone, &daemons[_i], i);
        for (int i = 0; i < MERGING_QUORUM; i++)
            ck_assert_int_eq(wait_for_exit(members[i]), 0);
        assert_passes_since(observer, before, 1, MERGING_QUORUM);
    }
    kiln_disconnect(observer);
}
END_TEST

enum {
    EXPERTS = 6,
    USED = 2
};

/* Area 0 holds the rows, 1 a number that is added to each row's ids, and 2 the result. */
static void write_routed_layer(const struct script *script) {
    kiln_tensor x = in_data(script, 0, KILN_ROWS, WIDTH), shift = in_data(script, 1, KILN_ROWS, 1);
    kiln_tensor logits = temporary(script, KILN_ROWS, EXPERTS), weights = temporary(script, KILN_ROWS, USED),
                ids = temporary(script, KILN_ROWS, USED), chosen = temporary(script, KILN_ROWS, USED);
    kiln_tensor experts = kiln_dense(script->weights, 0, KILN_F32, 3, (const int64_t[]){EXPERTS, 1, WIDTH});
    kiln_tensor a = kiln_dense(script->data, x.offset, KILN_F32, 3, (const int64_t[]){KILN_ROWS, 1, WIDTH});
    kiln_tensor products = weights, out = in_data(script, 2, KILN_ROWS, USED);
    products.rank = 3;
    products.shape[2] = products.strides[2] = 1;
    ids.dtype = shift.dtype = KILN_I32;
    issue_linear(script, x, logits);
    issue(script, "top_k", "k=2", {"x", &logits}, {"values", &weights}, {"indices", &ids});
    issue(script, "add", "", {"a", &ids}, {"b", &shift}, {"out", &ids});
    issue(script, "gather", "checked=0", {"x", &logits}, {"ids", &ids}, {"out", &chosen});
    issue(script, "expert_gemm", "", {"a", &a}, {"b", &experts}, {"ids", &ids}, {"out", &products});
    issue(script, "mul", "", {"a", &weights}, {"b", &chosen}, {"out", &out});
}

static struct script submit_routed_layer(int daemon, int64_t rows, int32_t shift) {
    struct script script = script_open(connect_to(&daemons[daemon]), SHARED, SCRIPT_MAX_ROWS);
    int32_t *shifts = (int32_t *)kiln_buffer_data(script.data) + AREA;
    for (int i = 0; i < rows; i++)
        shifts[i] = shift;
    write_routed_layer(&script);
    assert_ok(kiln_program_finish(script.program));
    json_t *description = describe(script.program);
    const json_t *apart = json_object_get(description, "ops_by_member");
    ck_assert(json_is_integer(apart) && json_integer_value(apart) == 0);
    json_decref(description);
    assert_ok(kiln_program_run(script.program, rows, NULL, &(kiln_job){0}));
    return script;
}

static const float *routed_result(const struct script *script) {
    assert_ok(kiln_finish(script->client));
    return (const float *)kiln_buffer_data(script->data) + (ptrdiff_t)2 * AREA;
}

START_TEST(ids_in_temporaries_merge_and_bad_ones_spoil_only_their_rows) {
    struct script lone = submit_routed_layer(PLAIN, 1, 0);
    const float *alone = routed_result(&lone);
    ck_assert(isfinite(alone[0]) && alone[0] != 0);
    kiln_client *observer = connect_to(&daemons[_i]);
    struct merging_counts before = merging_counts(observer);
    struct script members[MERGING_QUORUM] = {submit_routed_layer(_i, 3, EXPERTS),
                                             submit_routed_layer(_i, 1, 0),
                                             submit_routed_layer(_i, 2, INT32_MIN)};
    ck_assert_mem_eq(routed_result(&members[1]), alone, USED * sizeof *alone);
    ck_assert(isnan(routed_result(&members[0])[0]) && isnan(routed_result(&members[2])[USED + 1]));
    assert_passes_since(observer, before, 1, MERGING_QUORUM);
    for (int i = 0; i < MERGING_QUORUM; i++)
        kiln_disconnect(members[i].client);
    kiln_disconnect(observer);
    kiln_disconnect(lone.client);
}
END_TEST

enum {
    SIDE = 64,
    QUEUED = 32
};

struct looper {
    kiln_client *client;
    kiln_tensor x, w;
    kiln_buffer *results;
};

static struct looper looper_open(float input) {
    uint16_t values[SIDE * SIDE];
    struct looper looper = {.client = connect_to(&daemons[PLAIN])};
    for (int i = 0; i < COUNT(values); i++)
        values[i] = f16_from_f32(1);
    looper.w =
        kiln_matrix(make_buffer(looper.client, WEIGHTS, values, sizeof values), 0, KILN_F16, SIDE, SIDE);
    for (int i = 0; i < SIDE; i++)
        values[i] = f16_from_f32(input);
    looper.x = kiln_matrix(make_buffer(looper.client, SHARED, values, sizeof values), 0, KILN_F16, 1, SIDE);
    looper.results = make_buffer(looper.client, SHARED, NULL, sizeof(float[QUEUED][SIDE]));
    return looper;
}

static void looper_queue(const struct looper *looper) {
    for (size_t i = 0; i < QUEUED; i++) {
        kiln_tensor out = kiln_matrix(looper->results, i * SIDE * sizeof(float), KILN_F32, 1, SIDE);
        assert_ok(kiln_gemm(looper->client, &looper->x, &looper->w, &out, NULL, &(kiln_job){0}));
    }
}

static void looper_check(const struct looper *looper) {
    float *sums = kiln_buffer_data(looper->results);
    int right = 0;
    assert_ok(kiln_finish(looper->client));
    for (int i = 0; i < QUEUED * SIDE; i++)
        right += sums[i] == 128;
    ck_assert_int_eq(right, (int64_t)QUEUED * SIDE);
    memset(sums, 0, kiln_buffer_size(looper->results));
}

static void queue_until_killed(const struct kilnd *daemon, int index) {
    (void)daemon, (void)index;
    struct looper looper = looper_open(1);
    raise(SIGSTOP);
    looper_queue(&looper);
    raise(SIGKILL);
}

/* The daemon stands still while both queue, so that it finds their jobs ready together. */
START_TEST(killing_one_client_does_not_harm_those_that_share_its_weights) {
    kiln_client *observer = connect_to(&daemons[PLAIN]);
    wait_until_alone(observer);
    pid_t victim = spawn(queue_until_killed, &daemons[PLAIN], 0);
    ck_assert_int_eq(waitpid(victim, NULL, WUNTRACED), victim);
    struct looper survivor = looper_open(2);
    kilnd_pause(&daemons[PLAIN]);
    looper_queue(&survivor);
    kill(victim, SIGCONT);
    int status = wait_for_exit(victim);
    kill(daemons[PLAIN].pid, SIGCONT);
    ck_assert_int_eq(status, 128 + SIGKILL);
    looper_check(&survivor);
    assert_eventually(stat_of(observer, "buffers") == 3);
    looper_queue(&survivor);
    looper_check(&survivor);
    kiln_client *newcomer = connect_to(&daemons[PLAIN]);
    assert_served(newcomer);
    kiln_disconnect(newcomer);
    kiln_disconnect(survivor.client);
    kiln_disconnect(observer);
}
END_TEST

static void write_private_factor(const struct script *script) {
    kiln_tensor x = in_data(script, 0, KILN_ROWS, WIDTH), w = in_data(script, 1, WIDTH, WIDTH),
                out = in_data(script, 2, KILN_ROWS, WIDTH);
    issue(script, "linear", "", {"x", &x}, {"w", &w}, {"out", &out});
}

static void write_fixed_rows(const struct script *script) {
    issue_linear(script, in_data(script, 0, 2, WIDTH), in_data(script, 1, 2, WIDTH));
}

static void write_scale_across_rows(const struct script *script) {
    kiln_tensor a = in_data(script, 0, KILN_ROWS, 64), a_scale = in_weights(script, 1, 1, 1);
    kiln_tensor b = in_weights(script, 0, WIDTH, 64), out = in_data(script, 2, KILN_ROWS, WIDTH);
    a.dtype = b.dtype = KILN_I8;
    issue(script, "gemm_quant", "a_block=8,0", {"a", &a}, {"a_scale", &a_scale}, {"b", &b}, {"out", &out});
}

static void write_stale_copy(const struct script *script) {
    kiln_tensor out = in_data(script, 1, KILN_ROWS, WIDTH), first = in_data(script, 1, 1, WIDTH),
                copy = in_data(script, 2, 1, WIDTH);
    issue_linear(script, in_data(script, 0, KILN_ROWS, WIDTH), out);
    issue(script, "copy", "", {"x", &first}, {"out", &copy});
}

/* Copied back whole, each row would undo what was written to its neighbour. */
static void write_inside_sliding_rows(const struct script *script) {
    kiln_tensor out = in_data(script, 0, script->rows, 4), sliding = out,
                inner = temporary(script, script->rows, 8);
    sliding.shape[1] = 8;
    issue_linear(script, sliding, inner);
    issue_linear(script, inner, out);
}

static void write_no_product(const struct script *script) {
    kiln_tensor x = in_data(script, 0, KILN_ROWS, WIDTH);
    issue(script, "relu", "", {"x", &x}, {"out", &x});
}

static const struct {
    void (*write)(const struct script *script);
    const char *reason;
} SOLO[] = {
    {write_private_factor, "op 0: linear: w is not weights"},
    {write_fixed_rows, "op 0: linear: x is not weights, and its first axis is not the rows"},
    {write_scale_across_rows,
     "op 0: gemm_quant: with these shapes and parameters, a row depends on the others"},
    {write_stale_copy, "op 1: copy: x: it overlaps another view of its buffer"},
    {write_inside_sliding_rows, "op 1: linear: out: it is written, and is part of a view whose rows overlap"},
    {write_no_product, "it has no matrix product"},
};

START_TEST(a_program_that_cannot_merge_says_why_and_still_runs) {
    for (int i = 0; i < COUNT(SOLO); i++) {
        struct script script = script_open(connect_to(&daemons[MERGING]), DEVICE, SCRIPT_MAX_ROWS);
        SOLO[i].write(&script);
        assert_ok(kiln_program_finish(script.program));
        json_t *description = describe(script.program);
        const char *reason = json_string_value(json_object_get(description, "solo_reason"));
        ck_assert_msg(reason && strstr(reason, SOLO[i].reason), "the reason is \"%s\"", reason ? reason : "");
        assert_ok(kiln_program_run(script.program, 2, NULL, NULL));
        json_decref(description);
        kiln_disconnect(script.client);
    }
}
END_TEST

TCase *merged_op_tests(void) {
    TCase *tests = tcase_create("merged_ops");
    tcase_add_loop_test(tests, a_result_does_not_depend_on_who_shares_the_batch, MERGING, MERGING_STAGED + 1);
    tcase_add_loop_test(tests, products_merge_with_the_bits_that_they_have_alone, MERGING,
                        MERGING_STAGED + 1);
    tcase_add_loop_test(tests, ids_in_temporaries_merge_and_bad_ones_spoil_only_their_rows, MERGING,
                        MERGING_STAGED + 1);
    tcase_add_test(tests, killing_one_client_does_not_harm_those_that_share_its_weights);
    tcase_add_test(tests, a_program_that_cannot_merge_says_why_and_still_runs);
    return tests;
}
