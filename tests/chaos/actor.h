/* An actor is one process of the chaos test. It repeats the round of its role until the storm ends. A failed
 * assertion prints its cause, marks the board and ends the process. */
#ifndef KILN_TESTS_CHAOS_ACTOR_H
#define KILN_TESTS_CHAOS_ACTOR_H

#include <stdatomic.h>

#include "kernels/core/random.h"
#include "tests/system/llama.h"

enum {
    MOST_ACTORS = 128,
    SEQUENCES = 6,
    SEQUENCE_STEPS = 6,
    NUMBERED_TENANTS = 8 /* named t0, t1 and so on; main.c configures them */
};

/* In the daemon's configuration, the administrator rewrites what follows this line. */
#define CHANGING_SETTINGS "# These change.\n"

/* Memory that all processes of the test share. */
struct board {
    atomic_bool failed, ending;
    _Atomic uint64_t rounds[MOST_ACTORS], results[MOST_ACTORS]; /* of this storm */
    struct llama_result alone[SEQUENCES][SEQUENCE_STEPS];       /* what each step gives on a quiet daemon */
};
extern struct board *board;

struct actor {
    const struct role *role;
    const struct kilnd *daemon;
    int index;
    uint64_t random;
};

struct role {
    const char *name;
    void (*round)(struct actor *actor);
    int count;          /* of its actors */
    bool is_honest;     /* it fills its memory with marks */
    bool is_target;     /* of SIGKILL and SIGSTOP */
    const char *tenant; /* NULL spreads them over the numbered tenants */
};

/* Makes this process that actor: its tenant and class, and its name in failures. */
void actor_become(const struct actor *actor);

static inline int pick(struct actor *actor, int least, int most) {
    return (int)random_between(&actor->random, least, most);
}

#define pick_from(actor, array) ((array)[pick((actor), 0, COUNT(array) - 1)])

/* A mark is an f32 near 1e30 that names its honest owner, and is as large in bf16. No result comes near it,
 * unless a mark took part. Other actors have 0. */
float mark_of(const struct actor *actor);
void fill_with_marks(const struct actor *actor, void *data, size_t size);

/* Fail on another actor's mark, and the second on any other byte that is not zero too. */
void assert_no_foreign_mark(const struct actor *actor, const void *data, size_t size, const char *place);
void assert_zeros(const struct actor *actor, const void *data, size_t size, const char *place);

/* A request of docs/protocol.md with one field. */
void administer_with(kiln_client *client, const char *request, const char *field, int64_t value);

/* The caller frees the copy. */
void *read_whole(kiln_buffer *buffer);

#endif
