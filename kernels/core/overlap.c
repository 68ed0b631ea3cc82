/* Both questions come down to one: has sum(step[i] * x[i]) = target a solution with 0 <= x[i] <= most[i]? */
#include "kernels/core/overlap.h"

#include <stdlib.h>

#include "protocol/dtype.h"

enum {
    MAX_TERMS = 2 * KILN_MAX_RANK + 1,
    UNIT_BITS = 4, /* the smallest element */
    UNITS_PER_BYTE = 8 / UNIT_BITS,
};

struct term {
    int64_t step, most;
};

/* Terms are kept in order of rising step. */
struct sum {
    struct term terms[MAX_TERMS];
    int count;
};

/* What the search knows of a term and those below it. */
struct level {
    struct term term;
    int64_t reach_below; /* the largest sum of the terms below */
    int64_t divisor;     /* of this step and all below */
    int64_t period;      /* the x that leave a rest which the steps below divide are this far apart */
    int64_t inverse;     /* of step / divisor, modulo period */
};

static _Thread_local int64_t steps_taken;

int64_t overlap_steps(void) {
    return steps_taken;
}

static void add_term(struct sum *sum, int64_t step, int64_t most) {
    if (step == 0 || most == 0)
        return;
    int place = sum->count++;
    for (; place > 0 && sum->terms[place - 1].step > step; place--)
        sum->terms[place] = sum->terms[place - 1];
    sum->terms[place] = (struct term){step, most};
}

static void add_axes(struct sum *sum, const struct tensor *tensor, int64_t scale) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1)
            add_term(sum, llabs(tensor->strides[axis]) * scale, tensor->shape[axis] - 1);
}

/* A term whose step is a multiple of a smaller one, and leaves no gap after it, only lengthens that one. */
static void merge_terms(struct sum *sum) {
    int kept = 0;
    for (int i = 0; i < sum->count; i++) {
        struct term term = sum->terms[i];
        struct term *host = sum->terms;
        while (host < sum->terms + kept &&
               (term.step % host->step || term.step / host->step > host->most + 1))
            host++;
        if (host < sum->terms + kept)
            host->most += term.step / host->step * term.most;
        else
            sum->terms[kept++] = term;
    }
    sum->count = kept;
}

/* Euclid's algorithm. `factor` * a is congruent to the result modulo b. */
static int64_t common_divisor(int64_t a, int64_t b, int64_t *factor) {
    int64_t current = 1, next = 0;
    while (b) {
        int64_t quotient = a / b, rest = a % b, following = current - quotient * next;
        a = b;
        b = rest;
        current = next;
        next = following;
    }
    *factor = current;
    return a;
}

static enum overlap search(const struct level *levels, int index, int64_t target, int *work_left) {
    const struct level *level = &levels[index];
    int64_t step = level->term.step;
    if (target % level->divisor)
        return OVERLAP_NONE;
    int64_t lowest = target > level->reach_below ? (target - level->reach_below + step - 1) / step : 0;
    int64_t highest = target / step < level->term.most ? target / step : level->term.most;
    if (index == 0)
        return lowest <= highest ? OVERLAP_FOUND : OVERLAP_NONE;
    int64_t shift =
        (int64_t)(((__int128)(target / level->divisor) * level->inverse - lowest) % level->period);
    for (int64_t x = lowest + (shift < 0 ? shift + level->period : shift); x <= highest; x += level->period) {
        if (--*work_left < 0)
            return OVERLAP_UNDECIDED;
        enum overlap result = search(levels, index - 1, target - x * step, work_left);
        if (result != OVERLAP_NONE)
            return result;
    }
    return OVERLAP_NONE;
}

/* The upper terms only make multiples of their common divisor, so the lower ones must reach the remainder.
 * This settles rows that interleave at different pitches, however many there are. */
static bool remainders_in_reach(const struct level *levels, int count, int64_t target) {
    int64_t divisor = 0, unused;
    for (int i = count - 1; i >= 0; i--) {
        divisor = common_divisor(levels[i].term.step, divisor, &unused);
        if (target % divisor > levels[i].reach_below)
            return false;
    }
    return true;
}

static enum overlap solve(struct sum *sum, int64_t target, int *work_left) {
    if (target < 0 || sum->count == 0)
        return target == 0 ? OVERLAP_FOUND : OVERLAP_NONE;
    merge_terms(sum);
    struct level levels[MAX_TERMS];
    int64_t reach = 0, divisor = 0;
    for (int i = 0; i < sum->count; i++) {
        struct level *level = &levels[i];
        *level = (struct level){.term = sum->terms[i], .reach_below = reach};
        level->divisor = common_divisor(level->term.step, divisor, &level->inverse);
        level->period = divisor / level->divisor;
        divisor = level->divisor;
        reach += level->term.step * level->term.most;
    }
    if (!remainders_in_reach(levels, sum->count, target))
        return OVERLAP_NONE;
    int before = *work_left;
    enum overlap result = search(levels, sum->count - 1, target, work_left);
    steps_taken += before - *work_left;
    return result;
}

/* In units from the address: where the first element in memory starts, or where the last one does. */
static int64_t outermost(const struct tensor *tensor, bool last) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if ((tensor->strides[axis] > 0) == last)
            offset += tensor->strides[axis] * (tensor->shape[axis] - 1);
    return offset * (dtype_bits(tensor->dtype) / UNIT_BITS);
}

enum overlap overlap_between(const struct tensor *first, const struct tensor *second) {
    struct extent first_extent, second_extent;
    if (tensor_elements(first) == 0 || tensor_elements(second) == 0)
        return OVERLAP_NONE;
    if (!tensor_extent(first, &first_extent) || !tensor_extent(second, &second_extent))
        return OVERLAP_UNDECIDED;
    __int128 distance = (__int128)second->address - first->address;
    if (distance + second_extent.low >= first_extent.high ||
        distance + second_extent.high <= first_extent.low)
        return OVERLAP_NONE;

    const struct tensor plain[] = {tensor_as_bytes(first), tensor_as_bytes(second)};
    first = &plain[0];
    second = &plain[1];

    /* Walk up from the first view's lowest unit and down from the second's highest, until the two meet. */
    int64_t first_size = dtype_bits(first->dtype) / UNIT_BITS,
            second_size = dtype_bits(second->dtype) / UNIT_BITS;
    int64_t highest = (int64_t)distance * UNITS_PER_BYTE + outermost(second, true) + second_size - 1;
    struct sum sum = {0};
    add_axes(&sum, first, first_size);
    add_axes(&sum, second, second_size);
    add_term(&sum, 1, first_size - 1 + second_size - 1);
    int work_left = OVERLAP_WORK_LIMIT;
    return solve(&sum, highest - outermost(first, false), &work_left);
}

enum overlap overlap_within(const struct tensor *tensor) {
    struct extent extent;
    if (tensor_elements(tensor) == 0)
        return OVERLAP_NONE;
    if (!tensor_extent(tensor, &extent))
        return OVERLAP_UNDECIDED;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && tensor->strides[axis] == 0)
            return OVERLAP_FOUND;

    /* Two indices that collide differ by 1 to `most` on the widest axis on which they differ, and by -most to
     * most on each axis below it. */
    struct sum axes = {0}, below = {0};
    add_axes(&axes, tensor, 1);
    int64_t reach_below = 0;
    int work_left = OVERLAP_WORK_LIMIT;
    for (int i = 0; i < axes.count; i++) {
        struct term widest = axes.terms[i];
        if (widest.step <= reach_below) {
            struct sum sum = below;
            add_term(&sum, widest.step, widest.most - 1);
            enum overlap result = solve(&sum, reach_below - widest.step, &work_left);
            if (result != OVERLAP_NONE)
                return result;
        }
        add_term(&below, widest.step, 2 * widest.most);
        reach_below += widest.step * widest.most;
    }
    return OVERLAP_NONE;
}

bool same_view(const struct tensor *first, const struct tensor *second) {
    if (first->address != second->address || first->dtype != second->dtype)
        return false;
    for (int i = first->rank - 1, j = second->rank - 1; i >= 0 || j >= 0; i--, j--) {
        int64_t size = i < 0 ? 1 : first->shape[i];
        if (size != (j < 0 ? 1 : second->shape[j]) || (size > 1 && first->strides[i] != second->strides[j]))
            return false;
    }
    return true;
}
