/* A program as passes run it, in two parts. The form is equal for programs with the same structure and
 * weights. The binding says where one program's private tensors lie. Neither changes once it is made. */
#ifndef KILN_KERNELS_FORM_H
#define KILN_KERNELS_FORM_H

#include "kernels/core/shuttle.h"
#include "kernels/ops/decode_problem.h"
#include "kernels/program/program.h"

enum {
    FORM_MAX_ROWS = DECODE_MAX_ROWS,
    FORM_MAX_TRANSFERS = 64,                  /* ports, and again parcels */
    FORM_LUGGAGE_BYTES = SHUTTLE_PIECE_BYTES, /* for all the parcels of a run */
    FORM_WEIGHTS_REGION = 0,                  /* at address 0, so that its offsets are addresses */
    FORM_FIRST_PORT_REGION = 1,
};

enum way {
    WAY_BY_ROWS,
    WAY_BY_SEQUENCE, /* a decode_step, which lacks its sequences, origins and pages */
    WAY_BY_MEMBER    /* its private operands are absent */
};

/* Private rows that are gathered beside the other members' before a pass, or scattered after it. */
struct port {
    uint64_t row_bytes, pitch;
    int64_t least, most; /* if it holds indices, which the host must bound */
    kiln_dtype dtype;
    bool is_input, is_output, holds_indices;
};

/* Belongs to the op by sequence of the same rank. */
struct layer {
    int32_t table;
    int32_t rope_pairs; /* if not 0, its frequencies are still to be made */
    double ratio;       /* as in rope_problem */
};

/* A member's part of any region begins at its first row times row_size, whether or not it has rows. Padding
 * is zero throughout, so that forms can be compared as bytes. */
struct form {
    struct program program;
    enum way *ways; /* by op */
    struct port *ports;
    struct layer *layers;
    int64_t *page_sizes; /* by table */
    size_t port_count, layer_count, table_count, member_op_count;
};

/* The private side of a port, or a parcel: shared memory that the device cannot reach, which ops that run for
 * each member use in a copy. */
struct transfer {
    int32_t region;
    struct tensor view;
    uint64_t host, device; /* of its first byte; either may be 0 */
    uint64_t size;         /* of a port's row, or of a parcel */
    int64_t row_stride;    /* in bytes */
    uint64_t place;        /* a parcel's offset in the luggage */
    bool is_input, is_output;
};

/* Integers in shared memory, which may change at any moment. */
struct index_list {
    uint64_t host; /* 0 when absent */
    int64_t stride, element_size;
};

/* The index operands of the layers that share them. */
struct page_table {
    struct index_list positions, slots, kv_lens, q_offsets, pages;
    int64_t width, page_count, page_size, window;
};

struct binding {
    const struct program *program;
    const uint64_t *addresses; /* by region of the program: on the device, or 0 where it cannot reach */
    int64_t most_rows;
    int64_t *effort_left; /* only while it is made */
    int32_t *sources;     /* for each op of the form, its index in the program */
    struct transfer *ports, *parcels;
    size_t port_count, parcel_count;
    uint64_t luggage_size;
    struct page_table *tables;
    struct decode_origin *origins; /* by layer */
};

/* Set the binding's first three fields, and zero the rest and the form. The result serves runs of up to
 * most_rows rows, and only with one row can ops merge by sequence. `reason` says why a program stays solo.
 * Clear both whatever the outcome. */
bool form_make(struct form *form, struct binding *binding, struct error *reason);

bool form_equal(const struct form *one, const struct form *other);
void form_clear(struct form *form);
void binding_clear(struct binding *binding);

/* Where a member lies in a pass. */
struct seat {
    const uint64_t *addresses; /* by region of the form */
    uint64_t luggage;          /* the member's own */
    int64_t first_row, rows;
};

/* The call of the form's op `index`, which runs for each member. */
void form_bind_member(const struct form *form, const struct binding *binding, size_t index, struct seat seat,
                      struct call *call);

#endif
