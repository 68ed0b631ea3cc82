/* From products to scores, lane by lane, whichever way the lanes lie. */
#ifndef KILN_KERNELS_CPU_ATTENTION_SCORE_H
#define KILN_KERNELS_CPU_ATTENTION_SCORE_H

#include <math.h>

#include "kernels/cpu/attention/isa.h"
#include "kernels/cpu/simd/activation.h"

/* cap * tanh(score / cap). Near 0 the quotient of exponentials would cancel, so a series serves there. */
INLINE vec cap_scores(vec score, float cap) {
    static const float SERIES[] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    vec x = vec_abs(score / cap), small = vec_exp_negated(x + x);
    vec far = cap * ((1.0F - small) / (1.0F + small));
    return vec_select(x >= 0.25F, vec_select(score < 0.0F, -far, far),
                      score * vec_polynomial(x * x, SERIES, 5));
}

/* Whether the score of a key that causality and the window leave visible is just the scaled product. */
INLINE bool scores_are_plain(const struct attention_problem *p) {
    return p->softcap == 0 && !p->alibi_slopes.dtype && !p->mask.dtype;
}

/* `distance` is the query's position less the key. `mask` is read only if the problem has one. */
INLINE vec make_scores(const struct attention_problem *p, vec products, vec_mask distance, vec slopes,
                       const float *mask) {
    vec scores = products * p->scale;
    vec_mask hidden = {0};
    if (p->softcap != 0)
        scores = cap_scores(scores, p->softcap);
    if (p->alibi_slopes.dtype)
        scores -= slopes * vec_abs(__builtin_convertvector(distance, vec));
    if (p->mask.dtype) {
        scores += vec_load(KILN_F32, mask);
        hidden = vec_load(KILN_F32, mask) == -INFINITY;
    }
    if (p->causal)
        hidden |= distance < 0;
    if (p->window)
        hidden |= distance >= p->window;
    return vec_select(hidden, vec_splat(-INFINITY), scores);
}

/* What to subtract from scores: their highest, unless all are hidden. */
INLINE vec weight_base(vec highest) {
    return vec_select(highest == -INFINITY, vec_splat(0), highest);
}

/* The factor that makes weights relative to `now` and no longer to `before`. */
INLINE float weight_decay(float before, float now) {
    return before == now ? 1 : expf(before - now);
}

#endif
