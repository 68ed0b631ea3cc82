/* A task is a job or a program on random data, with the result that the host has worked out for it. Honest
 * actors run tasks, and the others interfere with their own. */
#ifndef KILN_TESTS_CHAOS_TASK_H
#define KILN_TESTS_CHAOS_TASK_H

#include "tests/chaos/actor.h"

enum {
    TASK_OPERANDS = 8
};

struct task_operand {
    const char *name;
    kiln_tensor view;
    kiln_buffer *buffer;
    double *values; /* of an output, the right ones */
    size_t count;
    int32_t *indices; /* the shared memory of an index operand, or NULL */
};

struct task {
    struct actor *actor;
    kiln_client *client;
    const char *op;
    kiln_param param;      /* if it has a name */
    kiln_program *program; /* in place of the op */
    int64_t rows;          /* of the program's runs */
    double tolerance;
    int operand_count;
    struct task_operand operands[TASK_OPERANDS], *out;
};

struct task_kind {
    void (*build)(struct task *task);
    bool has_indices;
};
extern const struct task_kind TASK_KINDS[];
extern const int TASK_KIND_COUNT;

/* Without a kind, it takes one at random. */
void task_open(struct task *task, struct actor *actor, kiln_client *client, const struct task_kind *kind);

/* Spoils the output, so that only a later run can make it right. */
void task_reset(const struct task *task);
kiln_job task_submit(const struct task *task, uint64_t deadline_us);
void task_check(const struct task *task);

/* All three, waiting for success. */
void task_run(const struct task *task);

/* For an output that may be wrong or partly written: it must hold nothing of another actor's. */
void task_search(const struct task *task);

/* Releases all but the output. */
void task_release_inputs(struct task *task);

/* Frees the host's memory. What is left in the daemon goes with the connection. */
void task_close(struct task *task);

/* For the kinds: an operand whose values start as zeros, and go to the daemon when the task is built. */
#define task_operand(task, name, kind, dtype, ...)                                                           \
    task_add((task), (name), (kind), (dtype), COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
struct task_operand *task_add(struct task *task, const char *name, enum kind kind, kiln_dtype dtype, int rank,
                              const int64_t *shape);

/* Weights need their values first. */
void task_store(struct task *task, struct task_operand *operand);

#endif
