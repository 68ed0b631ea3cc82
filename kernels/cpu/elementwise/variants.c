/* A tile is a range of the walk: of its elements, or for rope of its heads. A small launch is one tile. */
#include <string.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/memory.h"

enum {
    TILE_ELEMENTS = 1 << 15
};

/* A place in a walk, which moves on without dividing. */
struct cursor {
    int64_t position[KILN_MAX_RANK];
    uint64_t addresses[WALK_VIEWS];
};

static void move(const struct walk *walk, struct cursor *cursor, int axis, int64_t steps) {
    cursor->position[axis] += steps;
    for (int view = 0; view < WALK_VIEWS; view++)
        cursor->addresses[view] += (uint64_t)(steps * walk->views[view].strides[axis]);
}

/* `index` counts steps along `axis`. */
static struct cursor cursor_at(const struct walk *walk, int axis, int64_t index) {
    struct cursor cursor = {0};
    for (int view = 0; view < WALK_VIEWS; view++)
        cursor.addresses[view] = walk->views[view].address;
    for (; index; index /= walk->shape[axis++])
        move(walk, &cursor, axis, index % walk->shape[axis]);
    return cursor;
}

/* To the start of the next line along `axis`. */
static void next_line(const struct walk *walk, struct cursor *cursor, int axis) {
    do
        move(walk, cursor, axis, -cursor->position[axis]);
    while (++axis < walk->rank && cursor->position[axis] + 1 == walk->shape[axis]);
    if (axis < walk->rank)
        move(walk, cursor, axis, 1);
}

/* Whole lines, where one fits in `most`. */
static int64_t tile_length(int64_t line, int64_t most) {
    return line <= most ? most / line * line : most;
}

struct elementwise_job {
    struct cpu_launch base;
    stretch_fn *stretch;
    int64_t tile_elements;
    struct elementwise_problem problem;
};

static void write_ones(const struct walk_view *view, uint64_t address, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        memset(memory_at(address + (uint64_t)(i * view->strides[0])), UINT8_MAX, (size_t)view->size);
}

static bool look_up(const struct elementwise_job *job, struct cursor cursor, int64_t index, int64_t count) {
    const struct elementwise_problem *problem = &job->problem;
    const volatile int32_t *narrow = memory_at(cursor.addresses[WALK_C]);
    const volatile int64_t *wide = memory_at(cursor.addresses[WALK_C]);
    int64_t id = problem->walk.views[WALK_C].dtype == KILN_I32 ? *narrow : *wide;
    if (id >= 0 && id < problem->ids.count) {
        cursor.addresses[WALK_A] += (uint64_t)(id * problem->ids.stride);
        cursor.addresses[WALK_OUT] += (uint64_t)(id * problem->ids.out_stride);
        job->stretch(problem, cursor.addresses, count);
    } else if (problem->ids.if_bad == BAD_ID_GIVES_ONES) {
        write_ones(&problem->walk.views[WALK_OUT], cursor.addresses[WALK_OUT], count);
    } else if (problem->ids.if_bad == BAD_ID_IS_REPORTED) {
        cpu_report_bad_index(bad_id(&problem->ids, index / problem->walk.shape[0], id));
        return false;
    }
    return true;
}

static void run_elements(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    (void)workspace;
    const struct elementwise_job *job = (const struct elementwise_job *)launch;
    const struct walk *walk = &job->problem.walk;
    int64_t index = tile * job->tile_elements, end = smaller(index + job->tile_elements, walk->elements);
    for (struct cursor cursor = cursor_at(walk, 0, index); index < end; next_line(walk, &cursor, 0)) {
        int64_t count = smaller(walk->shape[0] - cursor.position[0], end - index);
        if (job->problem.function != ELEMENT_LOOK_UP)
            job->stretch(&job->problem, cursor.addresses, count);
        else if (!look_up(job, cursor, index, count))
            return;
        index += count;
    }
}

static bool plan_elementwise(const struct variant *variant, struct device *device, const void *erased,
                             const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct elementwise_problem *problem = erased;
    struct elementwise_job *job = (struct elementwise_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *problem;
    job->stretch = problem->on_integers ? integer_stretch : *(stretch_fn *const *)variant->detail;
    job->tile_elements = tile_length(problem->walk.shape[0], TILE_ELEMENTS);
    job->base.tiles = divide_up(problem->walk.elements, job->tile_elements);
    job->base.run_tile = run_elements;
    job->base.is_tiny = job->base.tiles == 1;
    return true;
}

struct rope_job {
    struct cpu_launch base;
    rope_heads_fn *turn_heads;
    int64_t heads, tile_heads; /* of all tokens */
    struct rope_problem problem;
    float frequencies[];
};

static void run_heads(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct rope_job *job = (const struct rope_job *)launch;
    const struct walk *walk = &job->problem.walk;
    int64_t index = tile * job->tile_heads, end = smaller(index + job->tile_heads, job->heads);
    for (struct cursor cursor = cursor_at(walk, 1, index); index < end; next_line(walk, &cursor, 1)) {
        int64_t count = smaller(walk->shape[1] - cursor.position[1], end - index);
        job->turn_heads(&job->problem, job->frequencies, cursor.addresses, count, workspace);
        index += count;
    }
}

static bool plan_rope(const struct variant *variant, struct device *device, const void *erased,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct rope_problem *problem = erased;
    int defaults = problem->frequencies ? 0 : problem->pairs;
    struct rope_job *job =
        (struct rope_job *)plan_add_launch(plan, sizeof *job + (size_t)defaults * sizeof(float), error);
    if (!job)
        return false;
    job->problem = *problem;
    for (int i = 0; i < defaults; i++)
        job->frequencies[i] = rope_frequency(problem->ratio, i);
    job->turn_heads = *(rope_heads_fn *const *)variant->detail;
    job->heads = problem->tokens * problem->walk.shape[1];
    job->tile_heads = tile_length(problem->walk.shape[1], TILE_ELEMENTS / problem->walk.shape[0]);
    job->base.tiles = divide_up(job->heads, job->tile_heads);
    job->base.run_tile = run_heads;
    job->base.is_tiny = job->base.tiles == 1;
    return true;
}

#define ELEMENTWISE_VARIANT(isa, title)                                                                      \
    {                                                                                                        \
        .name = "elementwise_" #isa, .family = &elementwise_family,                                          \
        .summary = title ": element-wise functions, copies and look-ups",                                    \
        .detail = &(stretch_fn *const){float_stretch_##isa}, .fits = variant_fits_all,                       \
        .plan = plan_elementwise                                                                             \
    }
#define ROPE_VARIANT(isa, title)                                                                             \
    {                                                                                                        \
        .name = "rope_" #isa, .family = &rope_family,                                                        \
        .summary = title ": turns all heads by one table of sines",                                          \
        .detail = &(rope_heads_fn *const){rope_heads_##isa}, .fits = variant_fits_all, .plan = plan_rope     \
    }

const struct variant CPU_ELEMENTWISE_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = ELEMENTWISE_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = ELEMENTWISE_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = ELEMENTWISE_VARIANT(avx512, "AVX-512"),
#endif
};

const struct variant CPU_ROPE_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = ROPE_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = ROPE_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = ROPE_VARIANT(avx512, "AVX-512"),
#endif
};
