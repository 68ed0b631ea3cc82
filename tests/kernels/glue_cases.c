/* The element-wise ops, the look-ups and rope against their references: values, dtypes and layouts. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/core/random.h"
#include "protocol/dtype.h"
#include "protocol/half.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/suite.h"

static const char *const UNARY[] = {"relu",
                                    "gelu",
                                    "gelu_tanh",
                                    "silu",
                                    "sigmoid",
                                    "tanh",
                                    "exp",
                                    "log",
                                    "neg",
                                    "abs",
                                    "sqrt",
                                    "rsqrt",
                                    "reciprocal",
                                    "sin",
                                    "cos",
                                    "copy",
                                    "clamp min=-0.5 max=3",
                                    "clamp min=1 max=-1",
                                    "clamp max=0"};
static const char *const BINARY[] = {"add", "sub alpha=0.3", "mul", "div", "maximum", "minimum", "pow"};
static const char *const ACTIVATIONS[] = {"silu", "gelu", "gelu_tanh", "relu", "none"};
static const char *const DTYPES[] = {"f32", "bf16", "f16", "i64", "i32", "i8", "u8"};

enum {
    FLOAT_DTYPES = 3
};

static const double SPECIALS[] = {NAN,      INFINITY, -INFINITY, 0,      -0.0, 1,      -1,      2,
                                  -2,       3,        -3,        0.5,    -0.5, 1e-40,  FLT_MIN, FLT_MAX,
                                  -FLT_MAX, 88.7,     89,        -87.5,  -103, 1.0001, 65504,   255.9,
                                  -128.9,   0x1p31,   -0x1p63,   0x1p24, 0.29, 0.31,   M_PI,    1e6};

/* Two inputs meet in every pair. */
static void store_specials(struct sample *sample) {
    const struct operand_spec *operands = sample->calls[0].op->operands;
    store_cycle(sample, operands[0].name, SPECIALS, COUNT(SPECIALS), 1);
    if (!operands[1].is_output)
        store_cycle(sample, operands[1].name, SPECIALS, COUNT(SPECIALS), COUNT(SPECIALS));
}

/* Half have any exponent, and half lie where the functions bend. */
static void store_all_magnitudes(struct sample *sample) {
    struct tensor x = sample_operand(sample, sample->calls[0].op->operands[0].name, sample->image);
    uint64_t random = sample->seed;
    for (int64_t i = 0; i < tensor_elements(&x); i++)
        host_store(&x, i,
                   i % 2 ? f32_from_bits((uint32_t)random_between(&random, 0, UINT32_MAX))
                         : ldexp(host_value(&x, i), (int)random_between(&random, -3, 7)));
}

/* Every bit of the first two operands is random, so that sums and products wrap. */
static void store_any_integers(struct sample *sample) {
    uint64_t random = sample->seed;
    for (int i = 0; i < 2; i++) {
        struct tensor x = sample_operand(sample, sample->calls[0].op->operands[i].name, sample->image);
        for (int64_t byte = 0; byte < tensor_elements(&x) * dtype_size(x.dtype); byte++)
            ((uint8_t *)host_element(&x, 0))[byte] = (uint8_t)random_between(&random, 0, UINT8_MAX);
    }
}

static void add_edited(struct rig *rig, struct sample *sample, void (*edit)(struct sample *sample)) {
    sample->edit = edit;
    rig_add_case(rig, sample);
}

static void add_functions(struct rig *rig) {
    const int count = rig->options.quick ? 1001 : 20001;
    for (int i = 0; i < COUNT(UNARY); i++) {
        add_edited(rig, glue_sample("all magnitudes", i, "%s x=f32[%d] out=f32[%d]", UNARY[i], count, count),
                   store_all_magnitudes);
        for (int j = 0; j < FLOAT_DTYPES; j++)
            add_edited(rig, glue_sample("special values", i, "%s x=%s[40] out=x", UNARY[i], DTYPES[j]),
                       store_specials);
    }
    for (int i = 0; i < COUNT(BINARY); i++) {
        add_edited(rig,
                   glue_sample("all magnitudes", i, "%s a=f32[%d] b=f32[%d] out=b", BINARY[i], count, count),
                   store_all_magnitudes);
        rig_add_case(rig,
                     glue_sample("a scalar", i, "%s a=bf16[3,24] scalar=%d out=f16[3,24]", BINARY[i], i - 9));
        for (int j = 0; j < FLOAT_DTYPES; j++)
            add_edited(rig,
                       glue_sample("special values", i, "%s a=%s[1024] b=%s[1024] out=a", BINARY[i],
                                   DTYPES[j], DTYPES[j]),
                       store_specials);
    }
    for (int i = 0; i < COUNT(ACTIVATIONS) * FLOAT_DTYPES; i++) {
        const char *dtype = DTYPES[i % FLOAT_DTYPES];
        struct sample *sample =
            glue_sample("activations", i, "gated_act act=%s gate=%s[3,344]/0 up=%s[3,344] out=up",
                        ACTIVATIONS[i / FLOAT_DTYPES], dtype, dtype);
        add_edited(rig, sample, i % 2 ? store_specials : NULL);
    }
    add_edited(rig,
               glue_sample("all magnitudes", 0, "clamped_swiglu gate=f32[%d] up=f32[%d] out=up limit=0.5",
                           count, count),
               store_all_magnitudes);
    add_edited(rig, glue_sample("special values", 0, "clamped_swiglu gate=f32[1024] up=f32[1024] out=gate"),
               store_specials);
}

static void add_integers(struct rig *rig) {
    static const char *const OPS_ON_INTEGERS[] = {"add alpha=-3", "sub", "mul", "maximum", "minimum"};
    for (int i = 0; i < COUNT(OPS_ON_INTEGERS); i++) {
        const char *op = OPS_ON_INTEGERS[i];
        add_edited(rig, glue_sample("integers", i, "%s a=i64[3,9] b=i32[9] out=a", op), store_any_integers);
        add_edited(rig, glue_sample("integers", i, "%s a=i32[3,1] b=i32[3,9] out=b", op), store_any_integers);
        rig_add_case(rig, glue_sample("integers", i, "%s a=i32[13]/%d scalar=-2 out=i64[13]", op, REVERSED));
    }
    for (int i = 0; i < COUNT(DTYPES); i++) {
        const char *dtype = DTYPES[i];
        rig_add_case(rig, glue_sample("fill", i, "fill out=%s[3,21]/%d value=%d", dtype, i, 100 - i));
        rig_add_case(rig,
                     glue_sample("where", i, "where condition=u8[5,1,12] a=%s[3,12] b=%s[] out=%s[5,3,12]",
                                 dtype, dtype, dtype));
        for (int j = 0; j < COUNT(DTYPES); j++)
            add_edited(rig, glue_sample("conversions", j, "copy x=%s[37] out=%s[2,37]", dtype, DTYPES[j]),
                       i < FLOAT_DTYPES ? store_specials : store_any_integers);
    }
}

static const char *const CASES[] = {
    "add a=f32[] b=f16[] out=bf16[]",
    "add a=bf16[0,8] b=bf16[8] out=bf16[0,8]",
    "add a=bf16[1,2048] b=bf16[1,2048] out=b alpha=0.5",
    "mul a=f16[2,1,3,1,2,1,2,8] b=f16[3,1,2,1,2,1,8] out=f16[2,3,3,2,2,2,2,8]",
    "mul a=f16[5,3,16]/7 b=f16[3,16] out=f16[5,3,16]",
    "div a=f32[700,1] b=bf16[1,3] out=f32[700,3]",
    "sub a=f32[7,5003]/0 b=f32[7,1] out=a",
    "add a=bf16[70001] b=bf16[] out=bf16[70001]/4",
    "pow a=f32[50] scalar=2 out=f32[50]",
    "pow a=f32[50] scalar=3 out=a",
    "pow a=f32[50] scalar=0.5 out=a",
    "where condition=u8[4,1] a=f16[4,9]/6 b=f32[9] out=a",
    "where condition=u8[33]/4 a=f32[33] b=f32[33] out=b",
    "fill out=f32[] value=-inf",
    "fill out=bf16[4,64] value=0.1",
    "fill out=i64[3] value=-9007199254740991",
    "fill out=u8[2,0]",
    "copy x=e4m3[5,48]/0 out=e4m3[5,48]",
    "copy x=i64[9,7]/8 out=i64[9,7]",
    "copy x=f32[2,9,12]/7 out=f32[2,9,12]",
    "copy x=u8[] out=u8[19]",
    "embedding weight=bf16[50,2048] ids=i32[1] out=bf16[1,2048]",
    "embedding weight=bf16[50,576] ids=i64[2,35] out=f32[2,35,576]",
    "embedding weight=f32[3,40000] ids=i32[2] out=f32[2,40000]",
    "embedding weight=f32[9,13] ids=i64[] out=f16[13]",
    "embedding weight=f16[9,1] ids=i32[2,1,3,2,2]/0 out=f16[2,1,3,2,2,1]",
    "embedding weight=f16[0,8] ids=i32[0] out=f16[0,8]",
    "clamped_swiglu gate=bf16[3,24] up=f16[24] out=f32[3,24] alpha=-3 limit=0.25",
    "gather x=f32[5,61] ids=i32[5,4]/0 out=f32[5,4]",
    "gather x=f16[7,3,5] ids=i64[9,2,5] out=f32[9,2,5] dim=0",
    "gather x=i64[1,9,3] ids=i32[4,6,3] out=i32[4,6,3] dim=1 checked=0",
    "gather x=i32[3,9] ids=i64[3,8] out=i64[3,8] checked=0",
    "gather x=bf16[300,7] ids=i32[300,130] out=f16[300,130] checked=0",
    "gather x=f32[2,0] ids=i32[2,0] out=f32[2,0]",
    "scatter x=f32[300] ids=i64[300] out=f16[1001]",
    "scatter x=bf16[] ids=i32[3,4] out=bf16[5,7]/0 checked=0",
    "scatter x=i32[4,1] ids=i32[4,3] out=i64[5,3] dim=0",
    "rope x=bf16[1,32,64] positions=i32[1] out=x theta=500000",
    "rope x=bf16[70,9,64]/0 positions=i64[70] out=bf16[70,9,64] scale=1.2",
    "rope x=f16[5,43,48] positions=i32[5] frequencies=f32[24] out=x interleaved=1",
    "rope x=f32[9,3,128] positions=i32[9] out=f32[9,3,128] theta=1000000",
    "rope x=f32[2,1,600] positions=i32[2] out=x interleaved=1",
    "rope x=bf16[2,130,272] positions=i32[2] out=x",
    "rope x=f16[3,2,80] positions=i64[3] out=f16[3,2,80] rotary_size=32",
    "rope x=bf16[3,2,7] positions=i32[3] frequencies=f32[3]/4 out=f32[3,2,7] rotary_size=6 interleaved=1",
    "rope x=f16[3,2,8] positions=i32[3] out=x rotary_size=2",
    "rope x=f16[3,2,8] positions=i32[3] out=f32[3,2,8] rotary_size=0",
    "rope x=bf16[2,3,4,2,16]/7 positions=i32[2,1,4] out=bf16[2,3,4,2,16]",
    "rope x=f32[2,16] positions=i64[] out=x",
    "rope x=f32[3,0,16] positions=i32[3] out=x",
};

/* Each spacing is tried on an input and on an output. */
static void add_layouts(struct rig *rig) {
    for (int i = 0; i < 2 * SPACING_COUNT; i++) {
        int in = i < SPACING_COUNT ? i : PITCHED,
            out = i < SPACING_COUNT ? PITCHED : i % SPACING_COUNT % REPEATED;
        const char *dtype = DTYPES[i % FLOAT_DTYPES];
        rig_add_case(rig,
                     glue_sample("layouts", i, "gated_act gate=%s[3,5,40]/%d up=%s[3,5,40] out=%s[3,5,40]/%d",
                                 dtype, in, dtype, dtype, out));
        rig_add_case(rig, glue_sample("layouts", i, "copy x=bf16[3,5,24]/%d out=bf16[3,5,24]/%d", in, out));
        rig_add_case(rig, glue_sample("layouts", i,
                                      "embedding weight=f16[11,24]/%d ids=i64[3,5]/%d out=f16[3,5,24]/%d", in,
                                      out, out));
        rig_add_case(
            rig, glue_sample("layouts", i,
                             "rope x=bf16[5,3,32]/%d positions=i32[5]/%d out=bf16[5,3,32]/%d interleaved=%d",
                             in, out, out, i / 2 % 2));
    }
}

/* One id for a whole row, which takes the kernels with wide accesses if the rows allow. */
static void add_indexed_rows(struct rig *rig) {
    for (int i = 0; i < 24; i++) {
        const char *from = DTYPES[i % FLOAT_DTYPES], *to = DTYPES[i % 2 ? 0 : i % FLOAT_DTYPES];
        const int columns = i % 4 < 3 ? 24 : 13, spacing = i % 8 < 6 ? DENSE : GAPPED, checked = i % 5 > 2;
        struct sample *sample =
            i < 12 ? glue_sample("indexed rows", i,
                                 "gather x=%s[2,9,%d]/%d ids=i32[2,5,1] out=%s[2,5,%d] dim=1 checked=%d",
                                 from, columns, spacing, to, columns, checked)
                   : glue_sample("indexed rows", i,
                                 "scatter x=%s[2,5,%d] ids=i64[2,5,1] out=%s[2,9,%d]/%d dim=1 checked=%d",
                                 from, columns, to, columns, spacing, checked);
        struct tensor *ids = &sample->calls[0].operands[1];
        ids->shape[2] = columns;
        ids->strides[2] = 0;
        rig_add_case(rig, sample);
    }
}

static void store_specials_to_turn(struct sample *sample) {
    store_cycle(sample, "x", (const double[]){NAN, 1, 2, INFINITY, 3, -INFINITY, 0.5}, 7, 1);
    store_cycle(sample, "positions", (const double[]){1, INT32_MAX, -0x1p40, 0x1p24 + 1}, 4, 1);
}

void check_glue_cases(struct rig *rig) {
    add_functions(rig);
    add_integers(rig);
    add_layouts(rig);
    add_indexed_rows(rig);
    for (int i = 0; i < COUNT(CASES); i++)
        rig_add_case(rig, glue_sample("shapes", i, "%s", CASES[i]));
    add_edited(rig, glue_sample("special values", 0, "rope x=f32[4,2,32] positions=i64[4] out=x"),
               store_specials_to_turn);
    add_edited(rig,
               glue_sample("special values", 0, "rope x=f16[4,2,32] positions=i64[4] out=x interleaved=1"),
               store_specials_to_turn);
}
