/* The cases of the convert family, all of which are exact. */
#include "kernels/core/random.h"
#include "kernels/ops/convert_problem.h"
#include "protocol/dtype.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

static const kiln_dtype CODES[] = {KILN_E4M3, KILN_U4,   KILN_I8, KILN_E2M1,    KILN_E5M2FNUZ,
                                   KILN_I4,   KILN_E5M2, KILN_U8, KILN_E4M3FNUZ};
static const kiln_dtype SCALES[] = {KILN_F32, KILN_F32, KILN_F16, KILN_BF16, KILN_E8M0};
static const int BLOCKS[][2] = {{1, 128}, {1, 0}, {1, 32}, {128, 128}, {0, 0}, {1, 64},
                                {0, 1},   {3, 7}, {1, 1},  {16, 256},  {1, 16}};

static struct quant_case random_case(enum quant_op op, int index, uint64_t *state) {
    const int *block = BLOCKS[index % COUNT(BLOCKS)];
    struct scheme codes = {CODES[index % COUNT(CODES)], SCALES[random_between(state, 0, COUNT(SCALES) - 1)],
                           0, block[0], block[1]};
    if (dtype_is_integer(codes.values) && codes.scale != KILN_E8M0 && random_bits(state) % 3)
        codes.zero = random_bits(state) % 4 == 0     ? GEMM_DTYPES[index % 3]
                     : dtype_least(codes.values) < 0 ? KILN_I8
                                                     : KILN_U8;
    return (struct quant_case){{op, {.values = GEMM_DTYPES[random_between(state, 0, 2)]}, .b = codes},
                               .a_spacing = DENSE,
                               .b_spacing = DENSE,
                               .scale_spacing = DENSE,
                               .out_spacing = DENSE};
}

static void add_aligned(struct rig *rig, enum quant_op op, int count) {
    static const int SHAPES[][2] = {{9, 384},    {131, 160}, {2, 4352},   {5, 14336},
                                    {300, 1152}, {2, 70016}, {1100, 2048}};
    int shapes = rig->options.quick ? 2 : rig_is_large(rig) ? COUNT(SHAPES) : 4;
    uint64_t state = op;
    for (int i = 0; i < count; i++) {
        struct quant_case spec = random_case(op, i, &state);
        const int *shape = SHAPES[random_between(&state, 0, shapes - 1)];
        spec.call.m = shape[0];
        spec.call.k = shape[1];
        spec.call.batch[0] = i % 5 == 4 ? 2 : 0;
        spec.scale_spacing = i % 4 == 3 ? SWAPPED : DENSE;
        spec.data = i % 6 == 5 ? DATA_NAN : DATA_RANDOM;
        rig_add_case(rig, quant_sample("aligned blocks", (uint64_t)i, &spec));
    }
}

static void add_odd(struct rig *rig, enum quant_op op, int count) {
    static const int BATCHES[][3] = {{0}, {3}, {2, 3}, {2, 1, 2}};
    static const kiln_dtype ZEROS[] = {KILN_I32, KILN_I64, KILN_F64, KILN_U4, KILN_I4, KILN_E4M3};
    uint64_t state = op;
    for (int i = 0; i < count; i++) {
        struct quant_case spec = random_case(op, i, &state);
        spec.call.m = (int)random_between(&state, i % 16 != 15, 9);
        spec.call.k = (int)random_between(&state, 1, i % 3 ? 140 : 4);
        for (int axis = 0; axis < 3; axis++)
            spec.call.batch[axis] = BATCHES[i % COUNT(BATCHES)][axis];
        enum spacing *spacings[] = {&spec.a_spacing, &spec.b_spacing, &spec.scale_spacing, &spec.out_spacing};
        for (int j = 0; j < COUNT(spacings); j++)
            *spacings[j] = (enum spacing)random_between(&state, 0, REPEATED - 1);
        if (op == OP_DEQUANTIZE) {
            spec.shared_scales = i % 3 == 0;
            spec.call.b.zero = i % 2 ? ZEROS[i / 2 % COUNT(ZEROS)] : spec.call.b.zero;
        }
        if (op == OP_DEQUANTIZE || spec.call.m > 0)
            rig_add_case(rig, quant_sample("odd layouts", (uint64_t)i, &spec));
    }
}

static void add_special_values(struct rig *rig, int count) {
    uint64_t state = 1;
    for (int i = 0; i < count; i++) {
        struct quant_case spec = random_case(OP_QUANTIZE, i, &state);
        spec.call.b.block_rows = 1;
        spec.call.b.block_columns = i % 4 == 3 ? 0 : 32 << i % 4;
        spec.call.m = 9;
        spec.call.k = i % 5 == 4 ? 231 : 256;
        spec.data = DATA_EDGE_BLOCKS;
        rig_add_case(rig, quant_sample("extreme blocks", (uint64_t)i, &spec));
        spec.data = DATA_HALFWAY;
        rig_add_case(rig, quant_sample("ties", (uint64_t)i, &spec));
        spec.call.op = OP_DEQUANTIZE;
        spec.call.m = 1 << dtype_bits(spec.call.b.values);
        spec.call.k = i % 2 ? 32 : 3;
        spec.data = DATA_CODES_IN_B;
        rig_add_case(rig, quant_sample("every code", (uint64_t)i, &spec));
    }
}

/* The copies that a product makes of its rows, their scales, its bias and its result. */
static void add_copies(struct rig *rig, int count) {
    static const char *const SCHEMES[] = {"mxfp4", "odd-blocks", "w4a32", "int8-unscaled",
                                          "bf16",  "fp8-block",  "f32"};
    for (int i = 0; i < count; i++) {
        const struct named_scheme *scheme = quant_scheme(SCHEMES[i % COUNT(SCHEMES)]);
        struct quant_case spec = {{OP_GEMM_QUANT, scheme->a, scheme->b, 4, 8, i % 3 ? 37 : 64, .batch = {3}},
                                  .a_spacing = i % 2 ? PERMUTED : REVERSED,
                                  .scale_spacing = PERMUTED,
                                  .out_spacing = PERMUTED,
                                  .full_bias = true};
        spec.call.act = i % 2 ? NULL : "none";
        struct sample *sample = quant_sample("copies", (uint64_t)i, &spec);
        sample->family = &convert_family;
        rig_add_case(rig, sample);
    }
}

void check_convert_cases(struct rig *rig) {
    int count = rig->options.quick  ? COUNT(CODES)
                : rig_is_large(rig) ? COUNT(CODES) * COUNT(BLOCKS)
                                    : 4 * COUNT(CODES);
    add_aligned(rig, OP_QUANTIZE, count);
    add_aligned(rig, OP_DEQUANTIZE, count / 2);
    add_odd(rig, OP_QUANTIZE, count);
    add_odd(rig, OP_DEQUANTIZE, count);
    add_special_values(rig, count);
    add_copies(rig, rig->options.quick ? 4 : 14);
}
