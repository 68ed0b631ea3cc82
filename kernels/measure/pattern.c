#include "kernels/measure/pattern.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/block_data.h"
#include "kernels/ops/reference.h"
#include "protocol/element.h"

enum {
    PERIOD_PAGES = 257,
    LEAST_PERIOD_UNITS = 7,
    MANY_PATTERNS = 200,   /* each has a descriptor */
    MANY_MAPPINGS = 20000, /* a third of what Linux allows a process */
};

struct pattern {
    struct pattern *next;
    struct pattern_key key;
    int file;
    uint64_t unit; /* whole pages and whole blocks */
    uint64_t period, filled, random_state;
    char *window;
    uint64_t window_size;
};

static double draw(struct spread spread, bool is_integer, uint64_t *random_state) {
    uint64_t bits = random_bits(random_state);
    if (spread.deviation == 0) {
        double part = (double)(bits >> 11) * 0x1p-53 * (spread.high - spread.low + is_integer);
        return spread.low + (is_integer ? floor(part) : part);
    }
    /* The sum of four even numbers is close enough to normal. */
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((double)sum * 0x1p-16 - 2) * sqrt(3) * spread.deviation;
}

static void fill(struct pattern *pattern, uint64_t end) {
    kiln_dtype dtype = part_dtype(pattern->key.dtype);
    char *bytes = pattern->window + pattern->filled;
    int64_t blocks = (int64_t)(end - pattern->filled) / dtype_block_bytes(dtype);
    pattern->filled = end;
    if (dtype_in(dtype, DTYPES_BLOCKED)) {
        blocks_fill_random(bytes, dtype, blocks, &pattern->random_state);
        return;
    }
    bool is_integer = dtype_is_integer(dtype) || pattern->key.spread.is_whole;
    for (int64_t i = 0, count = blocks * dtype_block_elements(dtype); i < count; i++)
        element_set(bytes, dtype, i, draw(pattern->key.spread, is_integer, &pattern->random_state));
}

static bool cannot_map(uint64_t size, struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "cannot map %.0f MB of random data: %s", (double)size / 1e6,
                strerror(errno));
}

static bool widen(struct pattern *pattern, uint64_t size, struct error *error) {
    size = (uint64_t)round_up((int64_t)size, (int64_t)pattern->period);
    char *window = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (window == MAP_FAILED)
        return cannot_map(size, error);
    for (uint64_t at = 0; at < size; at += pattern->period) {
        if (mmap(window + at, pattern->period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, pattern->file,
                 0) == MAP_FAILED) {
            cannot_map(size, error);
            munmap(window, size);
            return false;
        }
    }
    if (pattern->window)
        munmap(pattern->window, pattern->window_size);
    pattern->window = window;
    pattern->window_size = size;
    return true;
}

static bool add(struct pattern **list, struct pattern_key key, struct error *error) {
    int64_t pages = dtype_block_bytes(key.dtype) / dtype_alignment(key.dtype);
    int64_t units = larger(divide_up(PERIOD_PAGES, pages), LEAST_PERIOD_UNITS) | 1;
    uint64_t unit = (uint64_t)(pages * sysconf(_SC_PAGESIZE)), period = unit * (uint64_t)units;
    int file = memfd_create("kiln-pattern", MFD_CLOEXEC);
    struct pattern *pattern =
        file >= 0 && ftruncate(file, (off_t)period) == 0 ? malloc(sizeof *pattern) : NULL;
    if (!pattern) {
        cannot_map(period, error);
        if (file >= 0)
            close(file);
        return false;
    }
    uint64_t seed = key.seed;
    *pattern = (struct pattern){*list, key, file, unit, period, .random_state = random_bits(&seed)};
    *list = pattern;
    return true;
}

static bool has_key(const struct pattern *pattern, struct pattern_key key) {
    struct spread spread = pattern->key.spread;
    return pattern->key.dtype == key.dtype && pattern->key.seed == key.seed && spread.low == key.spread.low &&
           spread.high == key.spread.high && spread.is_whole == key.spread.is_whole &&
           spread.deviation == key.spread.deviation;
}

bool pattern_find(struct pattern **list, struct pattern_key key, uint64_t size, const char **bytes,
                  uint64_t *period, struct error *error) {
    struct pattern *pattern = *list;
    while (pattern && !has_key(pattern, key))
        pattern = pattern->next;
    if (!pattern && !add(list, key, error))
        return false;
    pattern = pattern ? pattern : *list;
    if (size > pattern->window_size && !widen(pattern, size, error))
        return false;
    int64_t needed = smaller(round_up((int64_t)size, (int64_t)pattern->unit), (int64_t)pattern->period);
    if ((uint64_t)needed > pattern->filled)
        fill(pattern, (uint64_t)needed);
    *bytes = pattern->window;
    *period = pattern->period;
    return true;
}

bool patterns_are_many(const struct pattern *list) {
    uint64_t count = 0, mappings = 0;
    for (; list; list = list->next, count++)
        mappings += list->window_size / list->period;
    return count > MANY_PATTERNS || mappings > MANY_MAPPINGS;
}

void patterns_free(struct pattern **list) {
    while (*list) {
        struct pattern *pattern = *list;
        *list = pattern->next;
        if (pattern->window)
            munmap(pattern->window, pattern->window_size);
        close(pattern->file);
        free(pattern);
    }
}
