/* What the tests of the CPU back end share. Failures end the test through Check. */
#ifndef KILN_TESTS_CPU_FIXTURE_H
#define KILN_TESTS_CPU_FIXTURE_H

/* Check has an old macro of the same name as ours. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/ops/gemm_problem.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

TCase *queue_tests(void);
TCase *host_tests(void);
/* Loop tests whose index is an enum cpu_isa, up to and including `widest`. */
TCase *epilogue_tests(int widest);
TCase *gemm_tests(int widest);
TCase *quant_tests(int widest);
TCase *attention_tests(int widest);

extern const char *const ISA_NAMES[ISA_COUNT];

struct device *open_cpu(int isa, int threads);
struct queue *open_queue(struct device *device);

/* The kernel harness on a CPU of its own. */
struct rig *open_rig(int isa, int threads);
void close_rig(struct rig *rig);

/* Polls until `ticket` has finished or the queue has stopped. */
struct queue_progress wait_for(struct queue *queue, uint64_t ticket);

/* Runs the device's widest variant of a kind, "stream" or "packed", on scratch full of NaN. NULL `knobs` are
 * its defaults. With `yielding` it is stopped and resumed as often as possible; returns how often. */
int run_gemm(struct device *device, const char *kind, const int *knobs, const struct gemm_problem *problem,
             bool yielding);

#endif
