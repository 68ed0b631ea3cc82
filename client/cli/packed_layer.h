/* A linear layer as GPTQ and AWQ checkpoints store it, for N outputs, K inputs and G groups of inputs:
 *
 *     P.qweight  i32 [K / per_word, N] in GPTQ, lowest bits first; i32 [K, N / 8] in AWQ, interleaved
 *     P.qzeros   i32 [G, N / per_word], packed in the same order. GPTQ's first format stores each less 1.
 *     P.scales   [G, N]
 *     P.g_idx    [K], the group of each input; only in GPTQ, and optional */
#ifndef KILN_CLI_PACKED_LAYER_H
#define KILN_CLI_PACKED_LAYER_H

#include "client/cli/rewrite.h"

enum packed_format {
    FORMAT_UNKNOWN,
    FORMAT_GPTQ,
    FORMAT_GPTQ_V2,
    FORMAT_AWQ
};

/* Ends with NULL. */
extern const char *const PACKED_FORMAT_NAMES[];

/* What the command line and the checkpoint's configuration say. */
struct packed_hints {
    enum packed_format format;
    int64_t group_size; /* 0 when unknown */
    bool has_act_order; /* so a layer of several groups needs its g_idx */
    bool reorder;       /* allows act-order */
};

struct packed_layer {
    enum packed_format format;
    int bits;
    int64_t n, k, groups, group_size;
    struct stored_array qweight, qzeros, scales;
    char *name;     /* P.weight */
    int32_t *order; /* with act-order, the input that each column takes; else NULL */
};

/* The length of "P." if the name is P.qweight, else -1. */
int packed_layer_prefix(const char *name);

/* Whether the tensor is one of a layer's four, in a file that has its qweight. */
bool packed_layer_owns(const struct safetensors *file, const char *name);

/* Reads and checks the layer of a qweight. Call packed_layer_close even after a failure. */
bool packed_layer_open(struct packed_layer *layer, const struct rewrite *rewrite, const char *qweight,
                       const struct packed_hints *hints, struct error *error);
void packed_layer_close(struct packed_layer *layer);

/* unpack.c: the layer in the output, as codes [N, K] with a scale and a u8 zero [N, G]. */

bool packed_layer_plan(const struct packed_layer *layer, struct rewrite *rewrite, struct error *error);
/* Counts the zero points that GPTQ's first format stored as -1. */
bool packed_layer_write(const struct packed_layer *layer, struct rewrite *rewrite, int64_t *wrapped,
                        struct error *error);

#endif
