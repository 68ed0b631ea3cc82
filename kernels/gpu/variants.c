#include "kernels/gpu/variants.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/append/args.h"
#include "kernels/gpu/attention/steps.h"
#include "kernels/gpu/blas/variants.h"
#include "kernels/gpu/blocks/args.h"
#include "kernels/gpu/decode/args.h"
#include "kernels/gpu/delta/args.h"
#include "kernels/gpu/elementwise/args.h"
#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/hopper/blocks_args.h"
#include "kernels/gpu/hopper/quant_host.h"
#include "kernels/gpu/quant_variants.h"
#include "kernels/gpu/rows/args.h"

static const struct variant *const PORTABLE_LISTS[] = {PORTABLE_GEMM_VARIANTS,
                                                       PORTABLE_MULTI_VARIANTS,
                                                       PORTABLE_BLAS_VARIANTS,
                                                       VENDOR_BLAS_VARIANTS,
                                                       APPEND_VARIANTS,
                                                       ELEMENTWISE_VARIANTS,
                                                       DECODE_VARIANTS,
                                                       DELTA_VARIANTS,
                                                       PORTABLE_ATTENTION_VARIANTS,
                                                       PORTABLE_QUANT_VARIANTS,
                                                       BLOCKS_VARIANTS,
                                                       PORTABLE_ROUTING_VARIANTS,
                                                       ROWS_VARIANTS,
                                                       PORTABLE_CONVERT_VARIANTS,
                                                       NULL};
static const struct variant *const HOPPER_LISTS[] = {
    HOPPER_GEMM_VARIANTS,       HOPPER_ATTENTION_VARIANTS, HOPPER_STREAM_VARIANTS, HOPPER_BLOCKS_VARIANTS,
    HOPPER_WIDE_QUANT_VARIANTS, HOPPER_GATED_VARIANTS,     HOPPER_MULTI_VARIANTS,  NULL};
static const struct variant *const AMD_LISTS[] = {PORTABLE_LARGE_GEMM_VARIANTS, NULL};

const char *const SHARED_KERNELS[] = {"gemm_finish",       "delta_prepare",     "attention_block_lists",
                                      "attention_combine", "attention_prepare", "shuttle",
                                      "decode_fold",       "blas_finish",       NULL};

static bool add_lists(struct variant_list *variants, const struct variant *const *lists,
                      struct error *error) {
    for (; *lists; lists++) {
        for (const struct variant *variant = *lists; variant->name; variant++) {
            const struct variant **grown =
                realloc(variants->list, (variants->count + 1) * sizeof(struct variant *));
            if (!grown)
                return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the list of kernels");
            grown[variants->count++] = variant;
            variants->list = grown;
        }
    }
    return true;
}

bool variants_possible(const struct gpu_facts *facts, struct variant_list *variants, struct error *error) {
    const struct variant *quantized[] = {
        PORTABLE_MATRIX_VARIANTS[facts->amd ? facts->amd->matrix : MATRIX_PLAIN], NULL};
    return add_lists(variants, PORTABLE_LISTS, error) && add_lists(variants, quantized, error) &&
           (!facts->has_wgmma || add_lists(variants, HOPPER_LISTS, error)) &&
           (!facts->amd || add_lists(variants, AMD_LISTS, error));
}

const struct variant *variant_of_kernel(const struct variant_list *variants, const char *kernel) {
    const struct variant *longest = NULL;
    for (size_t i = 0; i < variants->count; i++) {
        const struct variant *variant = variants->list[i];
        size_t length = strlen(variant->name);
        if (strncmp(kernel, variant->name, length) == 0 && (kernel[length] == '_' || !kernel[length]) &&
            (!longest || length > strlen(longest->name)))
            longest = variant;
    }
    return longest;
}

static bool has_kernel(const struct amd_kernels *kernels, const struct variant_list *variants,
                       const struct variant *variant) {
    for (size_t i = 0; i < kernels->count; i++)
        if (variant_of_kernel(variants, kernels->list[i].name) == variant)
            return true;
    return false;
}

bool variants_built(const struct gpu_facts *facts, const char *objects_dir, struct variant_list *variants,
                    struct error *error) {
    if (!variants_possible(facts, variants, error))
        return false;
    if (!facts->amd)
        return true;
    struct amd_kernels kernels = {0};
    struct variant_list possible = {0};
    bool ok = amd_read_objects(objects_dir, facts->amd, &kernels, error) &&
              variants_possible(facts, &possible, error);
    variants->count = 0;
    for (size_t i = 0; ok && i < possible.count; i++)
        /* The steps around a vendor's product lie in the portable one's object. */
        if (has_kernel(&kernels, &possible,
                       possible.list[i]->needs_blas ? PORTABLE_BLAS_VARIANTS : possible.list[i]))
            variants->list[variants->count++] = possible.list[i];
    free(possible.list);
    free(kernels.list);
    return ok;
}
