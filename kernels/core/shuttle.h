/* A list of small copies that one launch carries out, so that a plan with fixed addresses can gather from and
 * scatter to places that change with each run. The daemon writes it, and it is trusted. The list and the
 * pieces may lie in device or pinned memory, but no launch may write the list. Nothing behind a shuttle
 * starts early. Device code includes this file too. */
#ifndef KILN_KERNELS_SHUTTLE_H
#define KILN_KERNELS_SHUTTLE_H

#include <stdint.h>

enum {
    SHUTTLE_PIECE_BYTES = 16 << 10
};

/* Fastest when both addresses are multiples of 16. No piece writes what another reads or writes. */
struct shuttle_piece {
    uint64_t from, to;
    uint64_t size; /* at most SHUTTLE_PIECE_BYTES */
    uint64_t unused;
} __attribute__((aligned(16)));

/* Room for the launch's `most_pieces` follows it. */
struct shuttle_list {
    uint32_t count;
} __attribute__((aligned(16)));

#endif
