#include "kernels/ops/attention_keys.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/softmax_reference.h"

double load_broadcast(const struct tensor *tensor, int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
    int64_t index[] = {i0, i1, i2, i3}, offset = 0;
    for (int back = 1; back <= tensor->rank; back++)
        if (tensor->shape[tensor->rank - back] > 1)
            offset += index[4 - back] * tensor->strides[tensor->rank - back];
    return host_value(tensor, offset);
}

/* Which row of a cache holds a key, in row-major order. */
static int64_t row_of(const struct attention *a, int64_t sequence, int64_t key, int64_t head) {
    int64_t slot = sequence * a->keys + key;
    if (tensor_present(a->block_table)) {
        int64_t page = (int64_t)load_broadcast(a->block_table, 0, 0, sequence, key / a->page_size);
        slot = page * a->page_size + key % a->page_size;
    }
    return attention_is_latent(a) ? slot : slot * a->kv_heads + head;
}

static void dequantize_row(const struct scaled *cache, int64_t row, double *columns) {
    int64_t count = size_from_end(cache->values, 1);
    scaled_load(cache, row * count, count, columns);
}

static void load_row(const struct tensor *tensor, int64_t row, double *columns) {
    static const struct tensor ABSENT;
    dequantize_row(&(struct scaled){.values = tensor, &ABSENT, &ABSENT}, row, columns);
}

static double norm_of(const double *row, int64_t columns) {
    double sum = 0;
    for (int64_t c = 0; c < columns; c++)
        sum += row[c] * row[c];
    return sqrt(sum);
}

static double largest_of(const double *row, int64_t columns) {
    double largest = 0;
    for (int64_t c = 0; c < columns; c++)
        largest = fabs(row[c]) > largest ? fabs(row[c]) : largest;
    return largest;
}

/* A kernel may round a cache to q's dtype after its zero, and again after its scale. */
static double cache_roundings(const struct scaled *cache) {
    return tensor_present(cache->zero) + tensor_present(cache->scale);
}

static void load_plain(struct head_keys *keys, const struct attention *a, int64_t sequence, int64_t head) {
    double roundoff = unit_roundoff(a->precision);
    for (int64_t j = 0; j < keys->end - keys->first; j++) {
        double *k = keys->k + j * (a->qk_size + a->rope_size), *v = keys->v + j * a->v_size;
        int64_t at = row_of(a, sequence, keys->first + j, head);
        dequantize_row(&a->k, at, k);
        dequantize_row(&a->v, at, v);
        keys->sizes[j].noise = roundoff * sqrt(cache_roundings(&a->k)) * largest_of(k, a->qk_size);
        keys->sizes[j].value_noise = roundoff * sqrt(cache_roundings(&a->v)) * largest_of(v, a->v_size);
    }
}

static void load_latents(struct head_keys *keys, const struct attention *a, int64_t sequence) {
    for (int64_t j = 0; j < keys->end - keys->first; j++) {
        double *latent = keys->latents + j * a->latent_size;
        int64_t at = row_of(a, sequence, keys->first + j, 0);
        if (!tensor_present(a->w_dkv)) {
            dequantize_row(&a->k, at, latent);
            continue;
        }
        for (int64_t e = 0; e < a->w_dkv->shape[0]; e++) {
            double x = round_to_dtype(a->precision,
                                      (float)load_broadcast(a->k.values, 0, sequence, keys->first + j, e));
            load_row(a->w_dkv, e, keys->weights);
            for (int64_t l = 0; l < a->latent_size; l++)
                latent[l] += x * keys->weights[l];
        }
    }
}

/* Writes the latents times one head's `columns` of `w` to rows that lie `pitch` apart. Returns the root mean
 * square of the largest of those columns. */
static double project(struct head_keys *keys, const struct tensor *w, int64_t head, int64_t columns,
                      double *rows, int64_t pitch) {
    int64_t latent_size = w->shape[0];
    double largest = 0;
    for (int64_t c = 0; c < columns; c++) {
        for (int64_t l = 0; l < latent_size; l++)
            keys->weights[l] = load_broadcast(w, 0, 0, l, head * columns + c);
        largest = fmax(largest, norm_of(keys->weights, latent_size));
        for (int64_t j = 0; j < keys->end - keys->first; j++)
            rows[j * pitch + c] = reference_dot(keys->latents + j * latent_size, keys->weights, latent_size);
    }
    return largest / sqrt((double)larger(latent_size, 1));
}

/* Kernels round the absorbed queries and the mixed latents, which does to K and V what rounding c would. */
static void load_projected(struct head_keys *keys, const struct attention *a, int64_t sequence,
                           int64_t head) {
    if (head == 0)
        load_latents(keys, a, sequence);
    double roundoff =
        unit_roundoff(a->precision) * sqrt(1 + cache_roundings(&a->k) + tensor_present(a->w_dkv));
    double k_weight = project(keys, a->w_uk, head, a->qk_size, keys->k, a->qk_size + a->rope_size);
    double v_weight = project(keys, a->w_uv, head, a->v_size, keys->v, a->v_size);
    for (int64_t j = 0; j < keys->end - keys->first; j++) {
        double noise = roundoff * norm_of(keys->latents + j * a->latent_size, a->latent_size);
        keys->sizes[j].noise = noise * k_weight;
        keys->sizes[j].value_noise = noise * v_weight;
    }
}

void head_keys_load(struct head_keys *keys, const struct attention *a, int64_t sequence, int64_t head) {
    (attention_is_latent(a) ? load_projected : load_plain)(keys, a, sequence, head);
    keys->finite = true;
    for (int64_t j = 0, width = a->qk_size + a->rope_size; j < keys->end - keys->first; j++) {
        double *k = keys->k + j * width, *v = keys->v + j * a->v_size;
        if (a->rope_size)
            load_row(a->k_rope, row_of(a, sequence, keys->first + j, head), k + a->qk_size);
        keys->sizes[j].norm = norm_of(k, width);
        keys->sizes[j].value = largest_of(v, a->v_size);
        keys->finite &= isfinite(keys->sizes[j].norm + norm_of(v, a->v_size) + keys->sizes[j].noise);
    }
}

static double *allocate(int64_t count) {
    return calloc((size_t)count + 1, sizeof(double));
}

bool head_keys_allocate(struct head_keys *keys, const struct attention *a, int64_t first, int64_t end,
                        struct error *error) {
    *keys = (struct head_keys){
        .first = first,
        .end = end,
        .k = allocate((end - first) * (a->qk_size + a->rope_size)),
        .v = allocate((end - first) * a->v_size),
        .sizes = calloc((size_t)(end - first) + 1, sizeof *keys->sizes),
        .latents = allocate((end - first) * a->latent_size),
        .weights = allocate(a->latent_size),
    };
    if (keys->k && keys->v && keys->sizes && keys->latents && keys->weights)
        return true;
    head_keys_free(keys);
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the keys of a reference");
}

void head_keys_free(struct head_keys *keys) {
    free(keys->k);
    free(keys->v);
    free(keys->sizes);
    free(keys->latents);
    free(keys->weights);
    *keys = (struct head_keys){0};
}
