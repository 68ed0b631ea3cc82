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
            return fail(error, KILN_INVALID_ARGUMENT, "'%s' is not gemm, latency, startup or a shape",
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

const struct command bench_command = {
    .name = "bench",
    .summary = "measure throughput, latency and start-up through the daemon",
    .options = OPTION_DTYPE | OPTION_VARIANT | OPTION_SECONDS,
    .run = run,
    .help =
        "Usage: kiln bench [gemm] [MxNxK...] [--dtype DTYPE] [--variant NAME] [--seconds S]\n"
        "       kiln bench latency [MxNxK] [--dtype DTYPE] [--variant NAME] [--seconds S]\n"
        "       kiln bench startup [--seconds S]\n\n"
        "Measures the daemon as a tenant sees it. A wrong result fails the run.\n\n"
        "  gemm     x[M,K] times weights w[N,K], pipelined, for S seconds a shape (0.5); without shapes,\n"
        "           a list that suits the device\n"
        "  latency  submit to completion of a tiny GEMM: back to back, then after each of S idle\n"
        "           seconds (5)\n"
        "  startup  a new client from exec to its first result, its memory, and the daemon's CPU use\n"
        "           over S idle seconds (3)\n\n"
        "The dtype is bf16 unless given. `kiln status` lists the variants.\n\n"
        "Examples:\n"
        "  kiln bench\n"
        "  kiln bench 1x4096x4096 512x4096x4096 --dtype f16\n"
        "  kiln bench latency\n",
};
