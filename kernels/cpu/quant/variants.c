#include "kernels/cpu/quant/variants.h"

#include "kernels/cpu/quant/piece.h"
#include "kernels/cpu/quant/plans.h"
#include "kernels/ops/convert_problem.h"
#include "kernels/ops/routing_problem.h"
#include "kernels/ops/unblock_problem.h"

static const struct knob_advice ADVICE[] = {
    {"mc", false, 2, {96, 192}},
    {"nc", false, 4, {64, 128, 256, 512}},
    {0},
};

#define VARIANTS(isa, title)                                                                                 \
    {                                                                                                        \
        {.name = "quant_" #isa,                                                                              \
         .family = &quant_gemm_family,                                                                       \
         .summary = title ": streams the weights for few rows, and packs them for many",                     \
         .advice = ADVICE,                                                                                   \
         .knobs = {{"mc", 0, 0, PACKED_MAX_SIDE}, {"nc", 0, 0, QUANT_MAX_BLOCK_COLS}},                       \
         .detail = &quant_kernels_##isa,                                                                     \
         .fits = quant_product_fits,                                                                         \
         .plan = plan_quant_product},                                                                        \
            {.name = "routing_" #isa,                                                                        \
             .family = &routing_family,                                                                      \
             .summary = title ": bounds offsets, chooses experts and adds their results",                    \
             .detail = &quant_kernels_##isa,                                                                 \
             .fits = variant_fits_all,                                                                       \
             .plan = plan_routing},                                                                          \
            {.name = "convert_" #isa,                                                                        \
             .family = &convert_family,                                                                      \
             .summary = title ": quantizes, dequantizes and copies",                                         \
             .detail = &quant_kernels_##isa,                                                                 \
             .fits = variant_fits_all,                                                                       \
             .plan = plan_convert},                                                                          \
            {.name = "unblock_" #isa,                                                                        \
             .family = &unblock_family,                                                                      \
             .summary = title ": decodes and looks up rows of blocks",                                       \
             .detail = &quant_kernels_##isa,                                                                 \
             .fits = variant_fits_all,                                                                       \
             .plan = plan_unblock},                                                                          \
    }

const struct variant CPU_QUANT_VARIANTS[ISA_COUNT][CPU_QUANT_VARIANTS_PER_ISA] = {
    [ISA_GENERIC] = VARIANTS(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = VARIANTS(avx2, "AVX2"),
    [ISA_AVX512] = VARIANTS(avx512, "AVX-512"),
#endif
};
