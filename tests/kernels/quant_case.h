/* A case of the quantized ops in a few words. What is left zero is the plain, fast kind. */
#ifndef KILN_TESTS_QUANT_CASE_H
#define KILN_TESTS_QUANT_CASE_H

#include "kernels/ops/quant_probe.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/rig.h"

enum quant_data {
    DATA_RANDOM,
    DATA_NAN,         /* one in each float input but the logits */
    DATA_WIDE_ZEROS,  /* zeros cover their own dtype, and not only the codes' range */
    DATA_CODES_IN_A,  /* row r of a holds code r throughout, and b is ones */
    DATA_CODES_IN_B,  /* and the other way round */
    DATA_SKEWED,      /* all rows in one group, or all tokens on the same experts */
    DATA_TIED_LOGITS, /* few distinct values, with both zeros */
    DATA_WILD_LOGITS, /* NaN, infinities and huge values */
    DATA_BAD_IDS,     /* some name no expert */
    DATA_EDGE_BLOCKS, /* to quantize: rows of zeros, NaN, infinities, one sign, and extreme sizes */
    DATA_HALFWAY,     /* to quantize: a power of two as the scale, and values on and beside every tie */
};

struct quant_case {
    struct quant_probe call;
    enum spacing a_spacing, b_spacing, scale_spacing, out_spacing; /* indices and logits lie as scales do */
    enum quant_data data;
    bool wide_indices;    /* i64 */
    bool b_is_activation; /* not weights */
    bool shared_scales;   /* the leading axes of scales and zeros have size 1 */
    bool full_bias;       /* of out's shape */
};

enum {
    BLOCK_SCHEME_COUNT = 7,
    QUANT_COMMON_SCHEMES = 12 /* the first ones, which get the most checks */
};

struct named_scheme {
    const char *name;
    struct scheme a, b;
};

/* Every scheme that the docs name. Each that has kernels of its own comes before the rest. */
extern const struct named_scheme QUANT_SCHEMES[];
extern const int QUANT_SCHEME_COUNT;
const struct named_scheme *quant_scheme(const char *name);

/* block_cases.c: one for each block dtype. */
extern const struct named_scheme BLOCK_SCHEMES[BLOCK_SCHEME_COUNT];

/* Whether the device is a real GPU, which needs large cases and can afford them. */
bool rig_is_large(const struct rig *rig);

/* A sample with the case as its call, not yet filled. Whatever no row may read is NaN. */
struct sample *quant_sample(const char *title, uint64_t seed, const struct quant_case *spec);

/* quant_data.c: the `edit` of such a sample, whose `detail` is its quant_data. */
void quant_edit(struct sample *sample);

/* Sets the `index`th element in row-major order. In a block dtype it multiplies the whole block instead. */
void put_element(const struct tensor *tensor, int64_t index, double value);

#endif
