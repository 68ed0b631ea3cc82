/* The main loops of the attention kernels meet no bank conflict, in the banking that each tile header is
 * padded for. Takes simulator libraries as arguments. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/attention/division.h"
#include "kernels/gpu/portable/attention_args.h"
#include "tests/sim/sim.h"

enum {
    STEP = 128,
    SIZE = ATTENTION_MAX_SIZE,
};

static const struct model {
    const char *library;
    int wave;
    enum sim_banking banking;
} MODELS[] = {
    {".gfx90a.", 64, SIM_BANKS_32_CROSSED},
    {".gfx942.", 64, SIM_BANKS_32_CROSSED},
    {".gfx11.", 32, SIM_BANKS_32},
    {".gfx12.", 32, SIM_BANKS_32},
};

static const struct kernel {
    const char *name;
    int size;
    bool decodes;
} KERNELS[] = {
    {"flash_64_prefill", 64, false},   {"flash_64_decode", 64, true},     {"flash_128_prefill", 128, false},
    {"flash_128_decode", 128, true},   {"flash_256_prefill", 256, false}, {"flash_256_decode", 256, true},
    {"flash_576_prefill", 576, false},
};

/* One query of one head. */
static struct flash_args args_for(int size, int keys) {
    static _Alignas(16) uint16_t zeros[SIZE], out[SIZE];
    struct attention_view row = {(uintptr_t)zeros, .strides[AXIS_COLUMN] = 1, .dtype = KILN_F16};
    struct cache_reading reading = {
        {.half_columns = size, .rope_from = size}, {.values = row}, .columns = size, .element_size = 2};
    struct flash_args args = {.readings = {reading, reading}, .list = LIST_SHORT, .has_whole_queries = true};
    struct attention_problem *problem = &args.common.problem;
    *problem =
        (struct attention_problem){1, 1, 1, size, .v_size = size, .queries = 1, .keys = keys, .scale = 1};
    problem->q = problem->out = row;
    problem->out.address = (uintptr_t)out;
    args.common.schedule = (struct attention_schedule){.tilings[LIST_SHORT] = {1, 1, 1, 1},
                                                       .group = 1,
                                                       .key_tile = STEP,
                                                       .origin_grain = 1,
                                                       .least_chunk = keys,
                                                       .is_uniform = true,
                                                       .uniform = {.queries = 1, .keys = keys}};
    args.common.schedule.uniform_tally = attention_divide(&args.common, &args.common.schedule.uniform);
    args.common.workers = 1;
    return args;
}

static struct sim_bank_counts count(sim_run_function *run, const struct model *model,
                                    const struct kernel *kernel, int keys) {
    static struct gate_words words;
    struct gate gate = {.words = (uintptr_t)&words, .tag = 1};
    struct flash_args args = args_for(kernel->size, keys);
    struct sim_launch launch = {kernel->name, 1,
                                kernel->decodes ? DECODE_WAVES * model->wave : PREFILL_THREADS,
                                (void *[]){&gate, &args}, .banking = model->banking};
    if (!run(&launch)) {
        printf("%s\n", launch.fault);
        exit(EXIT_FAILURE);
    }
    return launch.banks;
}

/* All but the loop is the same for both lengths. */
static bool check_kernel(sim_run_function *run, const struct model *model, const struct kernel *kernel) {
    struct sim_bank_counts less = count(run, model, kernel, STEP), more = count(run, model, kernel, 2 * STEP);
    long passes = (long)(more.passes - less.passes), conflicts = (long)(more.conflicts - less.conflicts);
    bool is_free = passes > 0 && conflicts == 0;
    printf("%-4s %s: %ld conflicts in %ld passes\n", is_free ? "ok" : "FAIL", kernel->name, conflicts,
           passes);
    return is_free;
}

static bool check_library(const char *path) {
    const struct model *model = MODELS, *end = MODELS + sizeof MODELS / sizeof *MODELS;
    while (model < end && !strstr(path, model->library))
        model++;
    if (model == end) {
        printf("SKIP: %s, as the simulator does not model word reads on 64 banks\n", path);
        return true;
    }
    void *library = dlopen(path, RTLD_NOW);
    printf("%s\n", library ? path : dlerror());
    bool ok = library != NULL;
    for (size_t i = 0; library && i < sizeof KERNELS / sizeof *KERNELS; i++)
        ok &= check_kernel(dlsym(library, SIM_RUN_SYMBOL), model, &KERNELS[i]);
    return ok;
}

int main(int argc, char **argv) {
    bool ok = argc > 1;
    for (int i = 1; i < argc; i++)
        ok &= check_library(argv[i]);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
