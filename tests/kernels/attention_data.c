/* Turns the random data of an attention case into valid indices, telling masks and NaN where none may read.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "tests/kernels/attention_case.h"

enum {
    HIDDEN_PREFIX = 70 /* more than a tile, so that a row starts with nothing but -inf */
};

struct tensor slice_of(const struct tensor *tensor, int64_t index) {
    struct tensor slice = *tensor;
    slice.address = (uintptr_t)host_element(tensor, index * tensor->strides[0]);
    slice.rank--;
    memmove(slice.shape, slice.shape + 1, (size_t)slice.rank * sizeof *slice.shape);
    memmove(slice.strides, slice.strides + 1, (size_t)slice.rank * sizeof *slice.strides);
    return slice;
}

static void put(const struct tensor *tensor, int64_t index, double value) {
    host_store(tensor, element_offset(tensor, index), value);
}

static double get(const struct tensor *tensor, int64_t index) {
    return host_value(tensor, element_offset(tensor, index));
}

void fill_with(const struct tensor *tensor, double value) {
    int64_t columns = size_from_end(tensor, 1), stride = tensor_broadcast_stride(tensor, 1, 0);
    for (int64_t first = 0, count = tensor_elements(tensor); first < count; first += columns)
        for (int64_t c = 0, start = element_offset(tensor, first); c < columns; c++)
            host_store(tensor, start + c * stride, value);
}

static void multiply(const struct tensor *tensor, double factor) {
    for (int64_t i = 0, count = tensor_present(tensor) ? tensor_elements(tensor) : 0; i < count; i++)
        put(tensor, i, get(tensor, i) * factor);
}

static struct tensor slot_in(const struct tensor *cache, int64_t outer, int64_t token) {
    struct tensor tokens = slice_of(cache, outer);
    return slice_of(&tokens, token);
}

struct tensor key_in(const struct attention *a, const struct tensor *cache, int64_t sequence, int64_t key) {
    if (!a->page_size)
        return slot_in(cache, sequence, key);
    int64_t page = (int64_t)get(a->block_table, sequence * a->block_table->shape[1] + key / a->page_size);
    return slot_in(cache, page, key % a->page_size);
}

/* From slot `first` to the page's end, in every tensor of floats that has slots of its own. */
static void spoil_page(const struct attention *a, int64_t page, int64_t first) {
    const struct tensor *tensors[] = {a->k.values, a->k.scale, a->k.zero, a->v.values,
                                      a->v.scale,  a->v.zero,  a->k_rope};
    for (int i = 0; i < COUNT(tensors); i++) {
        const struct tensor *tensor = tensors[i];
        if (!tensor_present(tensor) || dtype_is_integer(tensor->dtype) || tensor->shape[0] == 1 ||
            tensor->shape[1] != a->page_size)
            continue;
        for (int64_t token = first; token < a->page_size; token++) {
            struct tensor slot = slot_in(tensor, page, token);
            fill_with(&slot, NAN);
        }
    }
}

static int64_t *shuffled(int64_t count, uint64_t *random_state) {
    int64_t *order = must_allocate((size_t)count * sizeof *order);
    for (int64_t i = 0; i < count; i++) {
        int64_t other = random_between(random_state, 0, i);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static void lay_out_pages(const struct attention *a, const struct attention_case *spec,
                          uint64_t *random_state) {
    int64_t pages = a->k.values->shape[0], width = a->block_table->shape[1], taken = 0, tokens = 0;
    const double garbage[] = {-1, INT32_MAX, (double)pages, INT32_MIN};
    int64_t *order = shuffled(pages, random_state);
    for (int64_t sequence = 0; sequence < a->batch; sequence++) {
        struct length length = length_of(spec, sequence);
        struct page_range used = pages_in_use(spec, sequence);
        for (int64_t i = 0; i < width; i++)
            put(a->block_table, sequence * width + i,
                i >= used.first && i < used.end ? (double)order[taken++]
                                                : garbage[(sequence + i) % COUNT(garbage)]);
        if (used.end > used.first && length.keys % a->page_size)
            spoil_page(a, order[taken - 1], length.keys % a->page_size);
        put(a->kv_lens, sequence, length.keys);
        if (tensor_present(a->q_offsets)) {
            put(a->q_offsets, sequence, (double)tokens);
            put(a->q_offsets, sequence + 1, (double)(tokens += length.queries));
        }
    }
    while (taken < pages)
        spoil_page(a, order[taken++], 0);
    free(order);
}

/* In any order, with repeats, with padding anywhere, and some with nothing else. */
static void make_lists(const struct attention *a, uint64_t *random_state) {
    int64_t blocks = divide_up(a->keys, a->block_size), list = a->block_indices->shape[3];
    for (int64_t i = 0; i < tensor_elements(a->block_indices); i++) {
        bool padding = blocks == 0 || i / list % 7 == 5 || random_bits(random_state) % 5 == 0;
        put(a->block_indices, i, padding ? -1 : (double)random_between(random_state, 0, blocks - 1));
    }
}

static void make_mask(const struct attention *a, enum mask_kind kind, uint64_t *random_state) {
    double hidden = kind == MASK_LOWEST ? dtype_least(a->mask->dtype) : -INFINITY;
    for (int64_t i = 0; i < tensor_elements(a->mask); i++) {
        int64_t row = i / a->keys, key = i % a->keys;
        bool hides =
            row % 7 == 3 || (row % 7 == 1 && key < HIDDEN_PREFIX) || random_bits(random_state) % 3 == 0;
        put(a->mask, i, hides ? hidden : 2 * get(a->mask, i));
    }
}

static void poison(const struct attention *a, const struct attention_case *spec) {
    put(a->q, 5, spec->poison);
    for (int sequence = 1; sequence <= 2 && sequence < a->batch; sequence++) {
        struct tensor key = key_in(a, sequence == 1 ? a->k.values : a->v.values, sequence,
                                   length_of(spec, sequence).keys - 1);
        put(&key, 3, spec->poison);
    }
}

/* Makes a product with these weights about as large as its other factor. */
static void normalize(const struct tensor *weights) {
    if (tensor_present(weights))
        multiply(weights, 1 / (0.6 * sqrt((double)weights->shape[0])));
}

void attention_edit(struct sample *sample) {
    const struct attention_case *spec = case_of(sample);
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    struct attention a = attention_read(&call);
    uint64_t random_state = sample->seed;
    if (spec->page)
        lay_out_pages(&a, spec, &random_state);
    if (spec->block)
        make_lists(&a, &random_state);
    if (spec->mask)
        make_mask(&a, spec->mask, &random_state);
    if (spec->poison != 0)
        poison(&a, spec);
    multiply(a.sinks, 8);                               /* enough to matter beside the keys */
    multiply(a.alibi_slopes, 8 / (double)(a.keys + 8)); /* little enough that far keys do */
    multiply(a.gate, 4);
    normalize(a.w_uk);
    normalize(a.w_uv);
    normalize(a.w_dkv);
}
