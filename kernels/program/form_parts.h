/* The stages of form_make. Until the last, the form's ops still name the regions of the binding's program. */
#ifndef KILN_KERNELS_FORM_PARTS_H
#define KILN_KERNELS_FORM_PARTS_H

#include "kernels/program/form.h"

/* An operand with the binding's most_rows. */
struct use {
    int32_t region; /* -1 when absent */
    struct tensor view;
    bool has_rows, is_read, is_written;
};

struct use use_of(const struct binding *binding, const struct program_op *op, int operand);

/* Questions about a program can take quadratic time, so they draw on the binding's effort_left. Once that is
 * spent they give the cautious answer at once, and form_make fails. */
static inline bool effort_allows(const struct binding *binding, int64_t effort) {
    return (*binding->effort_left -= effort) >= 0;
}

bool uses_overlap(const struct binding *binding, const struct use *one, const struct use *other);

/* Whether it lies in a shared or a device buffer. */
bool use_is_private(const struct binding *binding, const struct use *use);

/* Whether it has rows that can lie beside other members' rows. */
bool use_can_merge(const struct binding *binding, const struct use *use);

/* Whether an op of the program before `end` may write to it. */
bool use_is_written_before(const struct binding *binding, const struct use *use, size_t end);

/* Whether the host can read its values at the start of a run, for the op of the program at `index`. */
bool use_is_host_input(const struct binding *binding, const struct use *use, size_t index);

/* The bytes that the view fills without gaps or repeats, from its address; otherwise 0. */
uint64_t dense_size(const struct tensor *view);

/* If the program's ops from `first` on are one decode_step, appends it and its layer to the form and returns
 * how many they are. Otherwise 0. */
size_t form_match_decode(struct form *form, struct binding *binding, size_t first);

/* Makes the ports and the parcels. */
bool form_find_transfers(struct form *form, struct binding *binding, struct error *reason);

/* The index of the port or parcel that holds a private operand, or -1. */
int binding_port_of(const struct binding *binding, const struct use *use);
int binding_parcel_of(const struct binding *binding, const struct use *use);

/* Numbers the regions anew and leaves nothing private in the form. */
bool form_strip(struct form *form, const struct binding *binding, struct error *reason);

#endif
