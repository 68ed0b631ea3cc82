#include "server/dispatch/staging.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/overlap.h"
#include "protocol/dtype.h"

enum {
    PITCH_ALIGNMENT = 16,    /* what wide loads and TMA need */
    SHORTEST_PADDED_ROW = 48 /* so that padding adds less than a third */
};

enum use {
    READ = 1,
    WRITTEN = 2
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
        if (view->pitch != (uint64_t)view->shape[row] * view->element_size ||
            view->byte_strides[row - 1] != view->shape[row] * view->byte_strides[row])
            return;
        view->pitch *= (uint64_t)view->shape[row - 1];
        view->shape[row - 1] *= view->shape[row];
        view->byte_strides[row - 1] = view->byte_strides[row];
        view->rank--;
    }
}

/* Describes a tensor that has elements, and gives it its packed strides. */
static struct staged_view pack(struct tensor *tensor) {
    int axes[KILN_MAX_RANK], count = order_axes(tensor, axes);
    uint64_t element_size = (uint64_t)dtype_size(tensor->dtype);
    struct staged_view view = {.host = (char *)(uintptr_t)tensor->address,
                               .rank = count ? count : 1,
                               .shape = {1},
                               .element_size = element_size,
                               .pitch = element_size,
                               .size = element_size};
    int64_t strides[KILN_MAX_RANK] = {0};
    for (int i = count - 1; i >= 0; i--) {
        view.shape[i] = tensor->shape[axes[i]];
        view.byte_strides[i] = tensor->strides[axes[i]] * (int64_t)element_size;
        strides[axes[i]] = (int64_t)(view.size / element_size);
        view.size *= (uint64_t)view.shape[i];
        if (i < count - 1)
            continue;
        if (count > 1 && view.size >= SHORTEST_PADDED_ROW)
            view.size = round_up(view.size, PITCH_ALIGNMENT);
        view.pitch = view.size;
    }
    memcpy(tensor->strides, strides, sizeof strides);
    join_rows(&view);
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
        uses[leader] |= call->op->operands[i].is_output ? WRITTEN : READ;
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
            *view = pack(&call->operands[i]);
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
    for (int i = 0; i < call->op->operand_count; i++)
        if (on_host[i] && dtype_size(call->operands[i].dtype) == 0)
            return fail(error, KILN_UNSUPPORTED,
                        "%s: %s is %s, so on this device it cannot be in a shared buffer", call->op->name,
                        call->op->operands[i].name, dtype_name(call->operands[i].dtype));
    int groups = group_operands(call, on_host, leaders, uses);
    struct staging *created = calloc(1, sizeof *created + (size_t)groups * sizeof *created->views);
    if (!created)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to stage a job");
    created->address = address;
    place_groups(created, call, leaders, uses, READ);
    created->download_start = created->size;
    place_groups(created, call, leaders, uses, READ | WRITTEN);
    created->upload_end = created->size;
    place_groups(created, call, leaders, uses, WRITTEN);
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

static char *host_row(const struct staged_view *view, uint64_t row) {
    int64_t offset = 0;
    for (int axis = view->rank - 2; axis >= 0; axis--) {
        offset += (int64_t)(row % (uint64_t)view->shape[axis]) * view->byte_strides[axis];
        row /= (uint64_t)view->shape[axis];
    }
    return view->host + offset;
}

/* Copies the part of a view that lies in the piece. Pieces begin and end between elements. */
static void copy_view(const struct staged_view *view, struct piece piece, char *pinned, bool gather) {
    uint64_t size = view->element_size, row_bytes = (uint64_t)view->shape[view->rank - 1] * size;
    int64_t step = view->byte_strides[view->rank - 1];
    uint64_t end = smaller(piece.offset + piece.size, view->offset + view->size);
    for (uint64_t at = piece.offset > view->offset ? piece.offset : view->offset; at < end;) {
        uint64_t row = (at - view->offset) / view->pitch, column = (at - view->offset) % view->pitch;
        if (column < row_bytes) {
            char *host = host_row(view, row) + (int64_t)(column / size) * step;
            char *packed = pinned + (at - piece.offset);
            int64_t count = (int64_t)(smaller(row_bytes - column, end - at) / size);
            if (gather)
                copy_run(packed, (int64_t)size, host, step, count, size);
            else
                copy_run(host, step, packed, (int64_t)size, count, size);
        }
        at += view->pitch - column;
    }
}

void staging_gather(const struct staging *staging, struct piece piece, void *pinned) {
    for (int i = 0; i < staging->view_count; i++)
        copy_view(&staging->views[i], piece, pinned, true);
}

void staging_scatter(const struct staging *staging, struct piece piece, void *pinned) {
    for (int i = 0; i < staging->view_count; i++)
        copy_view(&staging->views[i], piece, pinned, false);
}
