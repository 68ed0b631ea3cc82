/* Times the CPU's GEMM beside OpenBLAS, in alternating bursts on the same number of threads. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/dtype.h"
#include "tests/bench/cpu_workload.h"

enum {
    MAX_ROUNDS = 99,
    SWEEP_ROUNDS = 3,
    MAX_CANDIDATES = 7,
};

static const char USAGE[] =
    "usage: cpu_gemm_bench [--threads N] [--cpu-isa avx512|avx2|generic] [--openblas PATH]\n"
    "                      [--rounds N] [--only TEXT] [--sweep]\n"
    "  --only   runs the cells whose name holds TEXT\n"
    "  --sweep  also tries other values of each knob, and prints the best\n";

static const struct cell CELLS[] = {
    {KILN_F32, 1024, 1024, 1024, false, 0.9}, {KILN_F32, 2048, 2048, 2048, false, 0.9},
    {KILN_BF16, 1, 8192, 8192, true, 1.8},    {KILN_BF16, 1, 8192, 8192, false, 1.8},
    {KILN_BF16, 8, 8192, 8192, true, 0},      {KILN_BF16, 8, 8192, 8192, false, 0},
    {KILN_BF16, 32, 8192, 8192, true, 0},     {KILN_BF16, 32, 8192, 8192, false, 0},
    {KILN_BF16, 64, 8192, 8192, true, 0},     {KILN_BF16, 64, 8192, 8192, false, 0},
    {KILN_BF16, 128, 4096, 4096, true, 0},    {KILN_BF16, 1024, 1024, 1024, true, 0},
    {KILN_F32, 256, 256, 256, false, 0},
};

static const struct {
    const char *knob;
    int count, values[MAX_CANDIDATES];
} CANDIDATES[] = {
    {"mc", 4, {72, 132, 264, 512}},  {"nc", 5, {64, 128, 256, 512, 1024}},
    {"kc", 4, {128, 256, 384, 512}}, {"share_a", 2, {0, 1}},
    {"share_b", 2, {0, 1}},
};

struct options {
    struct engine_options engine;
    const char *openblas, *only;
    int rounds;
    bool sweep;
};

static _Noreturn void exit_with_usage(void) {
    fputs(USAGE, stderr);
    exit(2);
}

static struct options parse_options(int argc, char **argv) {
    static const struct option FLAGS[] = {{"threads", required_argument, NULL, 't'},
                                          {"cpu-isa", required_argument, NULL, 'i'},
                                          {"openblas", required_argument, NULL, 'b'},
                                          {"rounds", required_argument, NULL, 'r'},
                                          {"only", required_argument, NULL, 'o'},
                                          {"sweep", no_argument, NULL, 's'},
                                          {0}};
    struct options options = {
        .engine.device = "cpu", .openblas = "libopenblas.so.0", .only = "", .rounds = 7};
    for (int flag; (flag = getopt_long(argc, argv, "", FLAGS, NULL)) != -1;) {
        if (flag == 't')
            options.engine.device_options.cpu_threads = parse_count(optarg, 1024);
        else if (flag == 'i')
            options.engine.device_options.cpu_isa = optarg;
        else if (flag == 'b')
            options.openblas = optarg;
        else if (flag == 'r')
            options.rounds = parse_count(optarg, MAX_ROUNDS);
        else if (flag == 'o')
            options.only = optarg;
        else if (flag == 's')
            options.sweep = true;
        else
            exit_with_usage();
    }
    if (optind < argc)
        exit_with_usage();
    return options;
}

static void compare(struct workload *load, const char *name, int rounds) {
    const struct cell *cell = load->cell;
    double ours[MAX_ROUNDS], peers[MAX_ROUNDS], ratios[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++) {
        ours[i] = workload_time_kiln(load);
        peers[i] = workload_time_peer(load);
        ratios[i] = peers[i] / ours[i];
        workload_check(load);
    }
    double seconds = median(ours, rounds), ratio = median(ratios, rounds),
           weights = (double)cell->n * cell->k;
    printf("%-26s %-15s %8.3f %8.1f %6.1f %9.3f %6.2fx %5.2f-%.2f", name, load->plans[0].variant->name,
           seconds * 1e3, 2e-9 * cell->m * weights / seconds,
           1e-9 * weights * dtype_size(cell->dtype) / seconds, median(peers, rounds) * 1e3, ratio, ratios[0],
           ratios[rounds - 1]);
    if (cell->target > 0)
        printf("  %s %.1fx", ratio >= cell->target ? "meets" : "MISSES", cell->target);
    putchar('\n');
}

/* How many times faster `tried` is than `best`, from alternating bursts. */
static double gain_over(struct workload *load, const struct knob_values *best,
                        const struct knob_values *tried) {
    double gains[SWEEP_ROUNDS];
    for (int i = 0; i < SWEEP_ROUNDS; i++) {
        workload_plan(load, best);
        gains[i] = workload_time_kiln(load);
        workload_check(load);
        workload_plan(load, tried);
        gains[i] /= workload_time_kiln(load);
        workload_check(load);
    }
    return median(gains, SWEEP_ROUNDS);
}

/* One knob at a time from the defaults, keeping a value that wins by more than the noise. */
static void sweep(struct workload *load) {
    const struct variant *variant = load->plans[0].variant;
    const struct knob_values defaults = variant_fallbacks(variant);
    struct knob_values best = defaults;
    for (size_t i = 0; i < sizeof CANDIDATES / sizeof *CANDIDATES; i++) {
        const struct knob_values start = best;
        double best_gain = 1.02;
        struct knob_values tried = start;
        struct error lacks_it;
        for (int j = 0; j < CANDIDATES[i].count; j++) {
            if (!variant_set_knob(variant, &tried, CANDIDATES[i].knob, CANDIDATES[i].values[j], &lacks_it))
                break;
            double gain = gain_over(load, &start, &tried);
            printf("%s%s=%d %.2fx%s", j ? ", " : "    ", CANDIDATES[i].knob, CANDIDATES[i].values[j], gain,
                   j + 1 == CANDIDATES[i].count ? "\n" : "");
            if (gain > best_gain) {
                best_gain = gain;
                best = tried;
            }
        }
    }
    printf("    best: %s, %.2fx the defaults\n", variant_text(variant, &best).text,
           gain_over(load, &defaults, &best));
}

static void print_heading(const struct device_info *info, const struct openblas *blas) {
    printf("kiln:     %s, %s, %d threads\n", info->name, info->arch, info->units);
    printf("OpenBLAS: %s; core %s, %d threads\n", blas->config, blas->core, blas->threads);
    if (!openblas_matches(blas, info->arch))
        printf("WARNING: core %s is no fair peer for %s; set OPENBLAS_CORETYPE or name a newer build\n",
               blas->core, info->arch);
    printf("OpenBLAS runs sgemm in f32, or sgemv for one row. GB/s counts b alone.\n\n");
    printf("%-26s %-15s %8s %8s %6s %9s %7s %9s\n", "cell", "variant", "ms", "GFLOP/s", "GB/s", "peer ms",
           "speed", "range");
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    struct engine *engine = NULL;
    struct openblas blas;
    struct error error;
    setvbuf(stdout, NULL, _IOLBF, 0);
    require(engine_open(&options.engine, &engine, &error), &error);
    const struct device_info *info = &engine_device(engine)->info;
    require(openblas_load(options.openblas, info->units, &blas, &error), &error);
    print_heading(info, &blas);

    int measured = 0;
    for (const struct cell *cell = CELLS; cell < CELLS + sizeof CELLS / sizeof *CELLS; cell++) {
        char name[64];
        snprintf(name, sizeof name, "%s %dx%dx%d %s", dtype_name(cell->dtype), cell->m, cell->n, cell->k,
                 cell->transposed ? "nt" : "nn");
        if (!strstr(name, options.only))
            continue;
        struct workload load;
        workload_create(&load, cell, engine, &blas);
        compare(&load, name, options.rounds);
        if (options.sweep)
            sweep(&load);
        workload_destroy(&load);
        measured++;
    }
    engine_close(engine);
    require(measured > 0 || fail(&error, KILN_INVALID_ARGUMENT, "no cell's name holds \"%s\"", options.only),
            &error);
    return 0;
}
