/* The records of a store, each a JSON object. docs/tuning.md has the format. */
#ifndef KILN_TUNE_RECORDS_H
#define KILN_TUNE_RECORDS_H

#include "kernels/tune/evidence.h"

enum {
    STORE_FORMAT = 1
};

extern const char *const ROLE_NAMES[];

/* The same for one step in every run. */
uint64_t step_identity(const char *cell, const struct family *family, int ordinal);
/* NULL if the evidence has no such step. */
struct step *step_with_id(const struct evidence *evidence, uint64_t id);
/* The evidence owns it from here on. */
void step_register(struct evidence *evidence, struct step *step);

json_t *record_run(const struct device *device, json_t *start);
json_t *record_step(const struct step *step);
/* Comes before the settings run. If it is a run's last record, they crashed. */
json_t *record_attempt(const struct evidence *evidence, const struct step *step, const int *settings,
                       int count);
/* Follows an attempt that was given up. */
json_t *record_withdrawal(void);
/* Follows one that killed or hung its process. */
json_t *record_crash(const char *why);
/* `why` may be NULL. */
json_t *record_outcome(const struct evidence *evidence, const struct step *step, int setting,
                       enum outcome outcome, const char *why);
json_t *record_bits(const struct evidence *evidence, const struct step *step, int setting, uint64_t bits);
json_t *record_match(const struct evidence *evidence, const struct step *step, const struct match *match);

/* Adds what the record says. One that is malformed counts as a damaged line, and one of an unknown kind is
 * ignored. Fails with KILN_BAD_FILE for a run of a newer format or of another device. `changed` gets the step
 * that now needs step_update, or NULL. */
bool record_take(struct evidence *evidence, json_t *record, struct step **changed, struct error *error);

/* Marks the settings of an attempt that has no end, if there is one, so that they are not run there again. */
void records_end(struct evidence *evidence);

#endif
