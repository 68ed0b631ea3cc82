/* The parts of `kiln bench`. Each gets the words after its name. */
#ifndef KILN_CLI_BENCH_H
#define KILN_CLI_BENCH_H

#include "client/cli/daemon.h"

/* The name under which bench_startup starts bench_first_result in a new process. */
#define BENCH_FIRST_RESULT "first-result"

enum {
    BENCH_MAX_SHAPES = 256
};

bool bench_gemm(kiln_client *client, const struct arguments *arguments, struct error *error);
bool bench_latency(kiln_client *client, const struct arguments *arguments, struct error *error);
bool bench_startup(kiln_client *client, const struct arguments *arguments, struct error *error);
bool bench_first_result(kiln_client *client, const struct arguments *arguments, struct error *error);

#endif
