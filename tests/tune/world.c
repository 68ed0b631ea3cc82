#include "tests/tune/world.h"

#include <math.h>

#include "kernels/core/random.h"
#include "kernels/ops/attention_problem.h"
#include "kernels/ops/gemm_problem.h"

#define LAUNCH_SECONDS 0.001

/* Nothing tells the tuner that `splits` changes the bits, so it has to find out. */
static const struct knob_advice GEMM_ADVICE[] = {{"splits", false, 1, {2}}, {"lead", false, 2, {8, 24}}, {0}};
static const struct knob_advice FLASH_ADVICE[] = {{"chunk", true, 1, {512}}, {0}};

#define GEMM(name_)                                                                                          \
    &(const struct variant) {                                                                                \
        .name = (name_), .family = &gemm_family, .knobs = {{"splits", 1, 1, 2}, {"lead", 0, 0, 24}},         \
        .advice = GEMM_ADVICE                                                                                \
    }

static const struct variant *const VARIANTS[] = {
    GEMM("old"),
    GEMM("tall"),
    GEMM("flat"),
    &(const struct variant){.name = "flash",
                            .family = &attention_family,
                            .knobs = {{"chunk", 256, 16, 512}},
                            .advice = FLASH_ADVICE},
};

int64_t key_of(struct run run, const char *name) {
    for (int key = 0; key < run.family->key_count; key++)
        if (strcmp(run.family->keys[key].name, name) == 0)
            return run.keys[key];
    return -1;
}

int knob_of(struct run run, const char *name) {
    int knob = variant_knob_index(run.setting->variant, name);
    return knob < 0 ? -1 : run.setting->knobs.values[knob];
}

bool is_variant(struct run run, const char *name) {
    return strcmp(run.setting->variant->name, name) == 0;
}

struct fake {
    struct tester tester;
    struct device device;
    const struct world *world;
    uint64_t random_state;
};

static const struct world *world_of(const struct tester *tester) {
    return ((const struct fake *)tester)->world;
}

static enum outcome run_once(const struct world *world, struct run run, struct error *why) {
    enum outcome outcome = world->outcome ? world->outcome(run) : OUTCOME_PASSED;
    error_set(why, KILN_DEVICE_ERROR, "the world says so");
    world->tally->clock += outcome == OUTCOME_UNFIT ? 0 : LAUNCH_SECONDS;
    return outcome;
}

static enum outcome check(struct tester *tester, const struct step *step, const struct setting *setting,
                          double *seconds, struct error *why) {
    struct run run = {step->family, step->keys, setting};
    world_of(tester)->tally->checks++;
    enum outcome outcome = run_once(world_of(tester), run, why);
    *seconds = outcome == OUTCOME_PASSED ? world_of(tester)->seconds(run) : 0;
    world_of(tester)->tally->clock += *seconds;
    return outcome;
}

static enum outcome verify(struct tester *tester, const struct setting *setting, struct error *why) {
    static const int64_t PROBE[FAMILY_MAX_KEYS] = {0};
    enum outcome outcome =
        run_once(world_of(tester), (struct run){setting->variant->family, PROBE, setting}, why);
    return outcome == OUTCOME_UNFIT ? OUTCOME_PASSED : outcome;
}

static enum outcome fingerprint(struct tester *tester, const struct step *step, const struct setting *setting,
                                uint64_t *bits, struct error *why) {
    const struct world *world = world_of(tester);
    struct run run = {step->family, step->keys, setting};
    *bits = 1 + (world->order ? world->order(run) : 0);
    return run_once(world, run, why);
}

static enum outcome time_match(struct tester *tester, const struct step *step, const struct setting *settings,
                               const struct match *match, double lap_seconds, struct error *why) {
    struct fake *self = (struct fake *)tester;
    const struct world *world = self->world;
    world->tally->matches++;
    for (int i = 0; i < match->count; i++) {
        struct run run = {step->family, step->keys, &settings[match->settings[i]]};
        world->tally->unchecked_runs += run_once(world, run, why) != OUTCOME_PASSED;
        for (int round = 0; round < match->rounds; round++) {
            double error = world->noise * ((double)(random_bits(&self->random_state) % 2001) / 1000 - 1);
            double seconds = world->seconds(run) * (world->pace > 0 ? world->pace : 1) * (1 + error);
            match->seconds[i * match->rounds + round] = seconds;
            world->tally->clock += fmax(seconds, lap_seconds);
        }
    }
    return OUTCOME_PASSED;
}

static bool begin(struct tester *tester, json_t *start, struct error *error) {
    (void)tester;
    (void)start;
    (void)error;
    return true;
}

static double now(struct tester *tester) {
    return world_of(tester)->tally->clock;
}

static void close_fake(struct tester *tester) {
    free(tester);
}

bool world_open(const void *world, struct tester **tester, struct error *error) {
    (void)error;
    struct fake *self = zeroed(1, sizeof *self);
    self->world = world;
    self->device =
        (struct device){.info = {.arch = "toy", .tables = {"toy", "plain"}, .units = 1},
                        .variants = self->world->variants ? self->world->variants : VARIANTS,
                        .variant_count = self->world->variants ? self->world->variant_count
                                                               : sizeof VARIANTS / sizeof *VARIANTS};
    snprintf(self->device.info.name, sizeof self->device.info.name, "%s",
             self->world->name ? self->world->name : "Toy");
    self->tester =
        (struct tester){&self->device, NULL, begin, check, verify, fingerprint, time_match, now, close_fake};
    *tester = &self->tester;
    return true;
}
