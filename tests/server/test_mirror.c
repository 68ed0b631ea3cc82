/* The staging of a run, against the same reads and writes made on the host. */
#include <stdlib.h>

#include "kernels/core/random.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"
#include "server/dispatch/staging.h"
#include "tests/server/cases.h"

enum {
    RANGE = 3 * STAGING_PIECE_BYTES,
    VIEWS = 6
};

static struct error error;
static _Alignas(DEVICE_ALIGNMENT) char host[RANGE], wanted[RANGE], image[2 * RANGE],
    pinned[STAGING_PIECE_BYTES];

static void move(const struct staging *staging, enum copy_direction direction) {
    for (size_t i = 0; i < staging_piece_count(staging, direction); i++) {
        struct piece piece = staging_piece(staging, direction, i);
        if (direction == COPY_TO_DEVICE) {
            staging_gather(staging, piece, pinned);
            memcpy(image + piece.offset, pinned, piece.size);
        } else {
            staging_scatter(staging, piece, memcpy(pinned, image + piece.offset, piece.size));
        }
    }
}

/* Two axes in either order and direction, with gaps, and up to two pieces long. */
static struct tensor random_view(uint64_t *state) {
    static const kiln_dtype DTYPES[] = {KILN_U4, KILN_U8, KILN_F16, KILN_F32, KILN_C128};
    struct tensor view = {.dtype = DTYPES[random_bits(state) % 5], .rank = 2};
    int inner = (int)(random_bits(state) % 2), bits = dtype_bits(view.dtype);
    view.shape[inner] = random_between(state, 2, 90);
    view.strides[inner] = random_between(state, 1, 2);
    view.shape[!inner] = random_between(state, 2, 200);
    view.strides[!inner] = 180 + random_between(state, 0, 16000 / bits);
    for (int axis = 0; axis < 2; axis++)
        view.strides[axis] *= random_bits(state) % 3 ? 1 : -1;
    struct extent extent;
    tensor_extent(&view, &extent);
    int64_t offset = random_between(state, 16 - extent.low, RANGE - extent.high);
    view.address = (uintptr_t)host + (uint64_t)(bits < 8 ? offset : offset / (bits / 8) * (bits / 8));
    return view;
}

static int64_t nibble_at(const struct tensor *view, int64_t index) {
    int64_t nibbles = dtype_bits(view->dtype) / 4, element = index / nibbles;
    return (element / view->shape[1] * view->strides[0] + element % view->shape[1] * view->strides[1]) *
               nibbles +
           index % nibbles;
}

/* Acts as a kernel on the image, and on `wanted` too. Counts the nibbles that it read wrongly. */
static int act(const struct tensor *view, const struct run_operand *staged, uint64_t *state) {
    char *model = wanted + (view->address - (uintptr_t)host),
         *device = (char *)(uintptr_t)staged->tensor.address;
    int wrong = 0;
    for (int64_t i = 0; i < tensor_elements(view) * dtype_bits(view->dtype) / 4; i++) {
        int64_t in_model = nibble_at(view, i), in_device = nibble_at(&staged->tensor, i);
        if (staged->use & STAGING_READ)
            wrong += packed_get(model, in_model) != packed_get(device, in_device);
        if (staged->use & STAGING_WRITTEN) {
            packed_set(model, in_model, random_bits(state) % 16);
            packed_set(device, in_device, packed_get(model, in_model));
        }
    }
    return wrong;
}

START_TEST(views_stay_coherent_and_only_written_elements_return) {
    uint64_t state = (uint64_t)_i;
    struct tensor views[VIEWS];
    struct run_operand operands[VIEWS];
    struct staging *staging;
    for (size_t i = 0; i < RANGE; i += sizeof state)
        memcpy(host + i, &(uint64_t){random_bits(&state)}, sizeof state);
    memcpy(wanted, host, RANGE);
    for (size_t i = 0; i < VIEWS; i++) {
        views[i] = i && random_bits(&state) % 3 == 0 ? views[i - 1] : random_view(&state);
        operands[i] = (struct run_operand){views[i], i, 0, (unsigned)random_between(&state, 1, 3)};
    }
    assert_passes(staging_create_run(operands, VIEWS, (uintptr_t)image, &staging, &error));
    ck_assert_uint_le(staging->size, sizeof image);
    move(staging, COPY_TO_DEVICE);
    for (int i = 0; i < VIEWS; i++)
        ck_assert_int_eq(act(&views[i], &operands[i], &state), 0);
    move(staging, COPY_TO_HOST);
    ck_assert(memcmp(host, wanted, RANGE) == 0);
    free(staging);
}
END_TEST

static struct run_operand bytes(size_t op, size_t start, int64_t count, unsigned use) {
    return (struct run_operand){{(uintptr_t)host + start, KILN_U8, 1, {count}, {1}, false}, op, 0, use};
}

START_TEST(only_what_is_read_first_goes_up) {
    struct run_operand operands[] = {bytes(0, 0, 100, STAGING_READ), bytes(0, 100, 5000, STAGING_WRITTEN),
                                     bytes(1, 100, 5000, STAGING_READ), bytes(2, 0, 100, STAGING_READ)};
    struct staging *staging;
    assert_passes(staging_create_run(operands, 4, (uintptr_t)image, &staging, &error));
    ck_assert_uint_eq(staging_piece(staging, COPY_TO_DEVICE, 0).size, 256);
    ck_assert_uint_eq(staging_piece(staging, COPY_TO_HOST, 0).size, 5120);
    free(staging);
}
END_TEST

START_TEST(overlapping_outputs_are_limited) {
    struct run_operand operands[STAGING_MOST_OVERLAPPING_OUTPUTS + 1];
    struct staging *staging;
    for (size_t i = 0; i <= STAGING_MOST_OVERLAPPING_OUTPUTS; i++)
        operands[i] = bytes(i, i, 2, STAGING_WRITTEN);
    ck_assert(!staging_create_run(operands, STAGING_MOST_OVERLAPPING_OUTPUTS + 1, 0, &staging, &error));
    ck_assert_int_eq(error.status, KILN_LIMIT_EXCEEDED);
}
END_TEST

TCase *mirror_tests(void) {
    TCase *tests = tcase_create("mirrors");
    tcase_add_loop_test(tests, views_stay_coherent_and_only_written_elements_return, 1, 25);
    tcase_add_test(tests, only_what_is_read_first_goes_up);
    tcase_add_test(tests, overlapping_outputs_are_limited);
    return tests;
}
