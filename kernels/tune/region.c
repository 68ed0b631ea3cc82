#include "kernels/tune/region.h"

#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/name_list.h"

#define OTHER_CHOICE_DISTANCE 8.0

struct key_advice key_advice_of(const struct family *family, int key) {
    return family->key_advice ? family->key_advice[key] : (struct key_advice){0};
}

bool key_is_size(const struct family *family, int key) {
    enum key_reach reach = key_advice_of(family, key).reach;
    return !family->keys[key].choices && (reach == REACH_SMOOTH || reach == REACH_STEPPED);
}

double keys_distance(const struct family *family, const int64_t *a, const int64_t *b) {
    double distance = 0;
    for (int key = 0; key < family->key_count; key++) {
        if (a[key] == b[key] || key_advice_of(family, key).reach > REACH_EXACT)
            continue;
        distance += family->keys[key].choices ? OTHER_CHOICE_DISTANCE
                                              : fabs(log2(((double)a[key] + 1) / ((double)b[key] + 1)));
    }
    return distance;
}

bool keys_are_bound(const struct family *family, const int64_t *keys) {
    const struct batch_rule *rule = family->batch_rule;
    return rule && (rule->mixes || keys[rule->key] <= rule->most);
}

bool keys_are_kin(const struct family *family, const int64_t *a, const int64_t *b) {
    for (int key = 0; key < family->key_count; key++)
        if (a[key] != b[key] && !key_advice_of(family, key).is_batch)
            return false;
    return true;
}

void region_open_key(struct region *region, int key) {
    bool is_choice = region->family->keys[key].choices != NULL;
    region->low[key] = 0;
    region->high[key] = is_choice ? 0 : INT64_MAX;
    region->choices[key] = is_choice ? UINT64_MAX : 0;
}

struct region region_of_all(const struct family *family) {
    struct region region = {.family = family};
    for (int key = 0; key < family->key_count; key++)
        region_open_key(&region, key);
    return region;
}

struct region region_of_row(const struct table_row *row) {
    struct region region = region_of_all(row->variant->family);
    for (int i = 0; i < row->condition_count; i++) {
        const struct condition *condition = &row->conditions[i];
        region.low[condition->key] = condition->min;
        region.high[condition->key] = condition->max;
        region.choices[condition->key] = condition->choices;
    }
    return region;
}

struct region region_of_keys(const struct family *family, const int64_t *keys) {
    const struct batch_rule *rule = family->batch_rule;
    bool is_bound = keys_are_bound(family, keys);
    struct region region = {.family = family};
    for (int key = 0; key < family->key_count; key++) {
        struct key_advice advice = key_advice_of(family, key);
        if (advice.reach == REACH_ANY || (is_bound && advice.is_batch))
            region_open_key(&region, key);
        else if (family->keys[key].choices)
            region.choices[key] = UINT64_C(1) << keys[key];
        else
            region.low[key] = region.high[key] = keys[key];
    }
    if (rule && !is_bound) {
        region.low[rule->key] = larger(region.low[rule->key], rule->most + 1);
    } else if (rule && !rule->mixes) {
        region.low[rule->key] = smaller(keys[rule->key], 1);
        region.high[rule->key] = rule->most;
    }
    return region;
}

bool region_has(const struct region *region, const int64_t *keys) {
    for (int key = 0; key < region->family->key_count; key++)
        if (region->choices[key] ? !(region->choices[key] >> keys[key] & 1)
                                 : keys[key] < region->low[key] || keys[key] > region->high[key])
            return false;
    return true;
}

bool region_contains(const struct region *outer, const struct region *inner) {
    for (int key = 0; key < outer->family->key_count; key++)
        if (inner->choices[key] & ~outer->choices[key] || inner->low[key] < outer->low[key] ||
            inner->high[key] > outer->high[key])
            return false;
    return true;
}

bool regions_meet(const struct region *a, const struct region *b) {
    for (int key = 0; key < a->family->key_count; key++)
        if (a->choices[key] ? !(a->choices[key] & b->choices[key])
                            : a->low[key] > b->high[key] || b->low[key] > a->high[key])
            return false;
    return true;
}

void region_join(struct region *region, const struct region *other) {
    for (int key = 0; key < region->family->key_count; key++) {
        region->low[key] = smaller(region->low[key], other->low[key]);
        region->high[key] = larger(region->high[key], other->high[key]);
        region->choices[key] |= other->choices[key];
    }
}

void region_add_twins(struct region *region) {
    for (int key = 0; key < region->family->key_count; key++) {
        const char *const *choices = region->family->keys[key].choices;
        int half = choices ? name_index(choices, "f16") : -1,
            brain = choices ? name_index(choices, "bf16") : -1;
        uint64_t twins = half >= 0 && brain >= 0 ? UINT64_C(1) << half | UINT64_C(1) << brain : 0;
        if (region->choices[key] & twins)
            region->choices[key] |= twins;
    }
}
