/* Right answers, and their order. Tests that loop run on the plain and then on the staging daemon. */
#include <stdlib.h>

#include "kernels/core/random.h"
#include "protocol/half.h"
#include "tests/system/fixture.h"

/* Small whole numbers: exact in every dtype, and so are their sums in f32. */
static float *random_numbers(uint64_t *random, int64_t count) {
    float *numbers = calloc((size_t)count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)(random_between(random, 1, 4) * (random_bits(random) % 2 ? 1 : -1));
    return numbers;
}

static kiln_buffer *make_bf16(kiln_client *client, enum kind kind, const float *numbers, int64_t count) {
    uint16_t *halves = malloc((size_t)count * sizeof *halves);
    for (int64_t i = 0; i < count; i++)
        halves[i] = bf16_from_f32(numbers[i]);
    kiln_buffer *buffer = make_buffer(client, kind, halves, (size_t)count * sizeof *halves);
    free(halves);
    return buffer;
}

/* out += x * transpose(w), three times over. x runs backwards, and out has gaps that must stay as they are.
 */
static void check_accumulation(kiln_client *client, uint64_t *random, const enum kind kinds[3], int64_t m,
                               int64_t n, int64_t k) {
    const int64_t pitch = n + 3;
    float *x = random_numbers(random, m * k), *w = random_numbers(random, n * k);
    float *wanted = random_numbers(random, m * pitch), *got = calloc((size_t)(m * pitch), sizeof *got);
    size_t out_size = (size_t)(m * pitch) * sizeof *got;
    kiln_buffer *buffers[] = {make_bf16(client, kinds[0], x, m * k), make_bf16(client, kinds[1], w, n * k),
                              make_buffer(client, kinds[2], wanted, out_size)};
    kiln_tensor a = {kiln_buffer_id(buffers[0]), (uint64_t)((m - 1) * k * 2), KILN_BF16, 2, {m, k}, {-k, 1}};
    kiln_tensor b = {kiln_buffer_id(buffers[1]), 0, KILN_BF16, 2, {k, n}, {1, k}};
    kiln_tensor out = {kiln_buffer_id(buffers[2]), 0, KILN_F32, 2, {m, n}, {pitch, 1}};
    const kiln_operand operands[] = {{"a", &a}, {"b", &b}, {"c", &out}, {"out", &out}};
    const kiln_param params[] = {{"beta", KILN_VALUE_REAL, 0, {.real = 1}},
                                 {"out_dtype", KILN_VALUE_TEXT, 0, {.text = "f32"}}};
    for (int i = 0; i < 3; i++)
        assert_ok(kiln_submit(
            client, &(kiln_request){sizeof(kiln_request), 0, "gemm", operands, 4, params, .param_count = 2},
            NULL));
    for (int64_t i = 0; i < m * n; i++)
        for (int64_t l = 0; l < k; l++)
            wanted[i / n * pitch + i % n] += 3 * x[(m - 1 - i / n) * k + l] * w[i % n * k + l];
    assert_ok(kiln_buffer_read(buffers[2], 0, got, out_size));
    assert_ok(kiln_finish(client));
    int64_t wrong = 0;
    for (int64_t i = 0; i < m * pitch; i++)
        wrong += got[i] != wanted[i];
    ck_assert_msg(wrong == 0, "%d wrong of %d x %d x %d", (int)wrong, (int)m, (int)n, (int)k);
    for (int i = 0; i < 3; i++)
        assert_ok(kiln_buffer_release(buffers[i]));
    free(x), free(w), free(wanted), free(got);
}

static void tenant(const struct kilnd *daemon, int index) {
    kiln_client *client = connect_to(daemon);
    uint64_t random = (uint64_t)index;
    for (int mix = 0; mix < 18; mix++) {
        const enum kind kinds[] = {mix % 3, mix / 3 % 3, mix / 9};
        int64_t m = random_between(&random, 1, 100), n = random_between(&random, 1, 100);
        check_accumulation(client, &random, kinds, m, n, random_between(&random, 1, 150));
    }
    /* Staged, each of these takes more pieces than the pinned pool holds. */
    const enum kind shared[] = {SHARED, SHARED, SHARED};
    if (index % 2)
        check_accumulation(client, &random, shared, 1201, 1003, 5);
    else
        check_accumulation(client, &random, shared, 2, 1201, 2003);
    kiln_disconnect(client);
}

START_TEST(tenants_get_right_answers_from_every_kind_of_buffer) {
    pid_t tenants[4];
    for (int i = 0; i < COUNT(tenants); i++)
        tenants[i] = spawn(tenant, &daemons[_i], i);
    for (int i = 0; i < COUNT(tenants); i++)
        ck_assert_int_eq(wait_for_exit(tenants[i]), 0);
}
END_TEST

/* Each job reads what the one before wrote, through staged and unstaged buffers by turns. */
START_TEST(jobs_run_in_order) {
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_tensor step =
        kiln_matrix(make_buffer(client, WEIGHTS, (float[]){1, 1, 0, 1}, 16), 0, KILN_F32, 2, 2);
    kiln_buffer *buffers[4];
    for (int i = 0; i < 4; i++)
        buffers[i] = make_buffer(client, i ? DEVICE : SHARED, (float[]){0, 1}, 8);
    for (kiln_job i = 0, job; i < 2000; i++) {
        kiln_tensor from = kiln_matrix(buffers[i % 4], 0, KILN_F32, 1, 2);
        kiln_tensor to = kiln_matrix(buffers[(i + 1) % 4], 0, KILN_F32, 1, 2);
        assert_ok(kiln_linear(client, &from, &step, NULL, NULL, &to, &job));
        ck_assert_uint_eq(job, i + 1);
    }
    assert_ok(kiln_finish(client));
    ck_assert_float_eq(*(float *)kiln_buffer_data(buffers[0]), 2000);
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_failure_cancels_its_chain_and_nothing_else) {
    kiln_client *client = connect_to(&daemons[PLAIN]);
    struct product good = product_create(client, SHARED), bad = good;
    kiln_job job;
    bad.a.shape[1] = 1;
    assert_ok(product_submit(&bad, 0, &job));
    assert_ok(product_submit(&good, KILN_CHAIN, &job));
    assert_status(product_submit(&good, KILN_CHAIN, NULL), KILN_CANCELLED, "job 3 was chained to job 2");
    ck_assert_float_nan(((float *)kiln_buffer_data(good.buffer))[8]);
    assert_ok(product_submit(&good, 0, &job));
    assert_ok(product_submit(&good, KILN_CHAIN, NULL));
    product_check(&good);
    assert_status(kiln_finish(client), KILN_BAD_SHAPE, "[2, 1]");
    assert_status(kiln_finish(client), KILN_CANCELLED,
                  "job 2 was chained to job 1, which ended with bad_shape");
    assert_ok(kiln_finish(client));
    assert_status(kiln_wait(client, 1, 0), KILN_BAD_SHAPE, "[2, 1]");
    assert_ok(kiln_wait(client, 4, 0));
    kiln_disconnect(client);
}
END_TEST

START_TEST(a_buffer_released_under_queued_jobs_serves_them_all) {
    kiln_client *client = connect_to(&daemons[_i]);
    wait_until_alone(client);
    struct product product = product_create(client, SHARED), kept = product_create(client, DEVICE);
    kiln_job job;
    product.out = kept.out;
    for (int i = 0; i < 200; i++)
        assert_ok(product_submit(&product, 0, &job));
    assert_ok(kiln_buffer_release(product.buffer));
    assert_status(product_submit(&product, 0, NULL), KILN_BAD_HANDLE, "not a live buffer");
    assert_ok(kiln_finish(client));
    product_check(&kept);
    ck_assert_int_eq(stat_of(client, "shared_bytes"), 0);
    kiln_disconnect(client);
}
END_TEST

START_TEST(offsets_pass_32_bits) {
    const int64_t stride = INT64_C(1) << 30;
    kiln_client *client = connect_to(&daemons[_i]);
    kiln_buffer *buffer = make_buffer(client, SHARED, NULL, (size_t)(4 * stride + 16));
    uint16_t *data = kiln_buffer_data(buffer);
    for (int i = 0; i < 24; i++)
        data[i / 8 * stride + i % 8] = f16_from_f32((float)(int)(i / 8 + 1));
    kiln_tensor x = {kiln_buffer_id(buffer), 0, KILN_F16, 2, {3, 8}, {stride, 1}};
    kiln_tensor w = kiln_matrix(buffer, 0, KILN_F16, 1, 8), out = kiln_matrix(buffer, 64, KILN_F16, 3, 1);
    assert_ok(kiln_linear(client, &x, &w, NULL, NULL, &out, NULL));
    for (int i = 0; i < 3; i++)
        ck_assert_float_eq(f16_to_f32(data[32 + i]), 8 * (i + 1));
    kiln_disconnect(client);
}
END_TEST

START_TEST(empty_products_succeed) {
    kiln_client *client = connect_to(&daemons[_i]);
    struct product product = product_create(client, SHARED), no_rows = product;
    const float *out = (float *)kiln_buffer_data(product.buffer) + 8;
    no_rows.a =
        (kiln_tensor){kiln_buffer_id(make_buffer(client, SHARED, NULL, 0)), 0, KILN_F32, 2, {0, 2}, {16, 1}};
    no_rows.out.shape[0] = 0;
    assert_ok(product_submit(&no_rows, 0, NULL));
    ck_assert_float_nan(out[0]);
    product.a.shape[1] = product.w.shape[1] = 0;
    assert_ok(product_submit(&product, 0, NULL));
    for (int i = 0; i < 4; i++)
        ck_assert_float_eq(out[i], 0);
    kiln_disconnect(client);
}
END_TEST

static void assert_cached(const struct product *product, bool cached) {
    int64_t hits = stat_of(product->client, "plan_cache_hits");
    assert_ok(product_submit(product, 0, NULL));
    product_check(product);
    ck_assert_int_eq(stat_of(product->client, "plan_cache_hits") - hits, cached);
}

START_TEST(plans_are_cached_until_evicted_or_the_arena_moves) {
    kiln_client *client = connect_to(&daemons[TIGHT]);
    struct product first = product_create(client, SHARED), second = product_create(client, SHARED);
    struct product third = product_create(client, DEVICE);
    assert_cached(&first, false);
    assert_cached(&second, false);
    assert_cached(&first, true);
    assert_cached(&third, false);
    assert_cached(&first, true);
    assert_cached(&second, false);
    kiln_buffer *large = make_buffer(client, SHARED, NULL, 1 << 20);
    kiln_tensor x = kiln_matrix(large, 0, KILN_F32, 16384, 2),
                out = kiln_matrix(large, 1 << 19, KILN_F32, 16384, 2);
    assert_ok(kiln_linear(client, &x, &first.w, NULL, NULL, &out, NULL));
    assert_cached(&second, false);
    kiln_disconnect(client);
}
END_TEST

TCase *job_tests(void) {
    TCase *tests = tcase_create("jobs");
    tcase_add_loop_test(tests, tenants_get_right_answers_from_every_kind_of_buffer, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, jobs_run_in_order, PLAIN, STAGED + 1);
    tcase_add_test(tests, a_failure_cancels_its_chain_and_nothing_else);
    tcase_add_loop_test(tests, a_buffer_released_under_queued_jobs_serves_them_all, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, offsets_pass_32_bits, PLAIN, STAGED + 1);
    tcase_add_loop_test(tests, empty_products_succeed, PLAIN, STAGED + 1);
    tcase_add_test(tests, plans_are_cached_until_evicted_or_the_arena_moves);
    return tests;
}
