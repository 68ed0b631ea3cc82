/* argmax, top_k and sample. A first pass finds the greatest key of each group of columns, and later passes
 * skip the groups that cannot matter. The row may change between passes, so none relies on another's counts.
 */
#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/rows/line.h"
#include "kernels/cpu/simd/activation.h"
#include "kernels/ops/pick_rules.h"

enum {
    GROUP = 128,
    GROUP_VECTORS = GROUP / LANES,
    MOST_INSERTED = 16, /* up to this k, histograms cost more than they save */
};

/* The workspace. */
struct search {
    union {
        vec values[GROUP_VECTORS];
        float value[GROUP];
    };
    union {
        vec_bits keys[GROUP_VECTORS];
        uint32_t key[GROUP];
    };
    const struct row_work *work;
    int64_t groups;
    uint32_t top;
    float sharpness;
    uint64_t bins[PICK_BINS], ranks[PICK_MAX_K];
    uint32_t maxima[];
};

/* key_of, less KEY_ZERO: the vector units compare signed numbers. */
INLINE vec_mask signed_keys(vec value) {
    vec_mask size = (vec_mask)value & INT32_MAX, sign = (vec_mask)value >> 31;
    vec_mask is_nan = size > (int32_t)INFINITY_BITS;
    return (is_nan & (int32_t)(KEY_NAN - KEY_ZERO)) | (~is_nan & ((size ^ sign) - sign));
}

/* Gives how many columns the group has. */
static int64_t load_values(struct search *search, int64_t group) {
    const struct row_work *work = search->work;
    const struct row_view *x = &work->problem->views[ROW_X];
    int64_t count = smaller(GROUP, work->columns - group * GROUP);
    ISA_SYMBOL(line_load)(x, work->starts[ROW_X] + group * GROUP * x->step, count, search->values);
    line_pad(search->values, count, -INFINITY);
    return count;
}

static int64_t load_keys(struct search *search, int64_t group) {
    int64_t count = load_values(search, group);
    for (int64_t i = 0; i < vectors_in(count); i++)
        search->keys[i] = (vec_bits)signed_keys(search->values[i]) + KEY_ZERO;
    return count;
}

static uint32_t greatest_key(const vec *values, int64_t vectors) {
    vec most = values[0];
    vec_mask is_nan = {0};
    for (int64_t i = 0; i < vectors; i++) {
        most = vec_max(values[i], most);
        is_nan |= ~(values[i] <= INFINITY);
    }
    vec_mask keys = signed_keys((vec)((vec_mask)most | is_nan));
    int32_t key = INT32_MIN;
    for (int i = 0; i < LANES; i++)
        key = keys[i] > key ? keys[i] : key;
    return (uint32_t)key + KEY_ZERO;
}

/* Fills `maxima` and `top`, and gives the rank of the greatest. */
static uint64_t survey(struct search *search) {
    int64_t best = 0, column = 0;
    for (int64_t group = 0; group < search->groups; group++) {
        search->maxima[group] = greatest_key(search->values, vectors_in(load_values(search, group)));
        best = search->maxima[group] > search->maxima[best] ? group : best;
    }
    search->top = search->maxima[best];
    for (int64_t count = load_keys(search, best); column + 1 < count && search->key[column] != search->top;)
        column++;
    return rank_of(search->top, (int32_t)(search->work->first + best * GROUP + column));
}

enum tally {
    TALLY_GROUPS,
    TALLY_COLUMNS,
    TALLY_MASS
};

static void fill_bins(struct search *search, enum tally tally, uint32_t low, uint32_t span, int shift) {
    memset(search->bins, 0, ((span >> shift) + 1) * sizeof *search->bins);
    float most = value_of(search->top), factor = search->sharpness * 0.69314718F;
    for (int64_t group = 0; group < search->groups; group++) {
        if (search->maxima[group] < low)
            continue;
        search->key[0] = search->maxima[group];
        int64_t count = tally == TALLY_GROUPS ? 1 : load_keys(search, group);
        for (int64_t i = 0; tally == TALLY_MASS && i < vectors_in(count); i++)
            search->values[i] = vec_exp_negated((most - search->values[i]) * factor) * PICK_FULL_MASS + 0.5F;
        for (int64_t i = 0; i < count; i++)
            if (search->key[i] - low <= span)
                search->bins[(search->key[i] - low) >> shift] +=
                    tally == TALLY_MASS ? (uint32_t)search->value[i] : 1;
    }
}

/* The greatest key from `low` on, such that those at or above it tally to *wanted, or to `top_p` of all the
 * mass. *wanted becomes what that key itself must give. */
static uint32_t descend(struct search *search, enum tally tally, uint32_t low, uint64_t *wanted,
                        float top_p) {
    int grain = key_grain(search->work->problem->views[ROW_X].dtype);
    uint32_t span = (search->top - low) >> grain << grain;
    low = search->top - span;
    for (bool is_first = true; span >> grain; is_first = false) {
        int shift = bin_shift(span, grain);
        uint32_t bin = span >> shift;
        fill_bins(search, tally, low, span, shift);
        if (is_first && tally == TALLY_MASS) {
            uint64_t total = 0;
            for (uint32_t i = 0; i <= bin; i++)
                total += search->bins[i];
            *wanted = nucleus_mass(total, top_p);
        }
        for (; bin > 0 && search->bins[bin] < *wanted; bin--)
            *wanted -= search->bins[bin];
        low += bin << shift;
        span = (uint32_t)smaller(span - (bin << shift), (INT64_C(1) << shift) - 1);
    }
    return low;
}

/* The `k`th greatest key, which is at least the `k`th greatest of the maxima. */
static uint32_t kth_key(struct search *search, int32_t k, uint64_t *ties) {
    uint64_t groups = *ties = (uint64_t)k;
    uint32_t low = k <= search->groups ? descend(search, TALLY_GROUPS, 1, &groups, 0) : 1;
    return descend(search, TALLY_COLUMNS, low, ties, 0);
}

static void put_index(const struct row_work *work, int view, int64_t place, int32_t index) {
    const struct row_view *out = &work->problem->views[view];
    if (out->dtype == KILN_I64)
        memcpy(work->starts[view] + place * out->step, &(int64_t){index}, sizeof(int64_t));
    else if (out->dtype)
        memcpy(work->starts[view] + place * out->step, &index, sizeof index);
}

static int compare_ranks(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a < b) - (a > b);
}

/* These two put the greatest ranks in order, and say how many they found. */
static int32_t list_by_selection(struct search *search, int32_t k) {
    int32_t found = 0;
    uint64_t ties;
    uint32_t least = kth_key(search, k, &ties);
    for (int64_t group = 0; group < search->groups; group++) {
        int64_t count = search->maxima[group] < least ? 0 : load_keys(search, group);
        for (int64_t i = 0; i < count && found < k; i++) {
            if (search->key[i] < least || (search->key[i] == least && ties == 0))
                continue;
            ties -= search->key[i] == least;
            search->ranks[found++] = rank_of(search->key[i], (int32_t)(group * GROUP + i));
        }
    }
    qsort(search->ranks, (size_t)found, sizeof *search->ranks, compare_ranks);
    return found;
}

static int32_t list_by_insertion(struct search *search, int32_t k) {
    uint64_t *ranks = memset(search->ranks, 0, (size_t)k * sizeof *ranks);
    for (int64_t group = 0; group < search->groups; group++) {
        int64_t count = search->maxima[group] <= ranks[k - 1] >> 32 ? 0 : load_keys(search, group);
        for (int64_t i = 0; i < count; i++) {
            uint64_t rank = rank_of(search->key[i], (int32_t)(group * GROUP + i));
            int32_t place = k - 1;
            if (rank < ranks[place])
                continue;
            for (; place > 0 && ranks[place - 1] < rank; place--)
                ranks[place] = ranks[place - 1];
            ranks[place] = rank;
        }
    }
    return k;
}

static void write_top(struct search *search) {
    const struct row_work *work = search->work;
    const struct row_view *x = &work->problem->views[ROW_X], *out = &work->problem->views[ROW_OUT];
    int32_t k = work->problem->k;
    int32_t found = k <= MOST_INSERTED ? list_by_insertion(search, k) : list_by_selection(search, k);
    for (int32_t i = 0; i < k; i++) {
        int32_t column = i < found ? column_of(search->ranks[i]) : 0;
        ISA_SYMBOL(line_load)(x, work->starts[ROW_X] + column * x->step, 1, search->values);
        ISA_SYMBOL(line_store)(out, work->starts[ROW_OUT] + i * out->step, 1, search->values);
        put_index(work, ROW_INDICES, i, column);
    }
}

/* Leaves *value as it is if the view is absent. */
static void read_option(const struct row_work *work, int view, void *value, size_t size) {
    if (work->problem->views[view].dtype)
        memcpy(value, work->starts[view], size);
}

/* The least key that is at most `depth` bits less likely than the greatest. */
static uint32_t key_within(const struct search *search, float depth) {
    return key_of(value_of(search->top) - depth / search->sharpness);
}

static uint32_t least_kept(struct search *search) {
    int32_t top_k = 0;
    float top_p = 1, min_p = 0;
    read_option(search->work, ROW_TOP_K, &top_k, sizeof top_k);
    read_option(search->work, ROW_TOP_P, &top_p, sizeof top_p);
    read_option(search->work, ROW_MIN_P, &min_p, sizeof min_p);
    uint64_t wanted = 0;
    uint32_t least = top_k > 0 && top_k < search->work->columns ? kth_key(search, top_k, &wanted) : 1;
    if (top_p < 1)
        least = descend(search, TALLY_MASS, (uint32_t)larger(least, key_within(search, PICK_MASS_DEPTH)),
                        &wanted, top_p);
    return min_p > 0 ? (uint32_t)larger(least, key_within(search, -log2f(fminf(min_p, 1)))) : least;
}

/* The Gumbel maximum is the least of exponential waits that are divided by the probabilities. A wait is never
 * below its uniform number, so most columns lose without a logarithm. */
static int32_t draw(struct search *search, int32_t winner) {
    uint64_t seed = 0;
    read_option(search->work, ROW_SEEDS, &seed, sizeof seed);
    uint64_t stream = split_mix(seed, 1);
    uint32_t least = least_kept(search);
    float most = value_of(search->top), factor = search->sharpness * 0.69314718F, shortest = INFINITY;
    for (int64_t group = 0; group < search->groups; group++) {
        int64_t count = search->maxima[group] < least ? 0 : load_keys(search, group);
        for (int64_t i = 0; i < vectors_in(count); i++)
            search->values[i] = vec_exp_negated((most - search->values[i]) * factor);
        for (int32_t i = 0, column = (int32_t)group * GROUP; i < count; i++, column++) {
            if (search->key[i] < least)
                continue;
            uint32_t bits = noise_bits(stream, column);
            if (!(uniform_of(bits) < shortest * search->value[i]))
                continue;
            float wait =
                (bits >> 31 ? -logf(uniform_of(~bits)) : -log1pf(-uniform_of(bits))) / search->value[i];
            winner = wait < shortest ? column : winner;
            shortest = fminf(wait, shortest);
        }
    }
    return winner;
}

void ISA_SYMBOL(pick_work)(const struct row_work *work, void *workspace) {
    struct search *search = workspace;
    search->work = work;
    search->groups = divide_up(work->columns, GROUP);
    search->sharpness = 0;
    uint64_t best = work->step == STEP_FOLD ? 0 : survey(search);
    for (int64_t i = 0; work->step == STEP_FOLD && i < work->parts; i++)
        best = work->partials[i].rank > best ? work->partials[i].rank : best;
    if (work->problem->kind == ROWS_SAMPLE && key_is_finite(search->top)) {
        float temperature = 1;
        read_option(work, ROW_TEMPERATURE, &temperature, sizeof temperature);
        search->sharpness = sharpness_of(temperature);
    }
    if (work->step == STEP_MEASURE)
        work->partials[work->part].rank = best;
    else if (work->problem->kind == ROWS_TOP_K)
        write_top(search);
    else
        put_index(work, ROW_OUT, 0, search->sharpness > 0 ? draw(search, column_of(best)) : column_of(best));
}
