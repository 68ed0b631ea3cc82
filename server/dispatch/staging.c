#include "server/dispatch/staging.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/overlap.h"
#include "protocol/dtype.h"
#include "protocol/narrow.h"

enum {
    PITCH_ALIGNMENT = 16,    /* what wide loads and TMA need */
    SHORTEST_PADDED_ROW = 48 /* so that padding adds less than a third */
};

/* Lists the axes along which the address moves, longest stride first. */
static int order_axes(const struct tensor *tensor, int *axes) {
    int count = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1 || tensor->strides[axis] == 0)
            continue;
        int at = count++;
        for (; at > 0 && llabs(tensor->strides[axes[at - 1]]) < llabs(tensor->strides[axis]); at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

/* Rows that touch on both sides are copied as one. */
static void join_rows(struct staged_view *view) {
    for (int row = view->rank - 1; row > 0; row--) {
        if (view->pitch * 8 != (uint64_t)view->shape[row] * view->element_bits ||
            view->strides[row - 1] != view->shape[row] * view->strides[row])
            return;
        view->pitch *= (uint64_t)view->shape[row - 1];
        view->shape[row - 1] *= view->shape[row];
        view->strides[row - 1] = view->strides[row];
        view->rank--;
    }
}

static struct staged_view pack(struct tensor *tensor, bool pads_rows) {
    int axes[KILN_MAX_RANK], count = order_axes(tensor, axes);
    uint64_t bits = (uint64_t)dtype_bits(tensor->dtype), element_size = divide_up(bits, 8);
    struct staged_view view = {.host = (char *)(uintptr_t)tensor->address,
                               .rank = count ? count : 1,
                               .shape = {1},
                               .element_bits = bits,
                               .pitch = element_size,
                               .size = element_size};
    int64_t strides[KILN_MAX_RANK] = {0};
    for (int i = count - 1; i >= 0; i--) {
        view.shape[i] = tensor->shape[axes[i]];
        view.strides[i] = tensor->strides[axes[i]];
        if (i < count - 1) {
            strides[axes[i]] = (int64_t)(view.size * 8 / bits);
            view.size *= (uint64_t)view.shape[i];
            continue;
        }
        strides[axes[i]] = 1;
        view.size = divide_up(view.shape[i] * (int64_t)bits, 8);
        if (pads_rows && count > 1 && view.size >= SHORTEST_PADDED_ROW)
            view.size = round_up(view.size, PITCH_ALIGNMENT);
        view.pitch = view.size;
    }
    memcpy(tensor->strides, strides, sizeof strides);
    join_rows(&view);
    return view;
}

struct staged_view staging_pack(struct tensor *tensor) {
    if (!dtype_in(tensor->dtype, DTYPES_BLOCKED))
        return pack(tensor, true);
    /* Padding would leave strides that are not whole blocks. */
    struct tensor bytes = tensor_as_bytes(tensor);
    struct staged_view view = pack(&bytes, false);
    for (int axis = 0; axis < tensor->rank - 1; axis++)
        tensor->strides[axis] =
            bytes.strides[axis] / dtype_block_bytes(tensor->dtype) * dtype_block_elements(tensor->dtype);
    return view;
}

/* Gives each staged operand the first one with the same view, which carries the uses of them all. */
static int group_operands(const struct call *call, const bool *on_host, int *leaders, unsigned *uses) {
    int groups = 0;
    for (int i = 0; i < call->op->operand_count; i++) {
        leaders[i] = -1;
        if (!on_host[i] || tensor_elements(&call->operands[i]) == 0)
            continue;
        int leader = 0;
        while (leader < i && (leaders[leader] < 0 || !same_view(&call->operands[leader], &call->operands[i])))
            leader++;
        leaders[i] = leader;
        uses[leader] |= staging_use(&call->op->operands[i]);
        groups += leader == i;
    }
    return groups;
}

static void place_groups(struct staging *staging, struct call *call, const int *leaders, const unsigned *uses,
                         unsigned use) {
    for (int leader = 0; leader < call->op->operand_count; leader++) {
        if (uses[leader] != use)
            continue;
        struct staged_view *view = &staging->views[staging->view_count++];
        for (int i = leader; i < call->op->operand_count; i++) {
            if (leaders[i] != leader)
                continue;
            *view = staging_pack(&call->operands[i]);
            call->operands[i].address = staging->address + staging->size;
        }
        view->offset = staging->size;
        staging->size = round_up(view->offset + view->size, DEVICE_ALIGNMENT);
    }
}

bool staging_create(struct call *call, const bool *on_host, uint64_t address, struct staging **staging,
                    struct error *error) {
    int leaders[OP_MAX_OPERANDS] = {0};
    unsigned uses[OP_MAX_OPERANDS] = {0};
    int groups = group_operands(call, on_host, leaders, uses);
    struct staging *created = calloc(1, sizeof *created + (size_t)groups * sizeof *created->views);
    if (!created)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to stage a job");
    created->address = address;
    place_groups(created, call, leaders, uses, STAGING_READ);
    created->download_start = created->size;
    place_groups(created, call, leaders, uses, STAGING_READ | STAGING_WRITTEN);
    created->upload_end = created->size;
    place_groups(created, call, leaders, uses, STAGING_WRITTEN);
    *staging = created;
    return true;
}

static struct piece whole_range(const struct staging *staging, enum copy_direction direction) {
    return direction == COPY_TO_DEVICE
               ? (struct piece){0, staging->upload_end}
               : (struct piece){staging->download_start, staging->size - staging->download_start};
}

size_t staging_piece_count(const struct staging *staging, enum copy_direction direction) {
    return divide_up(whole_range(staging, direction).size, STAGING_PIECE_BYTES);
}

struct piece staging_piece(const struct staging *staging, enum copy_direction direction, size_t index) {
    struct piece range = whole_range(staging, direction);
    size_t before = index * STAGING_PIECE_BYTES;
    return (struct piece){range.offset + before, smaller(range.size - before, STAGING_PIECE_BYTES)};
}

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step,
                                 int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* The common sizes are spelt out so that each element is one move. */
static void copy_run(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                     size_t size) {
    if (to_step == from_step)
        memcpy(to, from, (size_t)count * size);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else
        copy_elements(to, to_step, from, from_step, count, size);
}

/* The same for 4-bit elements, where starts and steps count half bytes. */
static void copy_nibbles(char *to, int64_t to_start, int64_t to_step, const char *from, int64_t from_start,
                         int64_t from_step, int64_t count) {
    int64_t done = 0;
    if (to_step == from_step && to_start % 2 == 0 && from_start % 2 == 0) {
        memcpy(to + to_start / 2, from + from_start / 2, (size_t)count / 2);
        done = count / 2 * 2;
    }
    for (int64_t i = done; i < count; i++)
        packed_set(to, to_start + i * to_step, packed_get(from, from_start + i * from_step));
}

/* Copies `count` elements of a row, from the one at `offset` in the host view. */
static void copy_part(const struct staged_view *view, int64_t offset, char *packed, int64_t count,
                      bool gather) {
    int64_t size = (int64_t)view->element_bits / 8, step = view->strides[view->rank - 1];
    if (size && gather)
        copy_run(packed, size, view->host + offset * size, step * size, count, (size_t)size);
    else if (size)
        copy_run(view->host + offset * size, step * size, packed, size, count, (size_t)size);
    else if (gather)
        copy_nibbles(packed, 0, 1, view->host, offset, step, count);
    else
        copy_nibbles(view->host, offset, step, packed, 0, 1, count);
}

static int64_t row_offset(const struct staged_view *view, uint64_t row) {
    int64_t offset = 0;
    for (int axis = view->rank - 2; axis >= 0; axis--) {
        offset += (int64_t)(row % (uint64_t)view->shape[axis]) * view->strides[axis];
        row /= (uint64_t)view->shape[axis];
    }
    return offset;
}

/* Copies the part of a view that lies in the piece. Pieces begin and end between elements. */
static void copy_view(const struct staged_view *view, struct piece piece, char *pinned, bool gather) {
    int64_t length = view->shape[view->rank - 1], step = view->strides[view->rank - 1];
    uint64_t end = smaller(piece.offset + piece.size, view->offset + view->size);
    for (uint64_t at = piece.offset > view->offset ? piece.offset : view->offset; at < end;) {
        uint64_t row = (at - view->offset) / view->pitch, byte = (at - view->offset) % view->pitch;
        int64_t column = (int64_t)(byte * 8 / view->element_bits);
        if (column < length)
            copy_part(view, row_offset(view, row) + column * step, pinned + (at - piece.offset),
                      smaller(length - column, (int64_t)((end - at) * 8 / view->element_bits)), gather);
        at += view->pitch - byte;
    }
}

static void copy_piece(const struct staging *staging, struct piece piece, void *pinned, bool gather) {
    for (int i = 0; i < staging->view_count; i++)
        copy_view(&staging->views[i], piece, pinned, gather);
    for (size_t i = 0; i < staging->mirrored_count; i++)
        if (staging->mirrored[i].written != gather)
            mirror_copy(&staging->mirrored[i], piece, pinned);
}

void staging_gather(const struct staging *staging, struct piece piece, void *pinned) {
    copy_piece(staging, piece, pinned, true);
}

void staging_scatter(const struct staging *staging, struct piece piece, void *pinned) {
    copy_piece(staging, piece, pinned, false);
}
