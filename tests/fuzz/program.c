/* A recording, after the prefix of seeds.h. At any row count, an accepted program touches no memory that is
 * not its own, and reads no scratch that it has not written. */
#include <stdio.h>
#include <string.h>

#include "protocol/dtype.h"
#include "protocol/values.h"
#include "server/programs/loaded.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/seeds.h"

enum {
    MOST_TRACKED_BYTES = 1 << 14,
    MOST_TRACKED_ELEMENTS = 1 << 10,
    MOST_ROW_COUNTS = 5
};

/* Of the accepted programs, how many had an op folded away, and how many a fill added. */
static size_t fused, filled;

static struct buffer_table *buffers(void) {
    static struct buffer_table table;
    static struct buffer kept[FUZZ_BUFFERS];
    if (kept[0].id)
        return &table;
    table = BUFFER_TABLE_INIT;
    for (int i = 0; i < FUZZ_BUFFERS; i++) {
        kept[i].id = (uint64_t)i + 1;
        kept[i].kind = i + 1 == FUZZ_BUFFERS ? BUFFER_WEIGHTS : BUFFER_DEVICE;
        kept[i].size = FUZZ_BUFFER_BYTES;
        require(buffer_table_add(&table, &kept[i], &(struct error){0}), "the buffers can be listed");
    }
    return &table;
}

/* A run, followed half byte by half byte. */
struct trace {
    const struct program *program;
    int64_t rows;
    uint64_t offsets[PROGRAM_MAX_REGIONS];
    bool tracking;                           /* until something is too large */
    int16_t writers[2 * MOST_TRACKED_BYTES]; /* 1 + the temporary that last wrote there */
};

static void track(struct trace *trace, const struct tensor *view, int32_t region, bool reading) {
    int64_t nibbles = dtype_bits(view->dtype) / 4, count = tensor_elements(view);
    trace->tracking &= count <= MOST_TRACKED_ELEMENTS;
    for (int64_t element = 0; trace->tracking && element < count; element++) {
        int64_t at = 2 * (int64_t)(trace->offsets[region] + view->address), rest = element;
        for (int axis = 0; axis < view->rank; rest /= view->shape[axis++])
            at += rest % view->shape[axis] * view->strides[axis] * nibbles;
        for (int64_t i = at; i < at + nibbles; i++) {
            require(!reading || trace->writers[i] == region + 1, "a temporary is written before it is read");
            trace->writers[i] = (int16_t)(region + 1);
        }
    }
}

static void follow(struct trace *trace, const struct program_op *op, bool reading) {
    for (int i = 0; i < op->call.op->operand_count; i++) {
        const struct operand_spec *spec = &op->call.op->operands[i];
        if (op->regions[i] < 0 || operand_needs_content(spec) != reading)
            continue;
        const struct region *region = &trace->program->regions[op->regions[i]];
        struct tensor view = program_operand(op, i, trace->rows);
        require_inside(&view, 0, region->row_size ? region->row_size * (uint64_t)trace->rows : region->size);
        require(!spec->is_output || region->kind != REGION_WEIGHTS, "weights are never written");
        if (region->kind == REGION_TEMPORARY)
            track(trace, &view, op->regions[i], reading);
    }
}

static void check_run(const struct program *program, int64_t rows) {
    static struct trace trace;
    uint64_t size = program_lay_out(program, rows, trace.offsets);
    trace.program = program;
    trace.rows = rows;
    trace.tracking = size <= MOST_TRACKED_BYTES;
    memset(trace.writers, 0, trace.tracking ? 2 * size * sizeof *trace.writers : 0);
    for (size_t i = 0; i < program->op_count; i++) {
        follow(&trace, &program->ops[i], true);
        follow(&trace, &program->ops[i], false);
    }
}

static void check_accepted(const struct loaded_program *loaded) {
    const struct program *program = &loaded->program;
    check_run(program, program->max_rows);
    for (int64_t rows = 0; rows < program->max_rows && rows < MOST_ROW_COUNTS; rows++)
        check_run(program, rows);
    fused += program->op_count < loaded->recorded_ops;
    filled += program->op_count > loaded->recorded_ops;
}

static void check(const uint8_t *data, size_t size) {
    if (size < RECORDING_PREFIX_BYTES)
        return;
    const struct recording recording = {(const char *)data + RECORDING_PREFIX_BYTES,
                                        size - RECORDING_PREFIX_BYTES,
                                        data[0],
                                        data[1],
                                        data[2],
                                        FIRST_TEMPORARY_ID};
    struct loaded_program *loaded = NULL;
    struct error error = {0};
    if (recording_check_limits(&recording, &error) && loaded_create(&recording, buffers(), &loaded, &error))
        check_accepted(loaded);
    fuzz_count(loaded != NULL, &error);
    loaded_drop(loaded);
}

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    (void)number, (void)distortions;
    return write_random_recording(input);
}

static bool was_thorough(void) {
    printf("%zu programs were fused, and %zu filled\n", fused, filled);
    return fused && filled;
}

const struct fuzz_target program_target = {"program",
                                           check,
                                           seed,
                                           .seed_count = 64,
                                           .seeds_may_fail = true,
                                           .rounds = 8000,
                                           .must_occur = {KILN_BAD_SHAPE, KILN_BAD_HANDLE, KILN_OUT_OF_BOUNDS,
                                                          KILN_OVERLAP, KILN_BAD_MESSAGE, KILN_UNSUPPORTED},
                                           .was_thorough = was_thorough};
