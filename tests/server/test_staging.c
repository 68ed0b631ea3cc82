#include <stdlib.h>

#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"
#include "server/dispatch/staging.h"
#include "tests/server/cases.h"

enum {
    ARENA = 8 << 20
};

static struct error error;
static struct call call;
static struct staging *staging;
static bool on_host[OP_MAX_OPERANDS];
static _Alignas(DEVICE_ALIGNMENT) char host[ARENA], wanted[ARENA], image[ARENA], pinned[STAGING_PIECE_BYTES];

static void set_up(void) {
    assert_passes(call_init(&call, "gemm", &error));
}

static void tear_down(void) {
    free(staging);
}

static struct tensor *share(const char *name, struct tensor tensor) {
    int index = op_operand_index(call.op, name);
    tensor.address += (uintptr_t)host;
    call.operands[index] = tensor;
    on_host[index] = true;
    return &call.operands[index];
}

static void stage(void) {
    assert_passes(staging_create(&call, on_host, (uintptr_t)image, &staging, &error));
    ck_assert_uint_le(staging->size, ARENA);
}

static void move(enum copy_direction direction) {
    for (size_t i = 0; i < staging_piece_count(staging, direction); i++) {
        struct piece piece = staging_piece(staging, direction, i);
        if (direction == COPY_TO_DEVICE) {
            staging_gather(staging, piece, pinned);
            memcpy(image + piece.offset, pinned, piece.size);
        } else {
            memcpy(pinned, image + piece.offset, piece.size);
            staging_scatter(staging, piece, pinned);
        }
    }
}

START_TEST(layouts_are_kept_and_rows_padded) {
    struct tensor *a = share("a", (struct tensor){0, KILN_F16, 3, {5, 131, 7}, {0, 1, 1000}, false});
    struct tensor *b = share("b", (struct tensor){50000, KILN_F16, 2, {7, 5}, {-100, 2}, false});
    struct tensor *bias = share("bias", (struct tensor){60000, KILN_F16, 2, {0, 5}, {0, 0}, false});
    stage();
    ck_assert_mem_eq(a->strides, ((int64_t[]){0, 1, 136}), 3 * sizeof(int64_t));
    ck_assert_mem_eq(b->strides, ((int64_t[]){5, 1}), 2 * sizeof(int64_t));
    ck_assert_uint_eq(b->address, (uintptr_t)image + 2048);
    ck_assert_int_eq(tensor_elements(bias), 0);
    ck_assert_uint_eq(staging->size, 2048 + 256);
    ck_assert_uint_eq(staging_piece_count(staging, COPY_TO_HOST), 0);
}
END_TEST

START_TEST(c_stays_the_view_that_out_is_and_only_it_goes_both_ways) {
    struct tensor *a = share("a", (struct tensor){0, KILN_F32, 2, {8, 8}, {8, 1}, false});
    struct tensor *c = share("c", (struct tensor){4096, KILN_F32, 2, {8, 8}, {16, 1}, false});
    struct tensor *out = share("out", (struct tensor){4096, KILN_F32, 3, {1, 8, 8}, {0, 16, 1}, false});
    stage();
    ck_assert_uint_eq(c->address, out->address);
    ck_assert_uint_ne(a->address, out->address);
    ck_assert_uint_eq(staging->upload_end, 512);
    ck_assert_uint_eq(staging->download_start, 256);
    ck_assert_uint_eq(staging->size, 512);
}
END_TEST

/* Axes in any order and direction, with gaps. One in four spans several pieces. */
static struct tensor random_view(uint64_t *random, uint64_t address, bool broadcasts) {
    static const kiln_dtype DTYPES[] = {KILN_F32, KILN_F16, KILN_I32, KILN_I8, KILN_U4, KILN_I4};
    struct tensor view = {address, DTYPES[random_bits(random) % 6], .rank = 3};
    int first = (int)random_between(random, 0, 2), turn = (int)random_between(random, 1, 2);
    int64_t stride = random_between(random, 1, 2);
    bool large = random_bits(random) % 4 == 0;
    for (int i = 0; i < 3; i++) {
        int axis = (first + i * turn) % 3;
        view.shape[axis] = large ? random_between(random, 55, 68) : random_between(random, 1, 30);
        view.strides[axis] = broadcasts && random_bits(random) % 4 == 0 ? 0 : stride;
        if (random_bits(random) % 4 == 0) {
            view.address +=
                (uint64_t)((view.shape[axis] - 1) * view.strides[axis] * dtype_bits(view.dtype) + 7) / 8;
            view.strides[axis] *= -1;
        }
        stride = stride * view.shape[axis] + random_between(random, 0, 1) * 3;
    }
    return view;
}

static void fill(char *bytes, uint64_t *random) {
    for (size_t i = 0; i < ARENA; i += sizeof(uint64_t))
        memcpy(bytes + i, &(uint64_t){random_bits(random)}, sizeof(uint64_t));
}

static int64_t nibbles_in(const struct tensor *tensor) {
    return tensor_elements(tensor) * dtype_bits(tensor->dtype) / 4;
}

/* Where the `index`th half byte of the elements lies, from the address. */
static int64_t nibble_offset(const struct tensor *tensor, int64_t index) {
    int each = dtype_bits(tensor->dtype) / 4;
    return element_offset(tensor, index / each) * each + index % each;
}

static uint8_t nibble(const struct tensor *tensor, int64_t index) {
    return packed_get(host_element(tensor, 0), nibble_offset(tensor, index));
}

START_TEST(exactly_the_elements_travel) {
    uint64_t random = (uint64_t)_i;
    struct tensor *a = share("a", random_view(&random, 0, true)), host_a = *a;
    struct tensor *out = share("out", random_view(&random, ARENA / 2, false)), host_out = *out;
    fill(host, &random);
    fill(image, &random);
    memcpy(wanted, host, ARENA);
    stage();
    move(COPY_TO_DEVICE);
    int wrong = 0;
    for (int64_t i = 0, count = nibbles_in(a); i < count; i++)
        wrong += nibble(a, i) != nibble(&host_a, i);
    ck_assert_int_eq(wrong, 0);
    for (int64_t i = 0, count = nibbles_in(out); i < count; i++)
        packed_set(wanted + (host_out.address - (uintptr_t)host), nibble_offset(&host_out, i),
                   nibble(out, i));
    move(COPY_TO_HOST);
    ck_assert(memcmp(host, wanted, ARENA) == 0);
}
END_TEST

START_TEST(packed_rows_of_odd_length_cross_pieces) {
    uint64_t random = 1;
    struct tensor *a = share("a", (struct tensor){0, KILN_U4, 2, {1101, 1001}, {1001, 1}, false}),
                  host_a = *a;
    fill(host, &random);
    stage();
    ck_assert_uint_eq(staging_piece_count(staging, COPY_TO_DEVICE), 2);
    move(COPY_TO_DEVICE);
    int wrong = 0;
    for (int64_t i = 0, count = nibbles_in(a); i < count; i++)
        wrong += nibble(a, i) != nibble(&host_a, i);
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(rows_of_blocks_lose_their_gaps_and_cross_pieces) {
    uint64_t random = 1;
    struct tensor *a = share("a", (struct tensor){0, KILN_Q5_0, 3, {2, 8501, 96}, {0, 128, 1}, false}),
                  host_a = *a;
    fill(host, &random);
    stage();
    ck_assert_uint_eq(staging_piece_count(staging, COPY_TO_DEVICE), 2);
    ck_assert_str_eq(strides_text(a).text, "[0, 96, 1]");
    move(COPY_TO_DEVICE);
    int wrong = 0;
    for (int64_t i = 0, count = tensor_elements(a); i < count; i += 32)
        wrong += memcmp(host_element(a, element_offset(a, i)),
                        host_element(&host_a, element_offset(&host_a, i)), 22) != 0;
    ck_assert_int_eq(wrong, 0);
}
END_TEST

TCase *staging_tests(void) {
    TCase *tests = tcase_create("staging");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, layouts_are_kept_and_rows_padded);
    tcase_add_test(tests, c_stays_the_view_that_out_is_and_only_it_goes_both_ways);
    tcase_add_loop_test(tests, exactly_the_elements_travel, 0, 48);
    tcase_add_test(tests, packed_rows_of_odd_length_cross_pieces);
    tcase_add_test(tests, rows_of_blocks_lose_their_gaps_and_cross_pieces);
    return tests;
}
