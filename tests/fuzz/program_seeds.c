#include <string.h>

#include "protocol/ring.h"
#include "protocol/values.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/seeds.h"

enum {
    TEMPORARIES = 4,
    MOST_OPS = 6,
    COLUMNS = 4
};

static unsigned char *input;
static size_t input_size;
static int64_t max_rows;

static void start_entry(struct writer *writer) {
    size_t body = input_size + sizeof(struct entry_header);
    writer_init(writer, input + body, LIMIT_JOB_BYTES - body);
}

static void end_entry(const struct writer *writer, enum entry_kind kind) {
    struct entry_header header = {(uint32_t)writer->size, (uint16_t)kind, 0};
    memcpy(input + input_size, &header, sizeof header);
    input_size += sizeof header + writer->size;
}

/* Now and then it is backwards, shifted or nonsense. */
static kiln_tensor random_view(uint64_t buffer, int64_t rows, int64_t columns) {
    uint64_t first = (uint64_t)between(0, COLUMNS - columns);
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
    return one_in(4) ? (uint64_t)between(1, 2) : FIRST_TEMPORARY_ID + (uint64_t)between(0, TEMPORARIES - 1);
}

static void write_op(uint64_t *latest) {
    static const struct {
        const char *op, *first, *second;
    } OPS[] = {{"copy", "x", NULL}, {"relu", "x", NULL}, {"rms_norm", "x", NULL},
               {"add", "a", "b"},   {"mul", "a", "b"},   {"linear", "x", "w"}};
    int64_t kind = between(0, COUNT(OPS) - 1);
    int64_t rows = one_in(8) ? between(1, max_rows) : KILN_ROWS;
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

size_t write_random_recording(unsigned char *out) {
    input = out;
    max_rows = between(1, 4);
    input[0] = (unsigned char)max_rows;
    input[1] = (unsigned char)between(1, MOST_OPS);
    input[2] = TEMPORARIES;
    input_size = RECORDING_PREFIX_BYTES;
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
    return input_size;
}
