/* The ops along one axis against their references: lengths, dtypes, layouts, aliases and special values. */
#include <string.h>

#include "tests/kernels/rows_case.h"
#include "tests/kernels/suite.h"

static const struct rows_case NORMS[] = {
    {"rms_norm", KILN_BF16, 2, {1, 2048}, .sum_is = "residual"},
    {"rms_norm", KILN_BF16, 2, {3, 4096}, .sum_is = "x", .out_is = "residual"},
    {"rms_norm", KILN_BF16, 2, {2, 8192}, .without = "residual sum", .weight_is_activation = true},
    {"rms_norm", KILN_BF16, 3, {5, 9, 128}, .spacing = PERMUTED, .without = "residual sum", .out_is = "x"},
    {"rms_norm", KILN_BF16, 2, {7, 576}, .without = "weight sum", .eps = "0.5"},
    {"rms_norm", KILN_F32, 2, {3, 2056}, .out_dtype = KILN_BF16, .other_dtype = KILN_BF16},
    {"rms_norm", KILN_F16, 2, {2, 5120}, .other_dtype = KILN_F32},
    {"rms_norm", KILN_F32, 1, {1}, .other_dtype = KILN_F16, .without = "residual"},
    {"rms_norm", KILN_BF16, 2, {2, 33000}, .sum_is = "x", .out_is = "residual"},
    {"rms_norm", KILN_BF16, 2, {6, 72}, .data = DATA_SPECIAL},
    {"rms_norm", KILN_BF16, 2, {0, 64}, .data = DATA_PLAIN},
    {"layer_norm", KILN_F32, 3, {2, 5, 768}, DATA_OFFSET, .sum_is = "residual"},
    {"layer_norm", KILN_F32, 2, {2, 20001}, DATA_OFFSET, .out_is = "x"},
    {"layer_norm", KILN_F16, 2, {300, 8}, .without = "weight"},
    {"layer_norm", KILN_BF16, 2, {3, 3001}, .without = "bias residual sum", .out_dtype = KILN_F32},
    {"layer_norm", KILN_F16, 2, {6, 40}, .data = DATA_SPECIAL},
    {"layer_norm", KILN_F32, 2, {3, 0}, .data = DATA_PLAIN},
};

static const struct rows_case REDUCTIONS[] = {
    {"softmax", KILN_F32, 3, {3, 7, 33}, DATA_WIDE, .scale = "-0.3", .out_is = "x"},
    {"softmax", KILN_BF16, 3, {2, 70, 5}, DATA_WIDE, .dim = "1", .out_dtype = KILN_F32},
    {"softmax", KILN_F32, 2, {2, 2500}, DATA_OFFSET, .scale = "30"},
    {"softmax", KILN_F16, 2, {6, 17000}, DATA_SPECIAL, .out_dtype = KILN_F32, .out_spacing = DENSE},
    {"softmax", KILN_F32, 2, {6, 19}, .data = DATA_SPECIAL},
    {"softmax", KILN_BF16, 2, {11, 1024}, DATA_WIDE, .scale = "-0.3", .out_is = "x"},
    {"softmax", KILN_F32, 2, {2, 8192}, DATA_OFFSET, .out_dtype = KILN_F16},
    {"softmax", KILN_F16, 2, {6, 72}, DATA_SPECIAL, .out_dtype = KILN_F32},
    {"log_softmax", KILN_F32, 2, {300, 8}, .data = DATA_WIDE},
    {"softmax", KILN_F32, 2, {4, 0}, .data = DATA_PLAIN},
    {"log_softmax", KILN_F32, 1, {50257}, DATA_WIDE, .out_is = "x"},
    {"log_softmax", KILN_BF16, 2, {6, 130}, .data = DATA_SPECIAL},
    {"log_softmax", KILN_F16, 2, {9, 4}, .dim = "0"},
    {"sum", KILN_F32, 1, {70001}, .data = DATA_PLAIN},
    {"sum", KILN_BF16, 4, {3, 2, 11, 5}, .dim = "-2", .keepdim = "1", .out_dtype = KILN_F32},
    {"sum", KILN_F16, 2, {6, 300}, .data = DATA_SPECIAL},
    {"sum", KILN_F32, 2, {3, 0}, .data = DATA_PLAIN},
    {"mean", KILN_F32, 3, {2, 13, 384}, .dim = "1"},
    {"mean", KILN_F16, 2, {17000, 2}, DATA_OFFSET, .dim = "0", .spacing = DENSE},
    {"mean", KILN_BF16, 2, {0, 3}, .dim = "0"},
};

static const struct rows_case PICKS[] = {
    {"argmax", KILN_BF16, 2, {2, 128256}, .data = DATA_WIDE},
    {"argmax", KILN_F32, 1, {300001}, DATA_WIDE, .out_dtype = KILN_I32},
    {"argmax", KILN_F32, 2, {12, 1500}, .data = DATA_SPECIAL},
    {"argmax", KILN_F16, 2, {70, 3}, .data = DATA_TIES},
    {"argmax", KILN_BF16, 3, {3, 600, 2}, DATA_TIES, .dim = "1", .keepdim = "1"},
    {"argmax", KILN_F32, 2, {0, 9}, .data = DATA_PLAIN},
    {"top_k", KILN_F32, 2, {2, 50257}, DATA_WIDE, .spacing = DENSE, .k = "50"},
    {"top_k", KILN_BF16, 2, {1, 9000}, DATA_WIDE, .k = "2048", .other_dtype = KILN_I32},
    {"top_k", KILN_F16, 2, {3, 5000}, DATA_TIES, .k = "7", .out_dtype = KILN_F32},
    {"top_k", KILN_F32, 2, {2, 2600}, DATA_TIES, .k = "1400"},
    {"top_k", KILN_F32, 2, {6, 700}, DATA_SPECIAL, .k = "5", .out_dtype = KILN_BF16},
    {"top_k", KILN_BF16, 2, {12, 9}, DATA_SPECIAL, .k = "9"},
    {"top_k", KILN_F16, 3, {2, 64, 5}, DATA_TIES, .k = "8", .dim = "1", .without = "indices"},
    {"top_k", KILN_F16, 2, {6, 300}, DATA_SPECIAL, .k = "70"},
    {"top_k", KILN_F32, 2, {2, 5}, .k = "0"},
};

enum {
    LONG_DRAWS = 2 /* come first */
};

static const struct rows_case DRAWS[] = {
    {"sample", KILN_BF16, 2, {3, 128256}, .data = DATA_WIDE},
    {"sample", KILN_F32, 2, {3, 270001}, .data = DATA_WIDE},
    {"sample", KILN_F32, 2, {17, 4099}, DATA_WIDE, .spacing = DENSE, .out_dtype = KILN_I32},
    {"sample", KILN_F16, 2, {34, 1100}, .data = DATA_PLAIN},
    {"sample", KILN_BF16, 2, {34, 600}, DATA_TIES, .spacing = GAPPED, .out_spacing = REVERSED},
    {"sample", KILN_F32, 2, {36, 520}, .data = DATA_SPECIAL},
    {"sample", KILN_F32, 2, {17, 40}, DATA_OFFSET, .spacing = REVERSED},
    {"sample", KILN_F32, 2, {9, 1300}, DATA_WIDE, .without = "temperature top_k top_p min_p"},
    {"sample", KILN_F16, 2, {17, 1}, .data = DATA_PLAIN},
    {"sample", KILN_F16, 2, {0, 5}, .data = DATA_PLAIN},
};

static void add_cases(struct rig *rig, const char *title, const struct rows_case *cases, int count) {
    for (int i = 0; i < count; i++)
        rig_add_case(rig, rows_sample(title, (uint64_t)i, &cases[i]));
}

static void add_layouts(struct rig *rig) {
    static const char *const OPS_TRIED[] = {"layer_norm", "rms_norm", "softmax", "sum", "argmax", "top_k"};
    for (int i = 0; i < SPACING_COUNT * COUNT(OPS_TRIED); i += rig->options.quick ? 5 : 1) {
        const char *op = OPS_TRIED[i % COUNT(OPS_TRIED)];
        const struct rows_case spec = {op,
                                       GEMM_DTYPES[i / 7 % 3],
                                       4,
                                       {2, 1, 3, i % 4 == 3 ? 523 : 24},
                                       .spacing = i / COUNT(OPS_TRIED),
                                       .out_spacing = i * 4 % REPEATED,
                                       .k = strcmp(op, "top_k") == 0 ? "3" : NULL};
        rig_add_case(rig, rows_sample("layouts", (uint64_t)i, &spec));
    }
}

/* The reference lets a row pass with any index where rounding could change the draw. That must be rare. */
static void check_draws(struct rig *rig) {
    int64_t rows = 0, undecided = 0;
    for (int i = rig->options.quick ? LONG_DRAWS : 0; i < COUNT(DRAWS); i++) {
        struct sample *sample = rows_sample("draws", (uint64_t)i, &DRAWS[i]);
        sample->run_twice = true;
        sample_fill(sample);
        sample_reference(sample);
        for (int64_t row = 0; row < DRAWS[i].shape[0]; row++, rows++)
            undecided += sample->expected[op_operand_index(&sample_op, "out")].bounds[row] > 0;
        rig_check_case(rig, sample);
        sample_destroy(sample);
    }
    must(undecided * 50 < rows,
         &(struct error){KILN_DEVICE_ERROR, "the reference leaves too many draws open"});
}

void check_rows_cases(struct rig *rig) {
    add_cases(rig, "norms", NORMS, COUNT(NORMS));
    add_cases(rig, "reductions", REDUCTIONS, COUNT(REDUCTIONS));
    add_cases(rig, "picks", PICKS, COUNT(PICKS));
    add_layouts(rig);
    check_draws(rig);
}
