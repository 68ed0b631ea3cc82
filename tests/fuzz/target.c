#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct fuzz_target *const FUZZ_TARGETS[] = {
    &control_target,     &ring_target, &job_target,   &program_target, &table_target, &npy_target,
    &safetensors_target, &gguf_target, &cells_target, &config_target,  NULL};

const struct fuzz_target *fuzz_target_named(const char *name) {
    for (const struct fuzz_target *const *target = FUZZ_TARGETS; *target; target++)
        if (strcmp((*target)->name, name) == 0)
            return *target;
    fprintf(stderr, "There is no target '%s'. The targets are:", name);
    for (const struct fuzz_target *const *target = FUZZ_TARGETS; *target; target++)
        fprintf(stderr, " %s", (*target)->name);
    fputc('\n', stderr);
    exit(2);
}
