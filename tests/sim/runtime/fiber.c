#include "tests/sim/runtime/fiber.h"

#include <stdint.h>

/* A waiting fiber's stack holds the registers that the System V x86-64 ABI has a callee save. */
struct frame {
    uint64_t saved[6];
    void (*resume)(void);
    uint64_t return_address; /* of the entry function */
};

void fiber_prepare(struct fiber *fiber, void *stack_end, void (*entry)(void)) {
    struct frame *frame = (struct frame *)stack_end - 1;
    *frame = (struct frame){.resume = entry};
    fiber->stack_pointer = frame;
}

__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        ".type fiber_switch, @function\n"
        "fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection\n");
