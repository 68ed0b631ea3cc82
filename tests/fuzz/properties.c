/* Drives the targets without libFuzzer, from a fixed seed: valid inputs, then with odd values in them, and
 * with their bytes damaged.
 *   properties                  lists the targets
 *   properties TARGET           tests one
 *   properties TARGET FOLDER    writes its valid inputs there, as a corpus */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/mutation.h"
#include "tests/fuzz/promises.h"
#include "tests/fuzz/target.h"

enum {
    MOST_HITS = 3
};

static unsigned char input[FUZZ_INPUT_BYTES << MOST_HITS];

/* In memory of its exact size, so that a sanitizer sees any read past it. */
static void try_input(const struct fuzz_target *target, size_t size) {
    uint8_t *copy = malloc(size);
    require(copy, "there is memory for an input");
    target->check(memcpy(copy, input, size), size);
    free(copy);
}

static bool write_corpus(const struct fuzz_target *target, const char *folder) {
    for (int i = 0; i < target->seed_count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/seed-%d", folder, i);
        FILE *file = fopen(path, "w");
        if (file)
            fwrite(input, 1, target->seed(input, i, 0), file);
        if (!file || fclose(file) != 0) {
            perror(path);
            return false;
        }
    }
    return true;
}

static bool seeds_pass(const struct fuzz_target *target) {
    bool all = true;
    for (int i = 0; i < target->seed_count; i++) {
        size_t accepted = fuzz_outcomes[KILN_OK];
        fuzz_last_refusal = (struct error){0};
        try_input(target, target->seed(input, i, 0));
        if (fuzz_outcomes[KILN_OK] > accepted && fuzz_last_refusal.status == KILN_OK)
            continue;
        printf("seed %d is not valid: %s\n", i, fuzz_last_refusal.message);
        all = false;
    }
    return all;
}

static void try_mutations(const struct fuzz_target *target) {
    for (int round = 0; round < target->rounds; round++) {
        size_t size = target->seed(input, (int)between(0, target->seed_count - 1), between(0, MOST_HITS));
        for (int64_t hits = round % 2 ? between(1, MOST_HITS) : 0; hits > 0; hits--)
            size = damage(input, size);
        try_input(target, size);
    }
}

static bool reached_all(const struct fuzz_target *target) {
    bool all = fuzz_outcomes[KILN_OK] > 0;
    for (int status = 0; status < FUZZ_STATUSES; status++)
        if (fuzz_outcomes[status])
            printf("%-18s %zu\n", status_name((kiln_status)status), fuzz_outcomes[status]);
    for (const kiln_status *status = target->must_occur; *status != KILN_OK; status++) {
        if (!fuzz_outcomes[*status])
            printf("no input ended with %s\n", status_name(*status));
        all &= fuzz_outcomes[*status] > 0;
    }
    return (!target->was_thorough || target->was_thorough()) && all;
}

int main(int count, char **words) {
    if (count == 1) {
        for (const struct fuzz_target *const *target = FUZZ_TARGETS; *target; target++)
            puts((*target)->name);
        return 0;
    }
    const struct fuzz_target *target = fuzz_target_named(words[1]);
    if (count > 2)
        return !write_corpus(target, words[2]);
    bool are_valid = target->seeds_may_fail || seeds_pass(target);
    try_mutations(target);
    return !reached_all(target) || !are_valid;
}
