/* What the targets share in judging a result. A broken promise aborts. */
#ifndef KILN_TESTS_FUZZ_PROMISES_H
#define KILN_TESTS_FUZZ_PROMISES_H

#include "kernels/core/tensor.h"
#include "tests/fuzz/target.h"

/* How many verdicts had each status. */
extern size_t fuzz_outcomes[FUZZ_STATUSES];
extern struct error fuzz_last_refusal;

_Noreturn void break_promise(const char *promise, const char *detail);
#define require(holds, promise) ((holds) ? (void)0 : break_promise((promise), ""))
/* For a call that sets `error`, which is in scope. */
#define require_success(call) ((call) ? (void)0 : break_promise(#call, error.message))

void require_inside(const struct tensor *tensor, uint64_t base, uint64_t size);

/* Counts a verdict. A refusal must have a named status and a message that is fit to print. */
void fuzz_count(bool accepted, const struct error *error);

/* A file in memory with these bytes, for the caller to close. Its size is sealed against shrinking. */
int file_holding(const void *data, size_t size);

#endif
