/* A decode has the same bits alone, among other sequences, beside a long prefill and in other pages,
 * whichever variants the table picks. So has any sequence of a call with few queries in all. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "protocol/half.h"
#include "tests/kernels/attention_case.h"
#include "tests/kernels/suite.h"

/* A quick run takes the first few, and only hardware the last ones. */
static const struct attention_case SUBJECTS[] = {
    {KILN_BF16, 64, 2, 1, {{1, 620}}, .page = 16, .causal = true},
    {KILN_F16, 64, 1, 1, {{20, 150}}, .page = 16, .causal = true},
    {KILN_F16, 128, 4, 1, {{8, 1100}}, .page = 16, .window = 700, .sinks = true},
    {KILN_BF16, 40, 2, 2, {{2, 300}}, .page = 3, .causal = true, .k_dtype = KILN_E4M3, .softcap = 5},
    {KILN_F16, 64, 2, 1, {{1, 300}}, .causal = true},
    {KILN_F16, 64, 16, 1, {{1, 70}}, .page = 16, .latent = MLA_SIZE, .rope = 16, .sharpness = 0.1},
    {KILN_BF16, 128, 16, 1, {{1, 1100}}, .page = 64, .latent = MLA_SIZE, .rope = MLA_ROPE, .sharpness = 0.1},
    {KILN_BF16, 128, 32, 8, {{1, 4100}}, .page = 16, .causal = true},
    {KILN_BF16, 128, 8, 2, {{5, 2100}}, .page = 16, .causal = true, .k_dtype = KILN_E4M3},
    {KILN_F16, 128, 2, 2, {{1, 33000}}, .page = 64, .causal = true},
    {KILN_BF16, 128, 16, 1, {{8, 2100}}, .page = 16, .causal = true},
    {KILN_BF16, 128, 8, 2, {{40, 2100}}, .page = 16, .causal = true},
    {KILN_F16, 96, 4, 4, {{4, 2100}}, .page = 16, .causal = true},
    {KILN_BF16, 256, 8, 2, {{1, 2100}}, .page = 16, .causal = true},
    {KILN_F16, 512, 4, 1, {{2, 2100}}, .page = 16, .causal = true},
    {KILN_BF16, 128, 4, 1, {{4, 700}}, .causal = true},
    {KILN_BF16,
     MLA_SIZE,
     16,
     1,
     {{1, 2100}},
     .page = 64,
     .causal = true,
     .rope = MLA_ROPE,
     .values_are_keys = true},
};

enum {
    QUICK_SUBJECTS = 2,
    FULL_SUBJECTS = 6
};

struct company {
    const char *title;
    int batch, place;
    bool with_prefill;
    int spare_entries;
};

static const struct company COMPANIES[] = {
    {"alone", 1, .place = 0},
    {"among 7 others", 8, .place = 5},
    {"beside a long prefill", 3, 2, .with_prefill = true},
    {"among 63 others", 64, .place = 37},
    {"in other pages of a wider table", 1, 0, .spare_entries = 700},
};

static struct attention_case in_company(struct attention_case spec, const struct company *company,
                                        enum effort effort) {
    struct length own = spec.lengths[0];
    spec.out_dtype = KILN_F32; /* which shows every bit */
    spec.lse = true;
    spec.batch = company->batch;
    spec.spare_entries = company->spare_entries;
    if (!spec.page)
        return spec;
    spec.length_count = company->batch;
    for (int i = 0; i < company->batch; i++)
        spec.lengths[i] =
            (struct length){1, effort == EFFORT_HARDWARE && i % 16 == 1 ? 900 : 1 + i * 37 % 50};
    if (company->with_prefill)
        spec.lengths[0] = effort == EFFORT_HARDWARE ? (struct length){2048, 2500} : (struct length){130, 130};
    spec.lengths[company->place] = own;
    return spec;
}

static struct tensor query_in(const struct sample *sample, const struct tensor *rows, int sequence,
                              int query) {
    if (!case_of(sample)->page || case_of(sample)->latent) {
        struct tensor own = slice_of(rows, sequence);
        return slice_of(&own, query);
    }
    for (int i = 0; i < sequence; i++)
        query += length_of(case_of(sample), i).queries;
    return slice_of(rows, query);
}

/* The same values for one sequence wherever it lies, and NaN for all others. */
static void fill_subject(const struct sample *sample, int place) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    struct attention a = attention_read(&call);
    struct length own = length_of(case_of(sample), place);
    int first_key = a.page_size ? pages_in_use(case_of(sample), place).first * (int)a.page_size : 0;
    const struct tensor *tensors[] = {a.q, a.q_rope, a.k.values, a.v.values, a.k_rope};
    uint64_t random_state = 1;
    for (int i = 0; i < COUNT(tensors); i++) {
        if (!tensor_present(tensors[i]))
            continue;
        fill_with(tensors[i], NAN);
        for (int token = i < 2 ? 0 : first_key; token < (i < 2 ? own.queries : own.keys); token++) {
            struct tensor part =
                i < 2 ? query_in(sample, tensors[i], place, token) : key_in(&a, tensors[i], place, token);
            host_fill_random(&part, &random_state);
        }
    }
    const struct tensor *shared[] = {a.sinks, a.w_uk, a.w_uv};
    for (int i = 0; i < COUNT(shared); i++)
        if (tensor_present(shared[i]))
            host_fill_random(shared[i], &random_state);
}

/* Appends the subject's out and lse to `values`, and returns how many there are. */
static int64_t gather(const struct sample *sample, const char *result, int place, float *values) {
    struct tensor out = sample_operand(sample, "out", result), lse = sample_operand(sample, "lse", result);
    struct tensor lse_by_token = lse;
    for (int back = 1; back <= 2; back++) {
        lse_by_token.shape[lse.rank - back] = lse.shape[lse.rank - 3 + back];
        lse_by_token.strides[lse.rank - back] = lse.strides[lse.rank - 3 + back];
    }
    int64_t count = 0;
    for (int i = 0; i < 2 * length_of(case_of(sample), place).queries; i++) {
        struct tensor row = query_in(sample, i % 2 ? &lse_by_token : &out, place, i / 2);
        for (int64_t j = 0; j < tensor_elements(&row); j++)
            values[count++] = host_load(&row, element_offset(&row, j));
    }
    return count;
}

static bool check_same_bits(const float *values, const float *alone, int64_t count, struct error *error) {
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]) || f32_to_bits(values[i]) != f32_to_bits(alone[i]))
            return fail(error, KILN_DEVICE_ERROR, "value %lld of the sequence is %.9g, and %.9g alone",
                        (long long)i, values[i], alone[i]);
    return true;
}

static bool is_promised(const struct attention_case *subject, const struct company *company) {
    int queries = subject->lengths[0].queries;
    if (subject->latent && company->with_prefill)
        return false;
    if (!subject->page && (company->with_prefill || company->spare_entries))
        return false;
    return queries <= ATTENTION_DECODE_QUERIES ||
           (!company->with_prefill && queries + company->batch - 1 <= ATTENTION_INVARIANT_QUERIES);
}

static void check_subject(struct rig *rig, const struct attention_case *subject) {
    size_t size = sizeof(float) * (size_t)subject->lengths[0].queries * (size_t)subject->heads *
                  ((size_t)subject->size + 1);
    float *alone = must_allocate(size), *values = must_allocate(size);
    for (int i = 0; i < COUNT(COMPANIES); i++) {
        const struct company *company = &COMPANIES[i];
        if (!is_promised(subject, company))
            continue;
        struct attention_case spec = in_company(*subject, company, effort_of(rig));
        struct sample *sample = attention_sample(company->title, (uint64_t)i, &spec);
        sample_fill(sample);
        fill_subject(sample, company->place);
        char *result = must_allocate(sample->size);
        struct error error;
        float *into = i == 0 ? alone : values;
        bool ok = rig_run(rig, rig->table, sample, (struct schedule){0}, result, &error) == RUN_DONE &&
                  sample_check_guards(sample, result, &error) &&
                  check_same_bits(into, alone, gather(sample, result, company->place, into), &error);
        rig_record(rig, rig->table, sample, ok, &error);
        free(result);
        sample_destroy(sample);
    }
    free(alone);
    free(values);
}

void check_attention_invariance(struct rig *rig) {
    const int counts[] = {QUICK_SUBJECTS, FULL_SUBJECTS, COUNT(SUBJECTS)};
    for (int i = 0; i < counts[effort_of(rig)]; i++)
        check_subject(rig, &SUBJECTS[i]);
}
