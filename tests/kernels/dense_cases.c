/* gemm_multi's kernels, and the dense ops that lower to other ops' kernels. */
#include <stdio.h>
#include <string.h>

#include "kernels/cpu/openblas.h"
#include "kernels/ops/gemm_multi.h"
#include "protocol/dtype.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/suite.h"

struct multi_case {
    int m, n, k;
    int counts[3];            /* of a's, b's and d's */
    enum spacing first, more; /* of a0, b0, d0 and out, and of the other terms */
};

static const char *const DTYPES[] = {"bf16", "f16", "f32"};

/* The ops follow from the seed. */
static struct sample *multi_sample(struct multi_case spec, int seed, const char *dtype) {
    static const char *const OPS_BY_BIT[] = {"add", "mul"};
    const int sizes[][2] = {{spec.m, spec.k}, {spec.k, spec.n}, {spec.m, spec.n}};
    char words[400] = "", *end = words;
    for (int group = 0; group < 3; group++)
        for (int i = 0; i < spec.counts[group]; i++)
            end += sprintf(end, "%c%d=%s[%d,%d]/%d ", "abd"[group], i, dtype, sizes[group][0],
                           sizes[group][1], i ? spec.more : spec.first);
    end += sprintf(end, "d_ops=");
    for (int i = 0; i < spec.counts[2]; i++)
        end += sprintf(end, "%s%s", i ? "," : "", OPS_BY_BIT[(seed + i) % 2]);
    struct sample *sample =
        glue_sample("multi", (uint64_t)seed, "gemm_multi %s a_op=%s b_op=%s out=%s[%d,%d]/%d", words,
                    OPS_BY_BIT[seed % 2], OPS_BY_BIT[seed / 2 % 2], dtype, spec.m, spec.n, spec.first);
    sample->family = &gemm_multi_family;
    return sample;
}

static void add_multi_shapes(struct rig *rig) {
    static const struct multi_case CASES[] = {
        {1, 1, 1, {2, 2, 1}, DENSE, DENSE},
        {3, 40, 0, {2, 2, 2}, PITCHED, PITCHED},
        {5, 19, 67, {4, 4, 4}, MISALIGNED, GAPPED},
        {7, 40, 72, {2, 1, 1}, SWAPPED, SWAPPED},
        {9, 24, 40, {3, 1, 0}, PITCHED, REPEATED},
        {66, 24, 40, {2, 3, 2}, SWAPPED, PITCHED},
        {67, 21, 35, {1, 2, 3}, REVERSED, SWAPPED},
        {70, 40, 72, {1, 1, 2}, PITCHED, PITCHED},
        {70, 41, 37, {1, 1, 1}, PITCHED, PITCHED},
        {131, 136, 40, {2, 2, 2}, PITCHED, UPSIDE_DOWN},
        /* Those from here on cross the larger tiles, and the CPU's steps and slabs. */
        {257, 264, 136, {1, 1, 2}, DENSE, DENSE},
        {300, 520, 72, {1, 1, 4}, PITCHED, REPEATED},
        {520, 392, 200, {1, 1, 3}, SWAPPED, PITCHED},
        {129, 1100, 24, {2, 2, 1}, DENSE, DENSE},
        {40, 40, 4200, {2, 1, 1}, SWAPPED, DENSE},
        {70, 24, 4200, {2, 2, 2}, DENSE, DENSE},
    };
    const int count = rig->options.quick ? 10 : COUNT(CASES);
    for (int i = 0; i < count * COUNT(DTYPES); i++)
        if (!rig->options.quick || i % 3 != i / 3 % 2)
            rig_add_case(rig, multi_sample(CASES[i / 3], i + i / 6, DTYPES[i % 3]));
}

static void add_described(struct rig *rig, const char *const *calls, int count) {
    for (int i = 0; i < count; i++) {
        struct sample *sample = glue_sample("dense", (uint64_t)i, "%s", calls[i]);
        sample->family = &gemm_multi_family; /* gemm's variants have their own cases */
        rig_add_case(rig, sample);
    }
}

/* In place, so that a tile which runs twice shows. */
static void check_multi_yields(struct rig *rig) {
    static const enum pacing PACINGS[] = {YIELD_FIRST, YIELD_LATE};
    const int m = rig->device->info.poll_does_work ? 128 * (rig->device->info.units + 2) : 520;
    const int n = rig->device->info.poll_does_work ? 512 : 72;
    struct sample *sample =
        glue_sample("multi", 1, "gemm_multi a0=bf16[%d,8] b0=bf16[8,%d] d0=bf16[%d,%d] out=d0", m, n, m, n);
    sample->family = &gemm_multi_family;
    sample_fill(sample);
    rig->device->worker_limit = 2;
    for (int i = 0; i < rig->contender_count; i++)
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, rig->options.quick ? 1 : COUNT(PACINGS),
                           0);
    rig->device->worker_limit = 0;
    sample_destroy(sample);
}

void check_multi_cases(struct rig *rig) {
    static const char *const MIXED[] = {
        "gemm_multi a0=f32[70,40] b0=bf16[40,24] d0=f16[24] out=f32[70,24]",
        "gemm_multi a0=f32[9,40] a1=f16[9,1] b0=f16[40,24] b1=f32[24] b2=bf16[] b_op=mul out=bf16[9,24]",
        "gemm_multi a0=bf16[136,40] b0=bf16[40,72] d0=bf16[72] d1=f32[136,1] d_ops=add,mul out=bf16[136,72]",
        "gemm_multi a0=f16[136,40] b0=f16[40,72] d0=f16[136,72] d1=f16[136,72] d_ops=mul,add out=d1",
    };
    add_multi_shapes(rig);
    add_described(rig, MIXED, COUNT(MIXED));
    rig_finish_cases(rig);
    check_multi_yields(rig);
}

/* The second call is the first on its last row alone, with an output of its own. */
static void check_lone_row(struct rig *rig, const char *words, uint32_t row_operands, const char *compared) {
    struct sample *sample = glue_sample("a row alone and among others", 1, "%s", words);
    struct call *lone = &sample->calls[sample->call_count++];
    *lone = sample->calls[0];
    for (int i = 0; i < lone->op->operand_count; i++) {
        struct tensor *view = &lone->operands[i];
        if (!(row_operands >> i & 1))
            continue;
        view->address += (uint64_t)((view->shape[0] - 1) * view->strides[0] * dtype_size(view->dtype));
        view->shape[0] = 1;
        view->strides[0] = 0;
        if (lone->op->operands[i].is_output)
            *view = place_spaced(sample, tensor_like(view, view->dtype), MISALIGNED, ROLE_OUTPUT);
    }
    sample_fill(sample);
    char *result = memory_copy(&rig->memory, COPY_FIRST, sample);
    struct tensor all = sample_operand(sample, compared, result),
                  own = sample_call_at(sample, 1, (uintptr_t)result)
                            .operands[op_operand_index(lone->op, compared)];
    struct error error;
    bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE &&
              sample_check_written(sample, result, &error) &&
              (memcmp(host_element(&own, 0), host_element(&all, (all.shape[0] - 1) * all.strides[0]),
                      (size_t)all.shape[1] * sizeof(float)) == 0 ||
               fail(&error, KILN_DEVICE_ERROR, "the last row has other bits alone"));
    rig_record(rig, rig->table, sample, ok, &error);
    sample_destroy(sample);
}

void check_dense_ops(struct rig *rig) {
    static const char *const CALLS[] = {
        "qkv_projection x=bf16[3,40] w=bf16[40,48] bias=f32[48] q=bf16[3,16] k=bf16[3,16]/6 v=bf16[3,16]/0",
        "qkv_projection x=f16[70,24] w=f16[26,24] trans_w=t kv_size=1 q=f32[70,24] k=f32[70,1] v=f32[70,1]",
        "einsum spec=bqhd,bkhd->bhqk a=bf16[2,9,3,16] b=bf16[2,24,3,16] out=bf16[2,3,9,24]",
        "einsum spec=aibj,jcid->dcba a=f16[3,5,4,6]/4 b=f16[6,2,5,7]/0 out=f16[7,2,4,3]/6",
        "einsum spec=iijs,jkt->ki a=bf16[4,4,9,5] b=bf16[9,6,3] out=f32[6,4]",
        "einsum spec=ibj,jbi->b a=f32[7,5,9] b=f16[9,5,7] out=f16[5]/6",
        "einsum spec=bi,bi->b a=bf16[3,8203]/0 b=bf16[3,8203] out=f32[3]",
        "einsum spec=i,j a=bf16[5] b=bf16[24] out=bf16[5,24]",
        "einsum spec=bjk,bij->bijk a=f16[2,5,16] b=f16[2,3,5]/6 out=f16[2,3,5,16]",
        "einsum spec=aibj,icjd->abcd a=bf16[3,2,5,8] b=bf16[2,3,8,16] out=bf16[3,5,3,16]",
        "einsum spec=ij,k->kji a=f32[3,5] b=f32[9] out=f32[9,5,3]",
        "einsum spec=ijs,jk a=f16[3,0,2] b=f16[0,4] out=f16[3,4,2]",
    };
    static const char *const WITH_LAPACK[] = {
        "factorized_matmul rank=3 a=f32[12,20] b=f32[20,9]/8 out=f32[12,9]/0",
        "factorized_matmul rank=2 a=f32[14,5]/4 b=bf16[5,11] out=f16[14,11]",
        "factorized_matmul rank=2 a=c64[9,4] b=c64[4,7] out=c64[9,7]",
        "factorized_matmul rank=4 a=c128[6,8] b=c128[8,10] out=c128[6,10]",
        "einsum spec=ijs,kj->ki a=c128[3,5,2] b=c128[4,5] out=c128[4,3]",
        "qkv_projection x=c64[3,5] w=c64[5,6] q=c64[3,2] k=c64[3,2] v=c64[3,2]",
    };
    openblas_function *svd;
    struct error error;
    add_described(rig, CALLS, COUNT(CALLS));
    if (openblas_find("dgesdd_", &svd, &error))
        add_described(rig, WITH_LAPACK, COUNT(WITH_LAPACK));
    else
        printf("SKIP: factorized_matmul and complex dense ops: %s\n", error.message);
    rig_finish_cases(rig);
    const uint32_t multi_rows = 3U << MULTI_A | 1U << MULTI_D | 1U << MULTI_OUT;
    check_lone_row(
        rig, "gemm_multi a0=bf16[64,1100] a1=bf16[64,1100] b0=bf16[1100,24] d0=f32[64,24] out=f32[64,24]",
        multi_rows, "out");
    check_lone_row(rig,
                   "gemm_multi a0=f32[40,333] a1=f32[40,333] b0=f32[333,24]/8 b1=f32[333,24] d0=f32[40,24] "
                   "out=f32[40,24]",
                   multi_rows, "out");
}
