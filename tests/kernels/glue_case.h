/* A call of an element-wise op, of a look-up or of rope, in a few words. */
#ifndef KILN_TESTS_GLUE_CASE_H
#define KILN_TESTS_GLUE_CASE_H

#include "tests/kernels/gemm_case.h"

/* `words` is the op, and then NAME=VALUE for each operand and parameter. An operand is DTYPE[SIZES], dense
 * unless a "/" and an enum spacing's number follow, or the name of an earlier one whose view it shares: "add
 * a=f16[3,8]/0 b=f32[8] out=a alpha=2" The sample is not yet filled. Its ids will be valid, and its positions
 * will reach a million. */
__attribute__((format(printf, 3, 4))) struct sample *glue_sample(const char *title, uint64_t seed,
                                                                 const char *words, ...);

/* Gives an operand of the first call values, in a cycle, each `repeats` times. An absent one is skipped. */
void store_cycle(const struct sample *sample, const char *name, const double *values, int count, int repeats);

#endif
