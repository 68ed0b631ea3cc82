/* Checking an entrant at a cell's real size: slices against the reference, and the rest by a digest. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/measure/digest.h"
#include "kernels/ops/reference.h"

enum {
    MOST_SLICES = 16
};

/* In units of work_of, which take about 3 ns each. */
static const double WHOLE_WORK = 3e5;    /* a call up to this is not sliced */
static const double SLICES_WORK = 1.5e6; /* no slice after the second starts beyond this, */
static const double SECOND_WORK = 2e7;   /* nor the second beyond this */
static const double HOPELESS_WORK = 4e9;

struct standard {
    struct slice {
        struct slicer slicer;
        struct call call; /* in host memory */
        struct expected expected[OP_MAX_OPERANDS];
    } slices[MOST_SLICES];
    int slice_count;
    bool expects_nan, has_digests;
    struct digest digests[OP_MAX_OPERANDS]; /* of the first result that passed */
};

static void free_digests(struct digest *digests) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        digest_free(&digests[i]);
}

void standard_free(struct standard *standard) {
    if (!standard)
        return;
    for (int slice = 0; slice < standard->slice_count; slice++)
        for (int i = 0; i < OP_MAX_OPERANDS; i++)
            expected_free(&standard->slices[slice].expected[i]);
    free_digests(standard->digests);
    free(standard);
}

static bool is_result(const struct call *call, int operand) {
    return call->op->operands[operand].is_output && tensor_present(&call->operands[operand]);
}

/* A reference also works out every element of an output that the call only updates. */
static double work_of(const struct call *call) {
    struct op_cost cost = specimen_cost(call);
    double work = cost.bytes / 2 + cost.flops / 8;
    for (int i = 0; i < call->op->operand_count; i++)
        work += is_result(call, i) ? 8 * (double)tensor_elements(&call->operands[i]) : 0;
    return work;
}

static bool has_nan(const struct slice *slice) {
    for (int i = 0; i < slice->call.op->operand_count; i++)
        for (int64_t at = is_result(&slice->call, i) ? tensor_elements(&slice->call.operands[i]) : 0;
             at-- > 0;)
            if (isnan(slice->expected[i].values[at]))
                return true;
    return false;
}

static bool add_slices(const struct workload *workload, struct standard *standard, struct error *error) {
    double whole = work_of(&workload->host), spent = 0;
    for (int index = 0; index < MOST_SLICES && spent < fmin(whole, index < 2 ? SECOND_WORK : SLICES_WORK);
         index++) {
        struct slice *slice = &standard->slices[standard->slice_count++];
        slice->slicer =
            (struct slicer){index, .random_state = workload->meter->options.seed + (uint64_t)index};
        slice->call = workload->host;
        if (whole > WHOLE_WORK)
            specimen_slice(&slice->call, &slice->slicer);
        double work = work_of(&slice->call);
        if (work > HOPELESS_WORK)
            return fail(
                error, KILN_LIMIT_EXCEEDED,
                "it cannot be checked: the reference of its least part takes %.2g FLOP and %.2g bytes",
                specimen_cost(&slice->call).flops, specimen_cost(&slice->call).bytes);
        if (!slice->call.op->reference(&slice->call, slice->expected, error))
            return false;
        standard->expects_nan |= has_nan(slice);
        spent += work;
    }
    return true;
}

static bool set_standard(struct workload *workload, struct error *error) {
    struct standard *standard = calloc(1, sizeof *standard);
    if (!standard)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a reference");
    if (!add_slices(workload, standard, error)) {
        standard_free(standard);
        return false;
    }
    workload->standard = standard;
    return true;
}

static bool check_slice(struct workload *workload, const struct slice *slice, const struct tensor *output,
                        int operand, struct error *error) {
    struct meter *meter = workload->meter;
    struct tensor part = slice->call.operands[operand];
    uint64_t offset = part.address - workload->host.operands[operand].address;
    part.address = output->address + offset;
    char *bytes = malloc(extent_size(&part) + 1);
    if (!bytes)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to read an output");
    struct tensor read = tensor_over(part, bytes);
    bool ok = meter_read(meter, lowest_address(&part), bytes, extent_size(&part), error) &&
              expected_compare(&slice->expected[operand], &read, error);
    if (!ok)
        error_prefix(error, "its %s at byte %lld", shape_text(&part).text, (long long)offset);
    free(bytes);
    return ok;
}

static bool check_output(struct workload *workload, const struct tensor *output, int operand,
                         struct digest *digest, struct error *error) {
    const struct standard *standard = workload->standard;
    for (int i = 0; i < standard->slice_count; i++)
        if (!check_slice(workload, &standard->slices[i], output, operand, error))
            return false;
    if (!digest_take(workload->meter, output, digest, error))
        return false;
    return standard->has_digests ? digest_compare(&standard->digests[operand], digest, error)
                                 : standard->expects_nan || digest_check_written(digest, error);
}

static bool check_outputs(struct workload *workload, struct error *error) {
    struct standard *standard = workload->standard;
    struct call call = workload_call(workload, 0);
    struct digest digests[OP_MAX_OPERANDS] = {0};
    for (int i = 0; i < call.op->operand_count; i++) {
        if (is_result(&call, i) && !check_output(workload, &call.operands[i], i, &digests[i], error)) {
            error_prefix(error, "%s", call.op->operands[i].name);
            free_digests(digests);
            return false;
        }
    }
    if (standard->has_digests)
        free_digests(digests);
    else
        memcpy(standard->digests, digests, sizeof digests);
    standard->has_digests = true;
    return true;
}

/* The reference comes after the first run, since only a launch finds the bad indices in a cell's lists. */
bool entrant_check(struct entrant *entrant, double *seconds, struct error *error) {
    struct workload *workload = entrant->workload;
    struct meter *meter = workload->meter;
    const struct plan *plan = &entrant->plans[0];
    if (!workload_reset(workload, error) || !meter_poison(meter, plan->scratch, plan->scratch_size, error) ||
        !meter_settle(meter, error) || !entrant_run(entrant, error) ||
        (!workload->standard && !set_standard(workload, error)) || !check_outputs(workload, error) ||
        !entrant_estimate(entrant, error))
        return false;
    if (seconds)
        *seconds = entrant->estimate;
    return true;
}
