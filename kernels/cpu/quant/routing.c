/* The steps round a grouped product: bounding a tenant's offsets, choosing experts and adding their results.
 */
#include <math.h>
#include <string.h>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/quant/plans.h"
#include "kernels/cpu/quant/stretch.h"
#include "kernels/ops/routing_problem.h"

enum {
    LEAST_TILE_TOKENS = 16,
    LEAST_TILE_IDS = 4096,
    MOST_TOKEN_TILES = 1024,
    SUM_COLUMNS = 4096,
    TINY_ELEMENTS = 1 << 17,
};

struct routing_job {
    struct cpu_launch base;
    struct routing_problem problem;
    const struct quant_kernels *kernels;
    int64_t tile_tokens, token_tiles;
    int32_t
        *counts; /* [token_tiles, groups], in scratch: a tile's pairs, and later the row of its next one */
};

/* Returns the new count. */
static int32_t add_spans(const struct routing_problem *p, int32_t count, struct row_span group) {
    struct row_span *spans = (struct row_span *)((struct span_list *)memory_at(p->spans) + 1);
    const int64_t most = p->span_rows ? p->span_rows : SPAN_MAX_ROWS;
    for (int64_t row = 0; row < group.rows; row += most) {
        spans[count] = group;
        spans[count].first_row += (int32_t)row;
        spans[count++].rows = (int32_t)smaller(group.rows - row, most);
    }
    return count;
}

static int64_t read_index(const struct quant_view *view, int64_t row, int64_t col) {
    const int64_t at = row * view->row_stride + col * view->col_stride;
    const volatile void *data = memory_at(view->address);
    return view->dtype == KILN_I32 ? ((const volatile int32_t *)data)[at]
                                   : ((const volatile int64_t *)data)[at];
}

/* Reads the tenant's entry at fault.position exactly once, and reports it unless it is in the fault's range.
 */
static bool take_index(const struct quant_view *view, struct index_fault fault, int32_t *index) {
    fault.value = read_index(view, fault.position[0], fault.position[1]);
    if (fault.value < fault.least || fault.value > fault.most) {
        cpu_report_bad_index(fault);
        return false;
    }
    *index = (int32_t)fault.value;
    return true;
}

static void bound_offsets(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)tile;
    const struct routing_problem *p = &((const struct routing_job *)launch)->problem;
    struct span_list *list = memory_at(p->spans);
    int32_t *offsets = workspace, count = 0;
    list->count = 0;
    for (int32_t g = 0; g <= p->groups; g++) {
        struct index_fault range = {INDEX_OFFSETS, 1, {g}, .most = g ? p->rows : 0};
        range.least = g == p->groups ? p->rows : g ? offsets[g - 1] : 0;
        if (!take_index(&p->offsets, range, &offsets[g]))
            return;
    }
    for (int32_t g = 0; g < p->groups; g++) {
        struct row_span group = {g, offsets[g], offsets[g + 1] - offsets[g], .n = p->n, .k = p->k};
        if (p->sizes.dtype != KILN_DTYPE_NONE &&
            (!take_index(&p->sizes, (struct index_fault){INDEX_SIZES, 2, {g, 0}, .most = p->n}, &group.n) ||
             !take_index(&p->sizes, (struct index_fault){INDEX_SIZES, 2, {g, 1}, .most = p->k}, &group.k)))
            return;
        count = add_spans(p, count, group);
    }
    list->count = count;
}

static int64_t live_tokens(const struct routing_problem *p) {
    return p->live_rows ? clamp(*(const int32_t *)memory_at(p->live_rows), 0, p->rows) : p->rows;
}

static struct expert_choice *choices_of(const struct routing_problem *p, int64_t token) {
    return (struct expert_choice *)memory_at(p->choices) + token * p->top_k;
}

/* Each choice's `row` gets its expert. An insertion never passes an equal logit, nor a NaN. */
static void choose_experts(const struct routing_problem *p, const float *logits,
                           struct expert_choice *choices) {
    bool has_nan = false;
    for (int32_t expert = 0; expert < p->groups; expert++) {
        int64_t place = smaller(expert, p->top_k);
        for (; place > 0 && logits[expert] > choices[place - 1].weight; place--)
            if (place < p->top_k)
                choices[place] = choices[place - 1];
        if (place < p->top_k)
            choices[place] = (struct expert_choice){expert, logits[expert]};
        has_nan |= isnan(logits[expert]);
    }
    const float largest = has_nan ? NAN : choices[0].weight;
    float total = 0;
    for (int32_t i = 0; i < (p->renormalize ? p->top_k : p->groups); i++)
        total += expf((p->renormalize ? choices[i].weight : logits[i]) - largest);
    for (int32_t i = 0; i < p->top_k; i++)
        choices[i].weight = expf(choices[i].weight - largest) / total;
}

static struct expert_choice given_choice(const struct routing_problem *p, int64_t pair) {
    return choice_by_id(read_index(&p->ids, pair / p->slots, pair % p->slots), p->groups);
}

static void choose_for_token(const struct routing_job *job, int64_t token) {
    const struct routing_problem *p = &job->problem;
    if (p->ids.dtype) {
        *choices_of(p, token) = given_choice(p, token);
        return;
    }
    float logits[MOE_MAX_EXPERTS];
    struct strip from = {memory_at(p->logits.address), token * p->logits.row_stride, p->logits.col_stride,
                         p->logits.dtype};
    job->kernels->read(logits, &from, p->groups, 0);
    choose_experts(p, logits, choices_of(p, token));
}

static void count_pairs(const struct routing_job *job, int64_t first, int64_t end, int32_t *counts) {
    const struct routing_problem *p = &job->problem;
    memset(counts, 0, (size_t)p->groups * sizeof *counts);
    for (int64_t token = first; token < end; token++) {
        choose_for_token(job, token);
        for (int32_t i = 0; i < p->top_k; i++)
            counts[choices_of(p, token)[i].row]++;
    }
}

static void assign_rows(const struct routing_job *job) {
    const struct routing_problem *p = &job->problem;
    int32_t row = 0, count = 0;
    for (int32_t expert = 0; expert < p->groups; expert++) {
        const int32_t first = row;
        for (int64_t tile = 0; tile < job->token_tiles; tile++) {
            int32_t *entry = &job->counts[tile * p->groups + expert], pairs = *entry;
            *entry = row;
            row += pairs;
        }
        count = add_spans(p, count, (struct row_span){expert, first, row - first, .n = p->n, .k = p->k});
    }
    ((struct span_list *)memory_at(p->spans))->count = count;
}

static void place_pairs(const struct routing_problem *p, int64_t first, int64_t end, int32_t *next_rows) {
    int32_t *a_rows = memory_at(p->a_rows);
    for (int64_t token = first; token < end; token++) {
        for (struct expert_choice *choice = choices_of(p, token); choice < choices_of(p, token + 1);
             choice++) {
            choice->row = next_rows[choice->row]++;
            a_rows[choice->row] = (int32_t)token;
        }
    }
}

/* A counting sort in three stages, of which the second is one tile. */
static void choose_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)workspace;
    const struct routing_job *job = (const struct routing_job *)launch;
    const int64_t index = tile % (job->token_tiles + 1), first = index * job->tile_tokens;
    const int64_t end = smaller(first + job->tile_tokens, live_tokens(&job->problem));
    int32_t *counts = job->counts + index * job->problem.groups;
    if (tile < job->token_tiles)
        count_pairs(job, first, end, counts);
    else if (tile == job->token_tiles)
        assign_rows(job);
    else
        place_pairs(&job->problem, first, end, counts);
}

static int64_t choose_stage_end(const struct cpu_launch *launch, int64_t tile) {
    const int64_t middle = ((const struct routing_job *)launch)->token_tiles;
    return tile < middle ? middle : tile == middle ? middle + 1 : launch->tiles;
}

static void sum_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct routing_job *job = (const struct routing_job *)launch;
    const struct routing_problem *p = &job->problem;
    const int64_t parts = divide_up(p->n, SUM_COLUMNS), token = tile / parts,
                  col = tile % parts * SUM_COLUMNS;
    const int64_t cols = smaller(p->n - col, SUM_COLUMNS);
    if (token >= live_tokens(p))
        return;
    float *sums = memset(workspace, 0, (size_t)(cols + ROW_PADDING) * sizeof *sums);
    for (const struct expert_choice *choice = choices_of(p, token); choice < choices_of(p, token + 1);
         choice++)
        job->kernels->add_weighted(sums, (const float *)plain_block(&p->results, 0, choice->row, col).data,
                                   choice->weight, cols);
    job->kernels->gemm->finish(&(struct epilogue){
        .rows = 1, .cols = cols, .sums = sums, .alpha = 1, .out = plain_block(&p->out, 0, token, col)});
}

static void spread_tile(const struct cpu_launch *launch, int64_t pair, void *workspace) {
    const struct routing_job *job = (const struct routing_job *)launch;
    const struct routing_problem *p = &job->problem;
    struct expert_choice choice = p->choices ? *choices_of(p, pair) : given_choice(p, pair);
    if (!p->choices) {
        add_spans(p, (int32_t)pair, (struct row_span){choice.row, (int32_t)pair, .rows = 1});
        choice.row = (int32_t)pair;
        if (pair == 0)
            ((struct span_list *)memory_at(p->spans))->count = p->rows;
    }
    const int64_t start = pair / p->slots * p->a.group_stride + pair % p->slots * p->a.row_stride;
    for (int64_t col = 0; col < p->k; col += SUM_COLUMNS) {
        const int64_t cols = smaller(p->k - col, SUM_COLUMNS);
        struct strip from = {memory_at(p->a.address), start + col * p->a.col_stride, p->a.col_stride,
                             p->a.dtype};
        job->kernels->read(workspace, &from, cols, 0);
        job->kernels->gemm->finish(&(struct epilogue){.rows = 1,
                                                      .cols = cols,
                                                      .sums = workspace,
                                                      .alpha = choice.weight,
                                                      .out = plain_block(&p->out, 0, choice.row, col)});
    }
}

bool plan_routing(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct routing_problem *p = problem;
    struct routing_job *job = (struct routing_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *p;
    job->kernels = variant->detail;
    if (p->step == ROUTING_BOUND) {
        job->base = (struct cpu_launch){.tiles = 1, .run_tile = bound_offsets, .is_tiny = true};
    } else if (p->step == ROUTING_CHOOSE) {
        job->tile_tokens =
            larger(p->ids.dtype ? LEAST_TILE_IDS : LEAST_TILE_TOKENS, divide_up(p->rows, MOST_TOKEN_TILES));
        job->token_tiles = divide_up(p->rows, job->tile_tokens);
        job->counts =
            memory_at(plan_claim_scratch(plan, (uint64_t)(job->token_tiles * p->groups) * sizeof(int32_t)));
        job->base = (struct cpu_launch){.tiles = 2 * job->token_tiles + 1,
                                        .run_tile = choose_tile,
                                        .stage_end = choose_stage_end,
                                        .is_tiny = job->token_tiles <= 2};
    } else if (p->step == ROUTING_SPREAD) {
        job->base = (struct cpu_launch){.tiles = p->rows,
                                        .run_tile = spread_tile,
                                        .grain = TINY_ELEMENTS / 4 / (p->k + RUN),
                                        .is_tiny = p->k + RUN < TINY_ELEMENTS / p->rows};
    } else {
        const int64_t token_elements = (int64_t)p->n * p->top_k;
        job->base = (struct cpu_launch){.tiles = p->rows * divide_up(p->n, SUM_COLUMNS),
                                        .run_tile = sum_tile,
                                        .grain = (int32_t)(TINY_ELEMENTS / 4 / (token_elements + RUN)),
                                        .is_tiny = token_elements < TINY_ELEMENTS / p->rows};
    }
    return true;
}
