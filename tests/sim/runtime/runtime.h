/* What simulated kernels call. Each lane is a fiber, and runs until it needs the rest of its wave. */
#ifndef KILN_TESTS_SIM_RUNTIME_H
#define KILN_TESTS_SIM_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct sim_kernel {
    const char *name;
    int threads, wave;
    size_t argument_sizes[2];
    void (*entry)(void **arguments);
    struct sim_kernel *next;
};

/* While the library loads. */
void sim_register(struct sim_kernel *kernel);

__attribute__((const)) uint32_t sim_thread(void);
__attribute__((const)) uint32_t sim_block(void);

/* Ends the launch, which fails with this reason. */
__attribute__((noreturn)) void sim_fault(const char *reason);

/* Every lane of a wave must make the same sequence of the calls below. */

void sim_barrier(void);

/* Returns the value that lane `source` gives. */
uint32_t sim_exchange(uint32_t value, uint32_t source);

/* Adds the lane's share of a * b to `sums`. The arrays have the lengths of the instruction's operands. */
typedef void sim_matrix_instruction(const float *a, const float *b, float *sums);
sim_matrix_instruction sim_mfma_16, sim_mfma_32, sim_wmma_gfx11, sim_wmma_gfx12, sim_wmma_gfx1250;
sim_matrix_instruction sim_mfma_64, sim_wmma_gfx12_bytes, sim_wmma_gfx1250_bytes;

/* How an 8-bit instruction reads an operand. */
enum sim_byte_format {
    SIM_I8,
    SIM_E4M3,
    SIM_E5M2,
    SIM_E4M3FNUZ,
    SIM_E5M2FNUZ,
    SIM_BYTE_FORMATS
};
void sim_widen_bytes(enum sim_byte_format format, const void *codes, size_t count, float *values);

/* Above 0 while any launch counts bank conflicts: accesses to shared memory must then be noted. */
extern int sim_bank_counters;
void sim_note_access(const void *place, size_t size, bool is_read);

#ifdef __cplusplus
}
#endif

#endif
