#include <stdlib.h>

#include "tests/fuzz/mutation.h"
#include "tests/fuzz/seeds.h"
#include "tests/fuzz/session.h"
#include "tests/fuzz/steps.h"

enum {
    MOST_LINES = 14,
    NUMBERS_PER_CONVERSATION = 12 /* about */
};

/* A line is a step's letter and its map's pairs. A value is a number, #n for a handle, a [list], <bytes>, the
 * word "job" or "recording" (its size), or text with ~ for a blank. put_line fills in F, J and R. */
static const char *const CONVERSATION[CONVERSATIONS][MOST_LINES] = {
    {"G min_protocol=1 max_protocol=9 class=batch tenant=", "C request=query topic=tenant",
     "P request=query topic=health", "P request=query topic=stats", "C request=query topic=shapes",
     "P request=query topic=device"},
    {"P request=explain cell=linear~x=8x64~w=32x64", "C request=infer job=job output=out", "C request=reload",
     "C request=query topic=tenants", "C request=evict_weights all=1"},
    {"C request=create kind=device size=100",
     "C request=write buffer=#1 offset=96 size=4 data=<abcd> after=0", "F",
     "C request=write buffer=#1 offset=0 size=64 memfd=1", "F",
     "C request=read buffer=#1 offset=8 size=32 memfd=2", "C request=read buffer=#1 offset=0 size=100",
     "C request=read buffer=#1 offset=0 size=1 after=1" /* the client hangs up while it waits */},
    {"C request=trace action=start", "F", "C request=create kind=shared size=64 memfd=1",
     "C request=create kind=device size=64", "J", "C request=read buffer=#2 offset=0 size=64 after=1",
     "C request=release buffer=#1 after=1", "C request=trace action=read", "P request=query topic=metrics"},
    {"C request=create kind=weights size=68", "C request=write buffer=#1 offset=0 size=4 data=<abcd>", "F",
     "C request=upload buffer=#1 offset=4 size=64 extents=[0,8,16,32,40,28] memfd=1",
     "C request=publish buffer=#1 name=model", "C request=attach name=model", "C request=query topic=weights",
     "C request=release buffer=#1", "C request=read buffer=#2 offset=0 size=68"},
    {"C request=create kind=weights size=4", "C request=write buffer=#1 offset=0 size=4 data=<same>",
     "C request=create kind=weights size=4", "C request=write buffer=#2 offset=0 size=4 data=<same>",
     "C request=create kind=weights size=0"},
    {"C request=create kind=device size=64", "C request=create kind=device size=64", "F",
     ("C request=load_program memfd=1 size=recording max_rows=4 ops=2 temporaries=1 "
      "first_temporary=4611686018427387904"),
     "C request=describe_program program=1", "C request=release buffer=#1", "R",
     "C request=release_program program=1 after=1"},
};

static int64_t oddness;
static size_t recording_size;

static int64_t perhaps_odd(int64_t number) {
    return between(1, NUMBERS_PER_CONVERSATION) <= oddness ? odd_number() : number;
}

static void put_relu(struct writer *writer, const char *key, uint64_t from, uint64_t to, int64_t rows) {
    struct error never;
    put_map(writer, key, 2);
    put_text(writer, "op", "relu");
    put_map(writer, "operands", 2);
    put_view(writer, "x", &(kiln_tensor){from, 0, KILN_F32, 2, {rows, 4}, {4, 1}}, &never);
    put_view(writer, "out", &(kiln_tensor){to, 0, KILN_F32, 2, {rows, 4}, {4, 1}}, &never);
}

static void put_recording(struct writer *writer) {
    size_t first = writer->size;
    for (int i = 0; i < 3; i++) {
        struct entry_header header = {.kind = i ? ENTRY_JOB : ENTRY_TEMPORARY};
        char *place = writer->data + writer->size;
        size_t start = writer->size += sizeof header;
        if (i == 0)
            put_view(writer, NULL, &(kiln_tensor){0, 0, KILN_F32, 2, {KILN_ROWS, 4}, {4, 1}},
                     &(struct error){0});
        else
            put_relu(writer, NULL, i == 1 ? HANDLE + 1 : FIRST_TEMPORARY_ID,
                     i == 1 ? FIRST_TEMPORARY_ID : HANDLE + 2, KILN_ROWS);
        header.size = (uint32_t)(writer->size - start);
        memcpy(place, &header, sizeof header);
    }
    recording_size = writer->size - first;
}

static size_t count_of(const char *text, char wanted) {
    size_t count = 0;
    for (; *text; text++)
        count += *text == wanted;
    return count;
}

static void put_value(struct writer *writer, const char *key, char *value) {
    for (char *blank = value; (blank = strchr(blank, '~'));)
        *blank = ' ';
    if (*value >= '0' && *value <= '9') {
        put_uint(writer, key, (uint64_t)perhaps_odd(strtoll(value, NULL, 10)));
    } else if (*value == '#') {
        put_uint(writer, key, HANDLE + (uint64_t)(perhaps_odd(value[1] - '0') & 3));
    } else if (*value == '<') {
        put_bytes(writer, key, value + 1, strlen(value) - 2);
    } else if (*value == '[') {
        put_array(writer, key, count_of(value, ',') + 1);
        while (*value != ']')
            put_int(writer, NULL, perhaps_odd(strtoll(value + 1, &value, 10)));
    } else if (strcmp(value, "job") == 0) {
        put_job_seed(writer, key, 1, oddness, 0);
    } else if (strcmp(value, "recording") == 0) {
        put_int(writer, key, perhaps_odd((int64_t)recording_size));
    } else {
        put_text(writer, key, value);
    }
}

/* Every file holds the one recording, which also serves as plain bytes. */
static void put_line(struct writer *writer, const char *line) {
    char copy[256], *words = memcpy(copy, line, strlen(line) + 1);
    put_step(writer, *strsep(&words, " "));
    if (*line == 'F')
        put_recording(writer);
    else if (*line == 'J')
        put_relu(writer, NULL, HANDLE + 1, HANDLE + 2, perhaps_odd(4));
    else if (*line == 'R')
        put_raw(writer, &(struct run_entry){1, perhaps_odd(3)}, sizeof(struct run_entry));
    else
        put_map(writer, NULL, count_of(line, ' '));
    for (char *value; (value = strsep(&words, " "));) {
        const char *key = strsep(&value, "=");
        put_value(writer, key, value);
    }
}

size_t write_conversation(unsigned char *input, int number, int64_t distortions) {
    struct writer writer;
    writer_init(&writer, input, FUZZ_INPUT_BYTES);
    oddness = distortions;
    for (const char *const *line = CONVERSATION[number]; *line; line++)
        put_line(&writer, *line);
    return writer.size;
}
