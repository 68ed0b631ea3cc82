/* `kiln bench`: picks a benchmark. */
#include "client/cli/bench.h"

#include <ctype.h>
#include <string.h>

static const struct benchmark {
    const char *name;
    double default_seconds;
    int max_shapes;
    bool (*run)(kiln_client *client, const struct arguments *arguments, struct error *error);
} BENCHMARKS[] = {
    {"gemm", 0.5, BENCH_MAX_SHAPES, bench_gemm},
    {"latency", 5, 1, bench_latency},
    {"startup", 3, 0, bench_startup},
    {BENCH_FIRST_RESULT, 0, 0, bench_first_result},
    {NULL, 0, 0, NULL},
};

static bool run(const struct arguments *arguments, struct error *error) {
    const struct benchmark *benchmark = BENCHMARKS;
    struct arguments rest = *arguments;
    if (rest.word_count > 0 && !isdigit((unsigned char)rest.words[0][0])) {
        while (benchmark->name && strcmp(rest.words[0], benchmark->name) != 0)
            benchmark++;
        if (!benchmark->name)
            return fail(error, KILN_INVALID_ARGUMENT, "'%s' is not gemm, latency, startup, a shape or a cell",
                        rest.words[0]);
        rest.words++;
        rest.word_count--;
    }
    if (rest.word_count > benchmark->max_shapes)
        return fail(error, KILN_INVALID_ARGUMENT, "too many shapes: bench %s takes %d, and got %d",
                    benchmark->name, benchmark->max_shapes, rest.word_count);
    if (benchmark->max_shapes == 0 && (rest.dtype || rest.variant))
        return fail(error, KILN_INVALID_ARGUMENT, "bench %s takes no --dtype or --variant", benchmark->name);
    if (rest.seconds == 0)
        rest.seconds = benchmark->default_seconds;
    return daemon_session(&rest, benchmark->run, error);
}

/* Cells, and the options that only they have. */
static bool is_inspectors(char *const *argv) {
    static const char *const OPTIONS[] = {"--preset", "--model",       "--cells", "--rows", "--device",
                                          "--tables", "--site-tables", "--json",  "--svg"};
    for (; *argv; argv++) {
        size_t length = strcspn(*argv, "=");
        if (**argv != '-' && (*argv)[length] && strcmp(argv[-1], "--socket") != 0)
            return true;
        for (size_t i = 0; i < sizeof OPTIONS / sizeof *OPTIONS; i++)
            if (length == strlen(OPTIONS[i]) && strncmp(*argv, OPTIONS[i], length) == 0)
                return true;
    }
    return false;
}

const struct command bench_command = {
    .name = "bench",
    .summary = "measure any op against the device's roofline, or the daemon's speed",
    .options = OPTION_DTYPE | OPTION_VARIANT | OPTION_SECONDS,
    .run = run,
    .is_inspectors = is_inspectors,
    .help =
        "Usage: kiln bench [CELL | MxNxK]... [--preset NAME] [--model CONFIG] [--cells FILE] [OPTION...]\n"
        "       kiln bench [gemm] [MxNxK...] [--dtype DTYPE] [--variant NAME] [--seconds S]\n"
        "       kiln bench latency [MxNxK] [--dtype DTYPE] [--variant NAME] [--seconds S]\n"
        "       kiln bench startup [--seconds S]\n\n"
        "A wrong result fails the run. With a cell or any of these options, it opens the device itself,\n"
        "measures its roofline, and holds each cell against that. A cell is a call without data.\n\n"
        "  --preset NAME      quick (the default), gemm, attention, quant, moe, glue, dense, cpu,\n"
        "                     wide or ops\n"
        "  --model CONFIG     the calls of the model with this config.json\n"
        "  --rows LIST        the model's row counts; 1,8,32,512,2048\n"
        "  --cells FILE       one cell or grid a line\n"
        "  --device DEVICE    auto (the default), cpu, cuda:N or hip:N\n"
        "  --site-tables DIR  consults DIR/ARCH.json first, as a daemon with site_tables does\n"
        "  --tables DIR       in place of the shipped tables\n"
        "  --json             JSON in place of the table\n"
        "  --svg FILE         also draws the roofline\n\n"
        "Otherwise it measures the daemon as a tenant sees it.\n\n"
        "  gemm     x[M,K] times weights w[N,K], pipelined, for S seconds a shape (0.5); without shapes,\n"
        "           a list that suits the device\n"
        "  latency  submit to completion of a tiny GEMM: back to back, then after each of S idle\n"
        "           seconds (5)\n"
        "  startup  a new client from exec to its first result, its memory, and the daemon's CPU use\n"
        "           over S idle seconds (3)\n\n"
        "Cells take --variant and --seconds too (0.02 each on a GPU, 0.2 on a CPU). --dtype is that of\n"
        "MxNxK (bf16) or of a model. `kiln status` lists the variants.\n\n"
        "Examples:\n"
        "  kiln bench --preset gemm --svg roofline.svg\n"
        "  kiln bench 'linear x={1,32,512}x4096@bf16 w=6144x4096 act=gelu'\n"
        "  kiln bench 1x4096x4096 512x4096x4096 --dtype f16\n"
        "  kiln bench latency\n",
};
