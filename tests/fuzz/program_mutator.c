/* Drives the programs' fuzz entry without libFuzzer, from a fixed seed: random ops on odd views of a few
 * temporaries, and then with their bytes damaged. Given a folder, it writes a corpus there instead. */
#include <stdio.h>
#include <string.h>

#include "protocol/ring.h"
#include "protocol/values.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/program_fuzzer.h"

enum {
    ROUNDS = 20000,
    CORPUS_FILES = 32,
    TEMPORARIES = 4,
    MOST_OPS = 6,
    COLUMNS = 4
};

static unsigned char input[LIMIT_JOB_BYTES];
static size_t input_size;
static int64_t max_rows;

static bool one_in(uint64_t count) {
    return random_bits(&fuzz_state) % count == 0;
}

static void start_entry(struct writer *writer) {
    size_t body = input_size + sizeof(struct entry_header);
    writer_init(writer, input + body, sizeof input - body);
}

static void end_entry(const struct writer *writer, enum entry_kind kind) {
    struct entry_header header = {(uint32_t)writer->size, (uint16_t)kind, 0};
    memcpy(input + input_size, &header, sizeof header);
    input_size += sizeof header + writer->size;
}

/* Now and then it is backwards, shifted or nonsense. */
static kiln_tensor random_view(uint64_t buffer, int64_t rows, int64_t columns) {
    uint64_t first = (uint64_t)random_between(&fuzz_state, 0, COLUMNS - columns);
    kiln_tensor view = {buffer, first * sizeof(float), KILN_F32, 2, {rows, columns}, {COLUMNS, 1}};
    if (one_in(25)) {
        view.offset += (uint64_t)(max_rows - 1) * sizeof(float[COLUMNS]);
        view.strides[0] = -COLUMNS;
    } else if (one_in(25)) {
        view.strides[0] = columns;
    } else if (one_in(30)) {
        distort(&view);
    }
    return view;
}

static uint64_t random_region(void) {
    return one_in(4) ? 1 + random_bits(&fuzz_state) % 2
                     : FIRST_TEMPORARY_ID + random_bits(&fuzz_state) % TEMPORARIES;
}

static void write_op(uint64_t *latest) {
    static const struct {
        const char *op, *first, *second;
    } OPS[] = {{"copy", "x", NULL}, {"relu", "x", NULL}, {"rms_norm", "x", NULL},
               {"add", "a", "b"},   {"mul", "a", "b"},   {"linear", "x", "w"}};
    size_t kind = random_bits(&fuzz_state) % COUNT(OPS);
    int64_t rows = one_in(8) ? random_between(&fuzz_state, 1, max_rows) : KILN_ROWS;
    int64_t columns = one_in(3) ? COLUMNS / 2 : COLUMNS;
    kiln_tensor first = random_view(*latest, rows, columns),
                out = random_view(random_region(), rows, columns);
    kiln_tensor second = strcmp(OPS[kind].op, "linear") == 0 ? random_view(FUZZ_BUFFERS, columns, columns)
                                                             : random_view(random_region(), rows, columns);
    struct writer writer;
    struct error never;
    start_entry(&writer);
    put_map(&writer, NULL, 2);
    put_text(&writer, "op", OPS[kind].op);
    put_map(&writer, "operands", OPS[kind].second ? 3 : 2);
    put_view(&writer, OPS[kind].first, &first, &never);
    put_view(&writer, "out", &out, &never);
    if (OPS[kind].second)
        put_view(&writer, OPS[kind].second, &second, &never);
    end_entry(&writer, ENTRY_JOB);
    *latest = one_in(4) ? random_region() : out.buffer;
}

static void write_program(void) {
    max_rows = random_between(&fuzz_state, 1, 4);
    input[0] = (unsigned char)max_rows;
    input[1] = (unsigned char)random_between(&fuzz_state, 1, MOST_OPS);
    input[2] = TEMPORARIES;
    input_size = FUZZ_PREFIX_BYTES;
    for (int i = 0; i < TEMPORARIES; i++) {
        struct writer writer;
        kiln_tensor view = random_view(0, one_in(4) ? max_rows : KILN_ROWS, COLUMNS);
        start_entry(&writer);
        put_view(&writer, NULL, &view, &(struct error){0});
        end_entry(&writer, ENTRY_TEMPORARY);
    }
    uint64_t latest = 1;
    for (int i = 0; i < input[1]; i++)
        write_op(&latest);
}

int main(int count, char **words) {
    static const kiln_status MUST_OCCUR[] = {
        KILN_OK,      KILN_BAD_SHAPE,   KILN_BAD_HANDLE, KILN_OUT_OF_BOUNDS,
        KILN_OVERLAP, KILN_BAD_MESSAGE, KILN_UNSUPPORTED};
    for (int round = 0; round < (count > 1 ? CORPUS_FILES : ROUNDS); round++) {
        write_program();
        if (count > 1 && !save_input(words[1], round, input, input_size))
            return 1;
        try_input(input, round % 4 ? input_size : damage(input, input_size));
    }
    if (count > 1)
        return 0;
    printf("%zu programs were fused, and %zu filled\n", fuzz_fused, fuzz_filled);
    return !all_occurred(MUST_OCCUR, COUNT(MUST_OCCUR)) || !fuzz_fused || !fuzz_filled;
}
