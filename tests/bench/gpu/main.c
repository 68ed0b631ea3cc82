/* kiln's GEMM kernels beside cuBLASLt's, in one process. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/table/engine.h"
#include "protocol/dtype.h"
#include "tests/bench/gpu/cublas_peer.h"

static const char USAGE[] =
    "usage: gpu_gemm_bench [FILE [ROUNDS]]\n"
    "Without FILE, times the standard cells. Otherwise each line of FILE is a cell, then parameters of "
    "gemm:\n"
    "  bf16 nt 1 512 4096 4096 variant=hopper_wide_128x128 launch.cluster_m=2\n"
    "That is dtype, layout (nt: b is weights[N,K]; nn: b is [K,N]), batch, M, N and K.\n";

enum {
    DEFAULT_ROUNDS = 11,
    SCRATCH_BYTES = 1 << 30,
    FEW_ROWS = 32,
    LINE_SIZE = 512
};

struct ratios {
    int count;
    double log_sum, worst;
};

struct bench {
    struct engine *engine;
    struct queue *queue;
    uint64_t cursors, scratch;
    int rounds, wrong;
    struct cell cell;
    struct replay peer;
    struct ratios all, few_rows;
    struct call call;
};

static bool set_matrix(struct call *call, const struct cell_shape *shape, const char *name, uint64_t address,
                       int64_t rows, int64_t cols, bool is_weights, struct error *error) {
    struct tensor tensor = {.address = address,
                            .dtype = shape->dtype,
                            .rank = 3,
                            .shape = {shape->batch, rows, cols},
                            .is_weights = is_weights};
    tensor_make_dense(&tensor);
    return call_set_operand(call, name, &tensor, error);
}

static bool plan_set(struct bench *bench, int set, struct plan *plan, struct error *error) {
    const struct cell *cell = &bench->cell;
    const struct cell_shape *shape = &cell->shape;
    struct call call = bench->call;
    uint64_t inputs = set * cell->input_set_bytes;
    bool nt = shape->b_is_weights;
    *plan = (struct plan){.scratch = bench->scratch};
    return call_set_text(&call, "trans_b", nt ? "t" : "n", error) &&
           set_matrix(&call, shape, "a", cell->a + inputs, shape->m, shape->k, false, error) &&
           set_matrix(&call, shape, "b", cell->b + inputs, nt ? shape->n : shape->k, nt ? shape->k : shape->n,
                      nt, error) &&
           set_matrix(&call, shape, "out", cell->out + set * cell->out_set_bytes, shape->m, shape->n, false,
                      error) &&
           call_check(&call, error) && engine_plan(bench->engine, &call, plan, error) &&
           (plan->scratch_size <= SCRATCH_BYTES || fail(error, KILN_LIMIT_EXCEEDED, "too much scratch"));
}

static void enqueue(const struct cell *cell, int set, CUstream stream, void *context) {
    (void)cell, (void)stream;
    struct bench *bench = context;
    struct plan plan;
    struct error error;
    uint64_t ticket;
    require(plan_set(bench, set, &plan, &error), &error);
    for (size_t i = 0; i < plan.launch_count; i++)
        require(
            bench->queue->ops->launch(bench->queue, plan.launches[i], bench->cursors, false, &ticket, &error),
            &error);
    plan_clear(&plan); /* a capture has copied the arguments */
}

static bool is_same_shape(const struct cell_shape *a, const struct cell_shape *b) {
    return a->batch == b->batch && a->m == b->m && a->n == b->n && a->k == b->k && a->dtype == b->dtype &&
           a->b_is_weights == b->b_is_weights;
}

static void enter_cell(struct bench *bench, const struct cell_shape *shape) {
    if (is_same_shape(shape, &bench->cell.shape))
        return;
    if (bench->cell.sets) {
        replay_destroy(&bench->peer);
        cell_destroy(&bench->cell, engine_device(bench->engine));
    }
    cell_create(&bench->cell, engine_device(bench->engine), shape);
    bench->peer = cublas_peer_capture(&bench->cell, (CUstream)gpu_queue_stream(bench->queue));
}

static void add_ratio(struct ratios *ratios, double ratio) {
    ratios->worst = ratios->count++ && ratios->worst < ratio ? ratios->worst : ratio;
    ratios->log_sum += log(ratio);
}

static bool parse_params(struct call *call, const char *params, struct error *error) {
    char words[LINE_SIZE], *rest;
    snprintf(words, sizeof words, "%s", params);
    bool ok = call_init(call, "gemm", error);
    for (char *word = strtok_r(words, " \t", &rest); ok && word; word = strtok_r(NULL, " \t", &rest)) {
        const char *name = strsep(&word, "=");
        ok = call_set_text(call, name, word ? word : "", error);
    }
    return ok;
}

static void measure(struct bench *bench, const struct cell_shape *shape, const char *params) {
    enter_cell(bench, shape);
    printf("%-4s %s %3ld %5ld %6ld %6ld ", dtype_name(shape->dtype), shape->b_is_weights ? "nt" : "nn",
           shape->batch, shape->m, shape->n, shape->k);
    struct plan plan;
    struct error error;
    if (!parse_params(&bench->call, params, &error) || !plan_set(bench, 0, &plan, &error)) {
        printf("refused: %s\n", error.message);
        bench->wrong++;
        return;
    }
    struct replay replays[] = {replay_capture(&bench->cell, bench->peer.stream, enqueue, bench), bench->peer};
    double us[2];
    replay_time(replays, 2, bench->rounds, us);
    double flops = 2.0 * (double)(shape->batch * shape->m * shape->n * shape->k);
    double bytes = (double)(bench->cell.input_set_bytes + bench->cell.out_set_bytes);
    printf("%9.2f %9.2f %6.3f %7.1f %5.2f %s %s%s\n", us[0], us[1], us[1] / us[0], flops / us[0] / 1e6,
           bytes / us[0] / 1e6, replays[0].is_right ? "ok" : "WRONG", *params ? "" : plan.variant->name,
           params);
    fflush(stdout);
    bench->wrong += !replays[0].is_right;
    add_ratio(&bench->all, us[1] / us[0]);
    if (shape->m <= FEW_ROWS)
        add_ratio(&bench->few_rows, us[1] / us[0]);
    replay_destroy(&replays[0]);
    plan_clear(&plan);
}

static void measure_standard_cells(struct bench *bench) {
    static const int64_t ROWS[] = {1, 8, 32, 128, 512, 4096};
    static const int64_t WEIGHTS[][2] = {
        {6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {2048, 2048}};
    static const struct cell_shape OTHERS[] = {
        {1, 8192, 8192, 8192, KILN_BF16, true},
        {64, 128, 128, 128, KILN_BF16, false},
        {32, 1024, 1024, 128, KILN_BF16, false},
        {8, 512, 4096, 4096, KILN_BF16, false},
    };
    for (size_t i = 0; i < sizeof ROWS / sizeof *ROWS; i++)
        for (size_t j = 0; j < sizeof WEIGHTS / sizeof *WEIGHTS; j++)
            measure(bench, &(struct cell_shape){1, ROWS[i], WEIGHTS[j][0], WEIGHTS[j][1], KILN_BF16, true},
                    "");
    for (size_t i = 0; i < sizeof OTHERS / sizeof *OTHERS; i++)
        measure(bench, &OTHERS[i], "");
}

static bool parse_cell(char *line, struct cell_shape *shape, char **params) {
    const char *dtype = strtok_r(line, " \t", params), *layout = strtok_r(NULL, " \t", params);
    if (!layout || (strcmp(layout, "nt") != 0 && strcmp(layout, "nn") != 0))
        return false;
    *shape = (struct cell_shape){.dtype = dtype_from_name(dtype), .b_is_weights = layout[1] == 't'};
    int64_t *sizes[] = {&shape->batch, &shape->m, &shape->n, &shape->k};
    for (int i = 0; i < 4; i++)
        if ((*sizes[i] = strtoll(*params, params, 10)) < 1)
            return false;
    return shape->dtype == KILN_F16 || shape->dtype == KILN_BF16 || shape->dtype == KILN_F32;
}

static void measure_listed(struct bench *bench, FILE *list) {
    char line[LINE_SIZE], *params;
    struct cell_shape shape;
    for (int number = 1; fgets(line, sizeof line, list); number++) {
        line[strcspn(line, "#\r\n")] = '\0';
        if (line[strspn(line, " \t")] == '\0')
            continue;
        if (!parse_cell(line, &shape, &params)) {
            fprintf(stderr, "line %d is no cell\n%s", number, USAGE);
            exit(2);
        }
        measure(bench, &shape, params + strspn(params, " \t"));
    }
}

static void summarize(const char *title, const struct ratios *ratios) {
    if (ratios->count)
        printf("# %s, %d cells: geometric mean %.3fx, worst %.3fx\n", title, ratios->count,
               exp(ratios->log_sum / ratios->count), ratios->worst);
}

int main(int argc, char **argv) {
    static struct bench bench;
    FILE *list = argc > 1 ? fopen(argv[1], "r") : NULL;
    bench.rounds = argc > 2 ? (int)strtol(argv[2], NULL, 10) : DEFAULT_ROUNDS;
    if ((argc > 1 && !list) || argc > 3 || bench.rounds < 1) {
        fputs(USAGE, stderr);
        return 2;
    }
    struct error error;
    require(engine_open(&(struct engine_options){.device = "cuda:0"}, &bench.engine, &error), &error);
    struct device *device = engine_device(bench.engine);
    require(device->ops->create_queue(device, &bench.queue, &error) &&
                device->ops->reserve(device, DEVICE_CURSORS_SIZE, &bench.cursors, &error) &&
                device->ops->reserve(device, SCRATCH_BYTES, &bench.scratch, &error),
            &error);

    printf("# %s, cuBLASLt %zu\n", device->info.name, cublas_peer_version());
    printf("#     batch     M      N      K   kiln us cuBLAS us  ratio TFLOP/s  TB/s\n");
    if (list) {
        measure_listed(&bench, list);
        fclose(list);
    } else {
        measure_standard_cells(&bench);
    }
    summarize("all", &bench.all);
    summarize("M <= 32", &bench.few_rows);
    return bench.wrong ? 1 : 0;
}
