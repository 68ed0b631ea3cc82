/* Any bytes as a kernel table for the CPU. Every row of an accepted one is kept or counted, names a variant
 * of the device with launch parameters in range, and is chosen only for a problem that its text describes. */
#include <jansson.h>
#include <string.h>

#include "kernels/core/name_list.h"
#include "kernels/table/select.h"
#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"

static size_t mismatches;

static const struct device *cpu(void) {
    static struct device *device;
    struct error error;
    if (!device)
        require_success(cpu_device_open(&(struct device_options){.cpu_threads = 1, .cpu_isa = "generic"},
                                        &device, &error));
    return device;
}

/* Straight from the JSON, apart from the table's own conditions. */
static bool admits(const json_t *wanted, const struct family_key *key, int64_t value) {
    const json_t *lowest = json_array_get(wanted, 0), *highest = json_array_get(wanted, 1);
    if (!key->choices)
        return !wanted || (value >= json_integer_value(lowest) &&
                           (json_is_null(highest) || value <= json_integer_value(highest)));
    bool is_listed = !wanted;
    for (size_t i = 0; i < json_array_size(wanted); i++)
        is_listed |= name_index(key->choices, json_string_value(json_array_get(wanted, i))) == value;
    return is_listed;
}

static void check_row(const struct table_row *row, const json_t *text) {
    const struct variant *variant = row->variant;
    require(row->variant_index < cpu()->variant_count && cpu()->variants[row->variant_index] == variant,
            "a row's variant is the device's");
    for (int i = 0; i < variant_knob_count(variant); i++) {
        const struct knob *knob = &variant->knobs[i];
        require(row->knobs.values[i] >= knob->min && row->knobs.values[i] <= knob->max,
                "a launch parameter is in range");
    }
    /* Problems at the ends of the row's own ranges, and just past them. */
    for (int64_t step = -1; step <= 1; step++) {
        const struct family *family = variant->family;
        int64_t keys[FAMILY_MAX_KEYS] = {0};
        bool is_described = true;
        for (int i = 0; i < row->condition_count; i++) {
            const struct condition *condition = &row->conditions[i];
            int64_t edge = step > 0 ? condition->max + (condition->max < INT64_MAX)
                                    : condition->min + step * (condition->min > 0);
            keys[condition->key] =
                condition->choices ? __builtin_ctzll(condition->choices) * (step == 0) : edge;
        }
        for (int i = 0; i < family->key_count; i++)
            is_described &= admits(json_object_get(json_object_get(text, "when"), family->keys[i].name),
                                   &family->keys[i], keys[i]);
        require(select_matches(row, keys) == is_described,
                "a row matches the problems that its text describes");
        mismatches += !is_described;
    }
}

static void check_rows(const struct table *table, const uint8_t *data, size_t size) {
    const uint8_t *start = memchr(data, '{', size);
    json_t *root = start ? json_loadb((const char *)start, size - (size_t)(start - data), 0, NULL) : NULL;
    const json_t *rows = json_object_get(root, "rows");
    require(rows && table->row_count + table->passed_over == json_array_size(rows), "no row is lost");
    for (size_t i = 0; i < table->row_count; i++) {
        require(i == 0 || table->rows[i].origin.number > table->rows[i - 1].origin.number,
                "rows keep their order");
        check_row(&table->rows[i], json_array_get(rows, table->rows[i].origin.number - 1));
    }
    json_decref(root);
}

static void take_notice(const char *message) {
    require(!strpbrk(message, "\n\033"), "a notice is one plain line");
}

static void check(const uint8_t *data, size_t size) {
    struct table table = {0};
    struct error error;
    bool accepted = table_parse(&table, "table.json", (const char *)data, size, cpu(), take_notice, &error);
    if (accepted)
        check_rows(&table, data, size);
    else
        require(strncmp(error.message, "table.json: ", strlen("table.json: ")) == 0,
                "a refusal names the file");
    fuzz_count(accepted, &error);
    table_free(&table);
}

#define TABLE(rows) "{'format': 1, 'arch': 'cpu', 'note': 'x', 'rows': [" rows "]}"

/* Single quotes stand for JSON's double ones. */
static const char *const SAMPLES[] = {
    TABLE(""),
    "\xef\xbb\xbf" TABLE("{'kernel': 'attention', 'variant': 'flash_generic', 'source': 'derived'},\r\n"
                         "{'kernel': 'rows', 'variant': 'absent', 'source': 'derived', 'launch': {'x': 1}}"),
    TABLE("{'kernel': 'gemm', 'when': {'dtype': ['bf16', 'f32'], 'm': [17, null], 'k': [null, 4096]},"
          " 'variant': 'stream_generic', 'launch': {'share_a': 1}, 'hold': ['share_a'], 'source': 'measured',"
          " 'measured_on': 'a CPU', 'note': 'y'},"
          "{'kernel': 'gemm', 'when': {'n': [8, 8]}, 'variant': 'packed_generic', 'source': 'derived',"
          " 'resources': {'lds': 512, 'occupancy': 2, 'matrix': true}}"),
};

static size_t seed(unsigned char *input, int number, int64_t distortions) {
    size_t size = distort_text(input, SAMPLES[number], distortions);
    for (size_t i = 0; i < size; i++)
        input[i] = input[i] == '\'' ? '"' : input[i];
    return size;
}

static bool was_thorough(void) {
    return mismatches > 0;
}

const struct fuzz_target table_target = {"table",
                                         check,
                                         seed,
                                         COUNT(SAMPLES),
                                         .rounds = 4000,
                                         .must_occur = {KILN_BAD_FILE},
                                         .was_thorough = was_thorough};
