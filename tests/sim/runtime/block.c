#include "tests/sim/runtime/block.h"

#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    /* Not a power of two, or the tops of all stacks would share a few cache sets. */
    STACK_SIZE = 64 * 1024 + 13 * 64,
    GARBAGE = 0xff, /* NaN in every dtype */
};

static _Thread_local struct block *current;

/* Touching fresh stacks costs more than a small launch, so they are kept. */
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *spares;

struct block *block_acquire(void) {
    pthread_mutex_lock(&spares_lock);
    struct block *block = spares;
    if (block)
        spares = block->next_spare;
    pthread_mutex_unlock(&spares_lock);
    if (!block)
        block = mmap(NULL, sizeof *block + (size_t)MAX_THREADS * STACK_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return block == MAP_FAILED ? NULL : block;
}

void block_release(struct block *block) {
    pthread_mutex_lock(&spares_lock);
    block->next_spare = spares;
    spares = block;
    pthread_mutex_unlock(&spares_lock);
}

struct block *block_current(void) {
    return current;
}

uint32_t sim_thread(void) {
    return (uint32_t)current->thread;
}

uint32_t sim_block(void) {
    return current->index;
}

static _Noreturn void go_home(struct block *block) {
    fiber_switch(&block->fibers[block->thread], &block->home);
    __builtin_unreachable();
}

void sim_fault(const char *reason) {
    struct block *block = current;
    snprintf(block->fault, sizeof block->fault, "block %u, thread %d: %s", block->index, block->thread,
             reason);
    go_home(block);
}

static _Noreturn void diverge(const struct meeting *own, const char *others, const struct meeting *theirs) {
    char reason[128];
    snprintf(reason, sizeof reason, "it reached %s while other %s reached %s", own->name, others,
             theirs->name);
    sim_fault(reason);
}

static const struct meeting BARRIER = {"a barrier", NULL}, END = {"the kernel's end", NULL};

/* Odd blocks take their waves backwards, so that neither order can hide a race. */
static int first_thread_of_next_wave(const struct block *block) {
    const struct sim_kernel *kernel = block->kernel;
    int first = block->waves_done * kernel->wave;
    return block->index % 2 ? kernel->threads - kernel->wave - first : first;
}

static void finish_wave(struct block *block, const struct meeting *meeting) {
    if (block->waves_done == 0)
        block->block_meeting = meeting;
    if (meeting != block->block_meeting)
        diverge(meeting, "waves", block->block_meeting);
    if (++block->waves_done * block->kernel->wave < block->kernel->threads)
        return;
    if (meeting == &END)
        go_home(block);
    block->waves_done = 0;
}

/* Returns the thread that goes next. */
static int complete(struct block *block, const struct meeting *meeting) {
    if (block->banks)
        banks_count_wave(block->banks);
    block->lane = 0;
    if (meeting->complete) {
        meeting->complete(block);
        return block->thread + 1 - block->kernel->wave;
    }
    finish_wave(block, meeting);
    return first_thread_of_next_wave(block);
}

void block_meet(struct block *block, const struct meeting *meeting) {
    if (block->lane == 0)
        block->wave_meeting = meeting;
    if (meeting != block->wave_meeting)
        diverge(meeting, "lanes", block->wave_meeting);
    struct fiber *own = &block->fibers[block->thread];
    block->thread = ++block->lane < block->kernel->wave ? block->thread + 1 : complete(block, meeting);
    fiber_switch(own, &block->fibers[block->thread]);
}

void sim_barrier(void) {
    block_meet(current, &BARRIER);
}

static void complete_exchange(struct block *block) {
    memcpy(block->exchanged, block->given, sizeof block->given);
}

uint32_t sim_exchange(uint32_t value, uint32_t source) {
    static const struct meeting EXCHANGE = {"a lane exchange", complete_exchange};
    struct block *block = current;
    block->given[block->lane] = value;
    block_meet(block, &EXCHANGE);
    return block->exchanged[source & (uint32_t)(block->kernel->wave - 1)];
}

void sim_note_access(const void *place, size_t size, bool is_read) {
    struct block *block = current;
    if (block->banks &&
        !banks_note(block->banks, block->lane, (struct access){(uintptr_t)place, size, is_read}))
        sim_fault("too many accesses to shared memory to count");
}

static void run_lane(void) {
    struct block *block = current;
    block->kernel->entry(block->arguments);
    block_meet(block, &END);
}

/* Shared memory is this library's thread-local storage, which `current` lies in too. */
static int spoil_shared_memory(struct dl_phdr_info *library, size_t size, void *inside) {
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_TLS &&
            (uintptr_t)inside - (uintptr_t)library->dlpi_tls_data < segment->p_memsz) {
            memset(library->dlpi_tls_data, GARBAGE, segment->p_memsz);
            return 1;
        }
    }
    return 0;
}

bool block_run(struct block *block, uint32_t index) {
    if (!dl_iterate_phdr(spoil_shared_memory, (void *)&current)) {
        snprintf(block->fault, sizeof block->fault, "the simulator cannot find its shared memory");
        return false;
    }
    current = block;
    block->index = index;
    block->fault[0] = '\0';
    block->lane = block->waves_done = 0;
    for (int i = 0; i < block->kernel->threads; i++)
        fiber_prepare(&block->fibers[i], (char *)(block + 1) + (size_t)(i + 1) * STACK_SIZE, run_lane);
    block->thread = first_thread_of_next_wave(block);
    fiber_switch(&block->home, &block->fibers[block->thread]);
    return block->fault[0] == '\0';
}
