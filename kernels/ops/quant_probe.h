/* Calls of the quantized ops in a few words, with dense operands that have no address yet. The families'
 * probes and the test harness are both written this way. */
#ifndef KILN_KERNELS_QUANT_PROBE_H
#define KILN_KERNELS_QUANT_PROBE_H

#include "kernels/ops/call.h"

/* How an operand is stored. A dtype of 0 leaves that tensor out. */
struct scheme {
    kiln_dtype values, scale, zero;
    int block_rows, block_columns;
};

enum quant_op {
    OP_GEMM_QUANT,
    OP_GROUPED,
    OP_LIST,    /* grouped_gemm with sizes */
    OP_MOE,     /* m tokens, and n is I */
    OP_EXPERTS, /* expert_gemm of m tokens with top_k ids each */
    OP_QUANTIZE,
    OP_DEQUANTIZE, /* these two turn an [m, k] in a's dtype into b's scheme, and back */
};

struct quant_probe {
    enum quant_op op;
    struct scheme a, b;
    int m, n, k;
    int groups, top_k;
    const char *act;  /* with a bias; NULL for neither */
    kiln_dtype out;   /* 0 for the op's default */
    int batch[3];     /* the leading axes of a, up to the first 0 */
    bool shares_rows; /* expert_gemm's a has one row for each token */
};

bool quant_probe_call(const struct quant_probe *probe, struct call *call, struct error *error);

/* Gives a call in host memory valid offsets, sizes and ids, if it has them. Groups are uneven, and some are
 * empty. */
void quant_probe_set_indices(int seed, const struct call *call);

#endif
