/* What the roles do. Each round has a connection of its own. */
#ifndef KILN_TESTS_CHAOS_ROUNDS_H
#define KILN_TESTS_CHAOS_ROUNDS_H

#include "tests/chaos/task.h"

/* honest.c */
void run_tasks(struct actor *actor);
void decode(struct actor *actor);
void upload(struct actor *actor);
void inspect_fresh_memory(struct actor *actor);
void do_any_work(struct actor *actor);
void administer(struct actor *actor);

/* On a quiet daemon: fills board->alone, and does each kind of work once, so that the daemon has started all
 * that it starts on demand. */
void rehearse(struct actor *actor);

struct llama open_sequence(const struct actor *actor, int sequence);

/* unruly.c */
void scribble(struct actor *actor);
void rewrite_indices(struct actor *actor);
void rewrite_decode_indices(struct actor *actor);
void guess_handles(struct actor *actor);
void fork_midway(struct actor *actor);
void cancel(struct actor *actor);
void release_early(struct actor *actor);
void get_evicted(struct actor *actor);
void never_listen(struct actor *actor);
void exhaust_quota(struct actor *actor);

#endif
