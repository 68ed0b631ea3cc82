/* The host side of the Hopper attention kernels, in two parts: the variants and their operands. */
#ifndef KILN_GPU_HOPPER_ATTENTION_HOST_H
#define KILN_GPU_HOPPER_ATTENTION_HOST_H

#include "kernels/gpu/attention/steps.h"
#include "kernels/gpu/hopper/attention_args.h"

/* Whether every row is contiguous and starts on a 16-byte boundary. */
bool hopper_has_aligned_rows(const struct attention_view *view);

bool hopper_can_map_attention(const struct attention_problem *problem);

/* Fills in the boxes and the maps for args->common. */
bool hopper_map_attention(struct gpu *gpu, int tile_keys, struct hopper_attention_args *args,
                          struct error *error);

#endif
