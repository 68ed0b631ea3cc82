/* The element-wise ops, embedding and rope in motion: bad ids, yields, chains, and rows that move. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "protocol/dtype.h"
#include "tests/kernels/glue_case.h"
#include "tests/kernels/suite.h"

/* The last id but one becomes `detail`. The other rows may be written or not, so they start with their
 * result. */
static void spoil_an_id(struct sample *sample) {
    struct tensor weight = sample_operand(sample, "weight", sample->image),
                  ids = sample_operand(sample, "ids", sample->image),
                  out = sample_operand(sample, "out", sample->image);
    int64_t bad = tensor_elements(&ids) - 2, columns = weight.shape[1];
    store_cycle(sample, "ids", (const double[]){0}, 1, 1);
    host_store(&ids, element_offset(&ids, bad), (double)sample->detail);
    for (int64_t i = 0; i < tensor_elements(&out); i++)
        if (i / columns != bad)
            host_store(&out, i, host_value(&weight, i % columns));
}

static void pass_the_last_id(struct sample *sample) {
    store_cycle(sample, "ids", (const double[]){5}, 1, 1);
}

static void add_bad_ids(struct rig *rig) {
    static const struct {
        const char *operands, *place;
        int64_t id;
    } BAD[] = {
        {"weight=bf16[5,64] ids=i32[2] out=bf16[2,64]", "[0]", 5},
        {"weight=f16[5,512] ids=i32[3,30]/0 out=f16[3,30,512]", "[2, 28]", -1},
        {"weight=f16[5,7] ids=i64[2,3,2,4] out=f32[2,3,2,4,7]", "[1, 2, 1, 2]", (INT64_C(1) << 32) + 1},
        {"weight=f32[5,3] ids=i64[2,1,2,1,2] out=f32[2,1,2,1,2,3]", "[6]", INT64_MIN},
    };
    for (int i = 0; i < COUNT(BAD); i++) {
        struct sample *sample = glue_sample("a bad id", i, "embedding %s", BAD[i].operands);
        sample->edit = spoil_an_id;
        sample->detail = BAD[i].id;
        snprintf(sample->bad_index, sizeof sample->bad_index, "ids%s is %" PRId64 " but must be from 0 to 4",
                 BAD[i].place, BAD[i].id);
        rig_add_case(rig, sample);
    }
    static const char *const SOLE_IDS[] = {"gather x=f32[1,5] ids=i32[1,1] out=f32[1,1]",
                                           "scatter x=f32[] ids=i64[1,1] out=f16[2,5]"};
    for (int i = 0; i < COUNT(SOLE_IDS); i++) {
        struct sample *sample = glue_sample("a bad id", i, "%s", SOLE_IDS[i]);
        sample->edit = pass_the_last_id;
        snprintf(sample->bad_index, sizeof sample->bad_index, "ids[0, 0] is 5 but must be from 0 to 4");
        rig_add_case(rig, sample);
    }
    struct sample *sample =
        glue_sample("an empty table", 0, "embedding weight=f16[0,8] ids=i32[] out=f16[8]");
    snprintf(sample->bad_index, sizeof sample->bad_index, "ids[] is -1 but there is nothing for it to name");
    rig_add_case(rig, sample);
}

static void check_pacings(struct rig *rig, struct sample *sample, int repeats) {
    static const enum pacing PACINGS[] = {BACK_TO_BACK, YIELD_FIRST, YIELD_LATE};
    sample_fill(sample);
    for (int i = 0; i < rig->contender_count; i++) {
        rig->device->worker_limit = 2;
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, COUNT(PACINGS), repeats);
        rig->device->worker_limit = 0;
        rig_check_sequence(rig, &rig->contenders[i], sample, PACINGS, 1, repeats);
    }
    sample_destroy(sample);
}

/* Each call but the first works in place on the result of the last, so a tile that runs twice or early shows.
 */
static void check_chain(struct rig *rig, int rows, int columns) {
    struct sample *sample =
        glue_sample("a chain", 1, "embedding weight=bf16[9,%d] ids=i32[%d] out=bf16[%d,%d]", columns, rows,
                    rows, columns);
    struct tensor ids = sample->calls[0].operands[1], x = sample->calls[0].operands[2];
    struct tensor heads = {
        x.address, x.dtype, 3, {rows, 2, columns / 2}, .strides = {columns, columns / 2, 1}};
    struct call *call = sample_add_call(sample, "add");
    set_operand(call, "a", x);
    set_operand(call, "b", x);
    set_operand(call, "out", x);
    call = sample_add_call(sample, "rope");
    set_operand(call, "x", heads);
    set_operand(call, "positions", ids);
    set_operand(call, "out", heads);
    call = sample_add_call(sample, "tanh");
    set_operand(call, "x", x);
    set_operand(call, "out", x);
    check_pacings(rig, sample, rig->options.quick ? 0 : 1);
}

void check_glue_sequences(struct rig *rig) {
    const struct device_info *info = &rig->device->info;
    add_bad_ids(rig);
    /* Enough tiles on a CPU, and enough rounds for two workers on a GPU, to stop between. */
    int rows = info->poll_does_work ? 128 * (info->units + 2) : 130;
    check_chain(rig, rows, 512);
    if (!rig->options.quick)
        check_chain(rig, rows, 524);
}

/* Narrows the operands that have the output's rows to `count` of them. */
static void keep_rows(struct call *call, int64_t first, int64_t count) {
    int64_t rows = call->operands[call->op->operand_count - 1].shape[0];
    uint32_t operands = 0;
    for (int i = 0; i < call->op->operand_count; i++) {
        struct tensor *tensor = &call->operands[i];
        if (!tensor_present(tensor) || tensor->shape[0] != rows)
            continue;
        operands |= 1U << i;
        tensor->address += (uint64_t)(first * tensor->strides[0] * dtype_size(tensor->dtype));
        tensor->shape[0] = count;
    }
    must(call->op->by_rows(call, operands), &(struct error){KILN_BAD_SHAPE, "a call does not work by rows"});
}

static void add_copy(struct sample *sample, struct tensor from, struct tensor to) {
    struct call *call = sample_add_call(sample, "copy");
    set_operand(call, "x", from);
    set_operand(call, "out", to);
}

/* The first operand is copied to `place`, and is changed there if the op allows. */
static void make_detour(struct sample *sample, struct tensor place) {
    struct call call = sample->calls[0];
    const int last = call.op->operand_count - 1;
    const struct tensor out = call.operands[last];
    sample->call_count = 0;
    add_copy(sample, call.operands[0], place);
    call.operands[0] = place;
    if (op_may_alias(call.op, last, 0))
        call.operands[last] = place;
    sample->calls[sample->call_count++] = call;
    add_copy(sample, call.operands[last], out);
}

/* Whether the samples' dense outputs agree in the rows that the second writes. Destroys both. */
static void check_same_rows(struct rig *rig, struct sample *plain, struct sample *moved, struct tensor out) {
    sample_fill(plain);
    moved->edit = NULL;
    sample_fill(moved);
    memcpy(moved->image, plain->image, plain->size);
    char *wanted = memory_copy(&rig->memory, COPY_FIRST, plain),
         *result = memory_copy(&rig->memory, COPY_SECOND, moved);
    size_t start = out.address - IN_IMAGE, size = (size_t)(tensor_elements(&out) * dtype_size(out.dtype));
    struct error error;
    bool ok = rig_run(rig, rig->table, plain, (struct schedule){0}, wanted, &error) == RUN_DONE &&
              sample_check_written(plain, wanted, &error) &&
              rig_run(rig, rig->table, moved, (struct schedule){0}, result, &error) == RUN_DONE &&
              (memcmp(wanted + start, result + start, size) == 0 ||
               fail(&error, KILN_DEVICE_ERROR, "the bits differ"));
    rig_record(rig, rig->table, plain, ok, &error);
    sample_destroy(plain);
    sample_destroy(moved);
}

static struct tensor out_of(const struct sample *sample) {
    return sample->calls[0].operands[sample->calls[0].op->operand_count - 1];
}

static void check_moved_rows(struct rig *rig) {
    static const char *const CALLS[] = {
        "add a=f16[64,264] b=f16[264] out=f16[64,264] alpha=0.3",
        "gated_act gate=bf16[64,264] up=bf16[64,264] out=bf16[64,264]",
        "gated_act gate=f16[64,264] up=f16[64,264] out=f16[64,264] act=gelu",
        "gelu_tanh x=f16[64,264] out=f16[64,264]",
        "exp x=f32[64,37] out=f32[64,37]",
        "embedding weight=bf16[9,40] ids=i32[64] out=f16[64,40]",
        "gather x=f32[64,9] ids=i32[64,4] out=f16[64,4]",
        "rope x=f16[64,9,48] positions=i32[64] out=f16[64,9,48] scale=0.9",
        "rope x=bf16[64,3,64] positions=i64[64] frequencies=f32[32] out=bf16[64,3,64] interleaved=1",
    };
    static const struct {
        int first, count;
        enum spacing spacing;
    } MOVES[] = {{37, 1, PITCHED}, {1, 63, MISALIGNED}, {9, 17, GAPPED}};
    for (int i = 0; i < COUNT(CALLS) * COUNT(MOVES); i++) {
        const char *words = CALLS[i / COUNT(MOVES)];
        struct sample *moved = glue_sample("rows that move", i, "%s", words);
        keep_rows(&moved->calls[0], MOVES[i % COUNT(MOVES)].first, MOVES[i % COUNT(MOVES)].count);
        struct tensor out = out_of(moved);
        make_detour(moved, place_spaced(moved, moved->calls[0].operands[0], MOVES[i % COUNT(MOVES)].spacing,
                                        ROLE_OUTPUT));
        check_same_rows(rig, glue_sample("rows that move", i, "%s", words), moved, out);
    }
}

/* The third row lies 2^31 elements from the first. */
static void check_far_rows(struct rig *rig) {
    static const char *const CALLS[] = {
        "mul a=f16[3,16] b=f16[3,16] out=f16[3,16]",
        "div a=f16[3,5] b=f32[3,5] out=f16[3,5]",
        "embedding weight=f16[3,16] ids=i32[9] out=f16[9,16]",
        "embedding weight=f16[3,5] ids=i32[9] out=f32[9,5]",
        "rope x=f16[3,2,16] positions=i32[3] out=f16[3,2,16]",
        "rope x=f16[3,2,6] positions=i32[3] out=f16[3,2,6]",
    };
    const uint64_t size = (UINT64_C(1) << 32) + DEVICE_ALIGNMENT;
    uint64_t address;
    struct error error;
    if (!rig->device->ops->reserve(rig->device, size, &address, &error)) {
        printf("SKIP: offsets past 2^31, as %s\n", error.message);
        return;
    }
    for (int i = 0; i < COUNT(CALLS); i++) {
        struct sample *moved = glue_sample("offsets past 2^31", i, "%s", CALLS[i]);
        struct tensor out = out_of(moved), far = moved->calls[0].operands[0];
        far.address = address;
        far.strides[0] = INT64_C(1) << 30;
        make_detour(moved, far);
        check_same_rows(rig, glue_sample("offsets past 2^31", i, "%s", CALLS[i]), moved, out);
    }
    rig->device->ops->release(rig->device, address, size);
}

void check_glue_invariance(struct rig *rig) {
    check_moved_rows(rig);
    check_far_rows(rig);
}
