/* Stacks that take turns on one thread. swapcontext would make a system call for each turn. */
#ifndef KILN_TESTS_SIM_FIBER_H
#define KILN_TESTS_SIM_FIBER_H

struct fiber {
    void *stack_pointer;
};

/* The first switch to the fiber calls `entry`, which must never return. `stack_end` is 16-byte aligned. */
void fiber_prepare(struct fiber *fiber, void *stack_end, void (*entry)(void));

void fiber_switch(struct fiber *from, const struct fiber *to);

#endif
