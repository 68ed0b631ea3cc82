/* Times the CPU's quantized products beside its own bf16 product of the same shape, in alternating bursts. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "tests/bench/cpu_quant_load.h"

enum {
    MAX_ROUNDS = 99
};

static const char USAGE[] =
    "usage: cpu_quant_bench [--threads N] [--cpu-isa avx512|avx2|generic] [--rounds N] [--only TEXT]\n"
    "  --only   runs the cells whose name holds TEXT\n";

static const struct shape {
    int m, n, k;
} SHAPES[] = {{1, 8192, 8192},   {4, 8192, 8192}, {16, 8192, 8192},
              {512, 4096, 4096}, {1, 49152, 576}, {4, 49152, 576}};

static const struct format {
    const char *name;
    struct scheme a, b;
    double target; /* with one row: the least speed, as a multiple of bf16's; 0 for none */
} FORMATS[] = {
    {"w4a16-g128", {.values = KILN_BF16}, {KILN_U4, KILN_F16, KILN_U8, 1, 128}, 2.5},
    {"w4a16-g128-sym", {.values = KILN_BF16}, {KILN_I4, KILN_F16, 0, 1, 128}, 2.5},
    {"w4a16-g32", {.values = KILN_BF16}, {KILN_U4, KILN_F16, KILN_U8, 1, 32}, 0},
    {"mxfp4-a16", {.values = KILN_BF16}, {KILN_E2M1, KILN_E8M0, 0, 1, 32}, 0},
    {"w8a16", {.values = KILN_BF16}, {KILN_I8, KILN_F32, 0, 1, 0}, 0},
    {"int8-rowcol", {KILN_I8, KILN_F32, 0, 1, 0}, {KILN_I8, KILN_F32, 0, 1, 0}, 0},
    {"fp8-block", {KILN_E4M3, KILN_F32, 0, 1, 128}, {KILN_E4M3, KILN_F32, 0, 128, 128}, 0},
    {"gguf-q8_0", {.values = KILN_F32}, {.values = KILN_Q8_0}, 0},
    {"gguf-q4_0", {.values = KILN_F32}, {.values = KILN_Q4_0}, 0},
    {"gguf-q5_0", {.values = KILN_F32}, {.values = KILN_Q5_0}, 0},
    {"gguf-q4_k", {.values = KILN_F32}, {.values = KILN_Q4_K}, 0},
    {"gguf-q5_k", {.values = KILN_F32}, {.values = KILN_Q5_K}, 0},
    {"gguf-q6_k", {.values = KILN_F32}, {.values = KILN_Q6_K}, 0},
    {"gguf-mxfp4", {.values = KILN_F32}, {.values = KILN_MXFP4}, 0},
};

struct options {
    struct engine_options engine;
    const char *only;
    int rounds;
};

static _Noreturn void exit_with_usage(void) {
    fputs(USAGE, stderr);
    exit(2);
}

static struct options parse_options(int argc, char **argv) {
    static const struct option FLAGS[] = {{"threads", required_argument, NULL, 't'},
                                          {"cpu-isa", required_argument, NULL, 'i'},
                                          {"rounds", required_argument, NULL, 'r'},
                                          {"only", required_argument, NULL, 'o'},
                                          {0}};
    struct options options = {.engine.device = "cpu", .only = "", .rounds = 5};
    for (int flag; (flag = getopt_long(argc, argv, "", FLAGS, NULL)) != -1;) {
        if (flag == 't')
            options.engine.device_options.cpu_threads = parse_count(optarg, 1024);
        else if (flag == 'i')
            options.engine.device_options.cpu_isa = optarg;
        else if (flag == 'r')
            options.rounds = parse_count(optarg, MAX_ROUNDS);
        else if (flag == 'o')
            options.only = optarg;
        else
            exit_with_usage();
    }
    if (optind < argc)
        exit_with_usage();
    return options;
}

static void compare(struct quant_load *load, struct quant_load *dense, const struct shape *shape,
                    double target, int rounds) {
    double ours[MAX_ROUNDS], peers[MAX_ROUNDS], ratios[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++) {
        ours[i] = quant_load_time(load);
        peers[i] = quant_load_time(dense);
        ratios[i] = peers[i] / ours[i];
    }
    double seconds = median(ours, rounds), ratio = median(ratios, rounds);
    printf(" %8.3f %8.1f %6.1f %9.3f %6.2fx %5.2f-%.2f", seconds * 1e3,
           2e-9 * shape->m * shape->n * shape->k / seconds, 1e-9 * (double)load->weight_bytes / seconds,
           median(peers, rounds) * 1e3, ratio, ratios[0], ratios[rounds - 1]);
    if (target > 0)
        printf("  %s %.1fx", ratio >= target ? "meets" : "MISSES", target);
    putchar('\n');
}

static bool suits(const struct format *format, const struct shape *shape) {
    return shape->k %
               (format->b.block_columns ? format->b.block_columns : dtype_block_elements(format->b.values)) ==
           0;
}

/* Returns how many cells ran. */
static int measure_shape(struct engine *engine, const struct shape *shape, const struct options *options) {
    const struct scheme bf16 = {.values = KILN_BF16};
    const struct quant_probe plain = {OP_GEMM_QUANT, bf16,     bf16,           shape->m,
                                      shape->n,      shape->k, .out = KILN_F32};
    struct quant_load dense, load;
    int measured = 0;
    for (const struct format *format = FORMATS; format < FORMATS + sizeof FORMATS / sizeof *FORMATS;
         format++) {
        char name[64];
        snprintf(name, sizeof name, "%s %dx%dx%d", format->name, shape->m, shape->n, shape->k);
        if (!strstr(name, options->only) || !suits(format, shape))
            continue;
        if (measured++ == 0)
            quant_load_create(&dense, engine, &plain);
        struct quant_probe product = plain;
        product.a = format->a;
        product.b = format->b;
        quant_load_create(&load, engine, &product);
        printf("%-29s %-13s", name, load.plans[0].variant->name);
        compare(&load, &dense, shape, shape->m == 1 ? format->target : 0, options->rounds);
        quant_load_destroy(&load);
    }
    if (measured)
        quant_load_destroy(&dense);
    return measured;
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    struct engine *engine = NULL;
    struct error error;
    setvbuf(stdout, NULL, _IOLBF, 0);
    require(engine_open(&options.engine, &engine, &error), &error);
    const struct device_info *info = &engine_device(engine)->info;
    printf("kiln: %s, %s, %d threads. GB/s counts b with its scales and zeros.\n\n", info->name, info->arch,
           info->units);
    printf("%-29s %-13s %8s %8s %6s %9s %7s %9s\n", "cell", "variant", "ms", "GFLOP/s", "GB/s", "bf16 ms",
           "speed", "range");
    int measured = 0;
    for (size_t i = 0; i < sizeof SHAPES / sizeof *SHAPES; i++)
        measured += measure_shape(engine, &SHAPES[i], &options);
    engine_close(engine);
    require(measured > 0 || fail(&error, KILN_INVALID_ARGUMENT, "no cell's name holds \"%s\"", options.only),
            &error);
    return 0;
}
